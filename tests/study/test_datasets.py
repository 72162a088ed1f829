import hashlib
from urllib.error import URLError

import numpy as np
import pytest
import scipy.io
import torch
import torchvision
from conftest import real_file

from subens_lib.study import data, datasets, shifts
from subens_lib.study.catalogue import KNOWN
from subens_lib.study.config import Config


def prepare(dataset, with_ood=False, **settings):
    return data.prepare(Config("a", "a test", dataset=dataset, **settings), with_ood)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr("urllib.request.urlopen", refuse)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBENS_DATA", str(tmp_path / "data"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def test_svhns_label_ten_is_class_zero(folder, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3, 2), dtype=np.uint8)
    for split in ("train", "test"):
        file = folder / f"{split}_32x32.mat"
        scipy.io.savemat(file, {"X": pixels, "y": np.array([[10], [1]], np.uint8)})
        monkeypatch.setitem(
            torchvision.datasets.SVHN.split_list, split, ["", file.name, hashlib.md5(file.read_bytes()).hexdigest()]
        )
    x, y, _, _ = datasets.load("svhn")
    assert y.tolist() == [0, 1] and np.array_equal(x[1].numpy(), pixels[..., 1].transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "cifar10", "svhn"])
def test_a_failed_download_names_the_files_and_the_folder(folder, name):
    with pytest.raises(FileNotFoundError) as caught:
        datasets.load(name)
    assert all(part in str(caught.value) for part in (str(folder), *KNOWN[name].files))


@pytest.mark.parametrize("name", ["mnist", "cifar10", "svhn"])
def test_half_written_files_are_named(folder, name):
    known = KNOWN[name]
    (folder / known.folder).mkdir(parents=True, exist_ok=True)
    for file in known.files:
        (folder / known.folder / file).write_bytes(b"\0\0\x08\x03\0\0")
    with pytest.raises(ValueError, match=f"cut short.*{known.files[0]}"):
        datasets.load(name)


def test_an_npz_stands_in_and_says_so(tmp_path):
    x, y, path = np.zeros((30, 32, 32, 3), np.uint8), np.arange(30) % 10, tmp_path / "part.npz"
    np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y)
    found = prepare("svhn", files={"svhn": str(path)})
    assert (found.name, found.train.x.shape) == ("svhn", (27, 3, 32, 32))
    assert found.notes["test"] == "first 30 test images (from part.npz)"
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(ValueError, match=r"part\.npz is cut short.*again"):
        prepare(str(path))


def test_validation_is_the_last_block_and_held_out_classes_are_ood():
    x = datasets.digits()[0]
    found = prepare("digits")
    assert (
        torch.equal(torch.cat([found.train.x, found.sets["validation"].x]), x) and len(found.sets["validation"]) == 129
    )
    found = prepare("digits", True, held_out_classes=[0, 5])
    assert found.classes == 8 == len(found.train.y.unique()) and set(found.sets["ood"].y.tolist()) == {0, 5}


@pytest.mark.parametrize(("name", "size"), [("mnist", 55_000), ("fashion_mnist", 55_000), ("cifar10", 45_000)])
def test_real_data_needs_no_network(name, size):
    real_file(f"{KNOWN[name].folder}/{KNOWN[name].files[0]}")
    found = prepare(name)
    assert [len(split) for split in (found.train, *found.sets.values())] == [size, 5000, 10_000]
    assert found.classes == 10 and found.train.x.max() == 255


def test_shifts_grow_with_severity():
    x = torch.nn.functional.interpolate(torch.rand(8, 3, 4, 4), 32, mode="bilinear")
    sets = shifts.shifted(x)
    for kind in shifts.AMOUNTS:
        gaps = [float((sets[shifts.name(kind, severity)] / 255 - x).abs().mean()) for severity in (1, 2, 3, 4)]
        assert gaps == sorted(set(gaps)) and gaps[0] > 0
