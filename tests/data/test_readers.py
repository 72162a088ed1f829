from pathlib import Path

import pytest
import torch
from conftest import real_file
from PIL import Image

from subens_lib import Recipe, SubEnsemble, metrics, models, read_csv, read_images

CLEAN = "width,height,kind\n1.5,2,NA\n-3,4e2,007\n5,6,NA\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def read(text, **options):
    Path("data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_csv("data.csv", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("\n" + CLEAN.replace("\n5", "\n\n,,\n5") + ",,\n", {}),
        (CLEAN.replace(",", ", "), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (SEMICOLONS, {"decimal": ","}),
        ("My measurements\n" + CLEAN, {"skiprows": 1}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_a_csv_as_people_save_it(text, options):
    table = read(text, **options)
    assert table.x.tolist() == [[1.5, 2], [-3, 400], [5, 6]] and table.columns == ["width", "height"]
    assert [table.classes[label] for label in table.y] == ["NA", "007", "NA"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SEMICOLONS, "row 1 .* 'width'.* decimal=','"),
        ("My measurements\n" + CLEAN, "skiprows"),
        ("Measurements,,\n" + CLEAN, "skiprows"),
        (CLEAN.replace("4e2", ""), "row 2 .* 'height', is empty"),
        (CLEAN.replace("4e2", "NaN"), "row 2 .* 'NaN'"),
        (CLEAN.replace("007", ""), "row 2 .* 'kind', is empty"),
        (CLEAN.replace("007", "007,8"), "do not fit"),
        ("a,b\n1,0.5\n2,?\n3,0.7\n", r"row 2 .* '\?'"),
        ("1,2,a\n3,4,b\n", "no header"),
        (",a,b\n0,1,2\n1,3,4\n", "index_col=0"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("a,b\n", "needs a header and rows"),
        ("", "empty"),
    ],
)
def test_a_bad_csv_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_labels_that_look_alike_stay_apart_with_a_warning(caplog):
    assert read("a,b\n1,cat\n2,dog\n").classes == ["cat", "dog"] and not caplog.text
    assert read("a,b\n1,cat\n2,dog\n3,Cat\n").classes == ["Cat", "cat", "dog"]
    assert "['Cat', 'cat'] look alike" in caplog.text


def test_the_task_follows_the_target_unless_it_is_given():
    text = "a,b,c\n1,0.5,10\n2,0.7,9\n"
    assert read(text).classes == ["9", "10"]
    assert read(text, task="regression").y.tolist() == [10, 9]
    assert read(text, target="b").task == "regression"
    with pytest.raises(ValueError, match="no column 'd', only 'a'"):
        read(text, target="d")


@pytest.mark.parametrize("name", ["concrete", "power-plant"])
def test_real_tables(name):
    table = read_csv(real_file(f"tables/{name}.csv"))
    test, train = torch.randperm(len(table.x)).tensor_split([200])
    net = models.mlp(len(table.columns), 1, standardise=table.x[train])
    ensemble = SubEnsemble(net, 2, 3, table.x, task=table.task)
    found = ensemble.fit(table.x[train], table.y[train], recipe=Recipe(10)).predict(table.x[test])
    assert (found.mean - table.y[test]).std() < 0.6 * table.y.std()
    assert metrics.coverage(found.mean, found.variance, table.y[test]) > 0.88


@pytest.fixture
def folder(tmp_path):
    greys = {
        "cat/plain.png": Image.new("RGB", (8, 8), (100,) * 3),
        "cat/WIDE.JPG": Image.new("L", (30, 9), 100),
        "dog/alpha.png": Image.new("RGBA", (5, 40), (100, 100, 100, 255)),
        "dog/more/deep.png": Image.new("I;16", (8, 8), 100 * 257),
    }
    strays = (
        ".DS_Store",
        "cat/.DS_Store",
        "cat/._plain.png",
        "dog/Thumbs.db",
        ".ipynb_checkpoints/a.png",
        "__MACOSX/a.png",
    )
    for name in (*greys, *strays):
        path = tmp_path / "pets" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        greys[name].save(path) if name in greys else path.write_text("stray")
    return tmp_path / "pets"


def test_an_untidy_folder_of_images(folder):
    images = read_images(folder, size=8)
    assert images.classes == ["cat", "dog"] and images.targets == [0, 0, 1, 1]
    for image, _ in images:
        torch.testing.assert_close(image, torch.full((3, 8, 8), 100 / 255), atol=0.005, rtol=0)


def test_a_damaged_image_is_named_before_training(folder):
    (folder / "dog/broken.png").write_bytes((folder / "cat/plain.png").read_bytes()[:45])
    ensemble = SubEnsemble(models.digits_cnn(2, channels=3), 1, 2, torch.rand(1, 3, 8, 8))
    with pytest.raises(ValueError, match=r"broken\.png"):
        ensemble.fit(read_images(folder, size=8))


def test_a_folder_needs_classes_with_images(folder):
    (folder / "bird").mkdir()
    with pytest.raises(ValueError, match="bird holds no images"):
        read_images(folder)
    with pytest.raises(ValueError, match="one subfolder per class"):
        read_images(folder / "cat")
