from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import real_file
from PIL import Image

from subens_lib import Recipe, SubEnsemble, metrics, models, read_csv, read_images
from subens_lib.data import images as image_module
from subens_lib.study import datasets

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
        (CLEAN.replace(",", "  "), {"sep": r"\s+"}),
        (CLEAN, {"dtype": {"width": "float32", "kind": str}, "keep_default_na": False}),
        (CLEAN, {"dtype": str}),
        (CLEAN + "7,8,?\n", {"na_values": "?"}),
        (CLEAN.replace("4e2", '"0,400"'), {"thousands": ","}),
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
        (CLEAN.replace("4e2", "inf"), "row 2 .* 'inf'"),
        (CLEAN.replace("4e2", "?"), r"row 2 .* na_values='\?'"),
        (CLEAN.replace("4e2", '"1,200"'), "thousands=','.*decimal=','"),
        (CLEAN.replace(",", " "), "sep="),
        ('a,b\n1,"1,234.50"\n2,"2,000.10"\n3,12.5\n', "row 1 .* thousands=','"),
        ("a,b\n1,$1.50\n2,$2.50\n3,$3.10\n", "no currency"),
        ("a,b\n5%,1\n6%,2\n", "unit '%'"),
        ("a,b\n5.5 mm,1\n6 mm,2\n", "unit 'mm'"),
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


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Length, cm;Width, cm;y\n1.5;2;a\n3;4;b\n", ["Length, cm", "Width, cm"]),
        ('"Length\n(cm)",Width;x,y\n1.5,2,a\n3,4,b\n', ["Length\n(cm)", "Width;x"]),
    ],
)
def test_the_rows_decide_the_separator(text, columns):
    assert read(text).columns == columns and read(text).x.tolist() == [[1.5, 2], [3, 4]]


def test_text_booleans_and_empty_cells_are_encoded_and_reported(caplog):
    table = read('n,ok,town,y\n1,True,NA,0.5\n\nNA,false,"Le\nMans",0.7\n5,TRUE,,0.9\n7,True,NA,\n')
    assert table.columns == ["n", "n is empty", "ok", "town is empty", "town = Le\nMans", "town = NA"]
    assert table.x.tolist() == [[1, 0, 1, 0, 0, 1], [3, 1, 0, 0, 1, 0], [5, 0, 1, 1, 0, 0]]
    assert table.lines.tolist() == [2, 4, 6] and table[[2, 0]].lines.tolist() == [6, 2]
    for said in ("'n' has 1 empty cell, filled with its median", "'town' is text", "without a target, 1 in all"):
        assert said in caplog.text


def test_what_comes_late_in_a_long_file_counts_too():
    rows = "".join(f"{i},{i % 2},{i}.5\n" for i in range(500))
    assert read(f"a,b,c\n{rows}NA,1.0,2\n", target="b").classes == ["0", "1"]
    with pytest.raises(ValueError, match="row 501 of column 'c' holds 'oops'"):
        read(f"a,b,c\n{rows}1,1,oops\n")


def test_a_row_of_totals_warns(caplog):
    assert len(read(CLEAN + "3.5,408,Total\n")) == 4 and "skipfooter=1" in caplog.text
    assert len(read(CLEAN + "3.5,408,Total\n", skipfooter=1)) == 3


def test_one_number_is_one_class_however_it_is_spelt():
    table = read("a,b\n1,0\n2,0.0\n3,1\n4,1.0\n5,01\n")
    assert [table.classes[label] for label in table.y] == ["0", "0", "1", "1", "01"]
    assert read("a,b\n1,1.1\n2,1.10\n", dtype={"b": str}).y.tolist() == [0, 1]


@pytest.mark.parametrize(("target", "said"), [("7", "has one value"), ("id{}", "has 50 classes in 50 rows")])
def test_a_target_that_cannot_be_learnt_is_said_at_once(caplog, target, said):
    read("a,b\n" + "".join(f"{i},{target.format(i)}\n" for i in range(50)))
    assert said in caplog.text


@pytest.mark.parametrize(("name", "target", "shape"), [("penguins", "species", (344, 14)), ("mpg", "mpg", (398, 10))])
def test_well_known_tables_as_they_are(name, target, shape):
    assert read_csv(real_file(f"tables/{name}.csv"), target).x.shape == shape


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


RAMP = np.linspace(0, 1, 64).reshape(8, 8)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.tif", RAMP.astype("float32")),
        ("a.tif", (255 * RAMP).astype("float32")),
        ("a.tif", (65535 * RAMP).astype(">u2")),
        ("a.pgm", (65535 * RAMP).astype("<u2")),
        ("a.jfif", (255 * RAMP).astype("uint8")),
        ("a.avif", (255 * RAMP).astype("uint8")),
    ],
)
def test_deep_images_and_other_endings(name, pixels):
    if Path(name).suffix not in Image.registered_extensions():
        pytest.skip("this Pillow cannot write it")
    Path("one").mkdir()
    Image.fromarray(pixels).save(f"one/{name}")
    assert read_images("one", 8, classes=["a"])[0][0].mean() == pytest.approx(0.5, abs=0.01)


def test_an_image_of_no_known_range_is_refused_by_name(folder):
    Image.fromarray((4000 * RAMP).astype("float32")).save(folder / "cat/heights.tif")
    with pytest.raises(ValueError, match=r"heights\.tif must run from 0 to 1 or to 255"):
        list(read_images(folder))


def test_the_range_of_an_array_is_not_guessed_from_one_pixel():
    def loaded(x):
        np.savez(name := f"{x.max()}.npz", x_train=x, y_train=[0] * 50, x_test=x, y_test=[0] * 50)
        return datasets.load(name)[0]

    x = np.tile(RAMP, (50, 1, 1))
    x[0, -1, -1] = 1.0001
    np.testing.assert_allclose(loaded(x)[:, 0], x, atol=2e-4)
    x[0, -1, -1] = 200
    with pytest.raises(ValueError, match="must run from 0 to 1 or to 255"):
        loaded(x)


def test_a_folder_of_splits_warns(folder, caplog):
    (folder / "cat").rename(folder / "train"), (folder / "dog").rename(folder / "Test")
    read_images(folder)
    assert "If those are splits" in caplog.text


@pytest.mark.parametrize(("limit", "once"), [(2**30, True), (3 * 3 * 8 * 8, False)])
def test_fit_decodes_each_image_once_within_the_limit(folder, monkeypatch, limit, once):
    decoded, decode = [], image_module._decode
    monkeypatch.setattr(image_module, "KEPT_BYTES", limit)
    monkeypatch.setattr(image_module, "_decode", lambda path, *rest: decoded.append(path) or decode(path, *rest))
    SubEnsemble(models.digits_cnn(2, 3), 1, 2, torch.rand(1, 3, 8, 8)).fit(read_images(folder, 8), recipe=Recipe(2))
    assert [decoded.count(path) == 1 for path in sorted(set(decoded))].count(True) == (4 if once else 3)
