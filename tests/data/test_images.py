from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from subens_lib import Recipe, SubEnsemble, models, read_images
from subens_lib.data import images as image_module
from subens_lib.study import datasets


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


def test_a_folder_of_splits_is_refused(folder):
    (folder / "cat").rename(folder / "train"), (folder / "dog").rename(folder / "Test")
    with pytest.raises(ValueError, match="look like splits"):
        read_images(folder)
    assert len(read_images(folder, classes=["train", "Test"])) == 4


@pytest.mark.parametrize(("limit", "once"), [(2**30, True), (3 * 3 * 8 * 8, False)])
def test_fit_decodes_each_image_once_within_the_limit(folder, monkeypatch, limit, once):
    decoded, decode = [], image_module._decode
    monkeypatch.setattr(image_module, "KEPT_BYTES", limit)
    monkeypatch.setattr(image_module, "_decode", lambda path, *rest: decoded.append(path) or decode(path, *rest))
    SubEnsemble(models.digits_cnn(2, 3), 1, 2, torch.rand(1, 3, 8, 8)).fit(read_images(folder, 8), recipe=Recipe(2))
    assert [decoded.count(path) == 1 for path in sorted(set(decoded))].count(True) == (4 if once else 3)
