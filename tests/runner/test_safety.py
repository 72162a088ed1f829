"""Nothing stored is lost, or trusted blindly."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, subens, write_params

import subens_lib.notebook  # noqa: F401
from subens_lib.analysis.results import Results
from subens_lib.support import files

FILE = Path("params/t/mine.yaml")


@pytest.fixture(autouse=True)
def study(isolated):
    Path("notebooks").mkdir()
    write_params(FILE, members=2, epochs=1)


def published():
    return {path: path.read_bytes() for path in Path("figures").rglob("*") if path.is_file()}


def test_pruning_sees_a_file_at_any_depth():
    subens("train", write_params(Path("params/sweep/lr1/deep/02_mnist.yaml"), lr=0.003, members=2))
    assert "Removed 0 members" in subens("store", "--prune", "--yes")
    shutil.rmtree("params/sweep")
    assert "Removed 3 members" in subens("store", "--prune", "--yes")


def test_two_files_may_not_share_a_folder():
    with pytest.raises(ValueError, match="would both write"):
        subens("train", FILE, write_params(Path("params/other/mine.yaml")))
    assert not Path("store").exists() and subens("train", FILE, FILE.resolve()).count("Wrote") == 1


@pytest.mark.parametrize("options", [["--out", "taken/runs"], ["--publish"]])
def test_a_folder_that_cannot_be_written_is_refused_before_training(options):
    Path("taken").touch(), Path("figures").touch()
    with pytest.raises(OSError, match="cannot write to"):
        subens("train", FILE, *options)
    assert not Path("store").exists()


@pytest.mark.parametrize("room", [0, 1, 3, 5])
def test_a_full_disk_while_publishing_leaves_the_old_results_whole(monkeypatch, room):
    subens("train", FILE, "--publish", "--set=cuts=DE")
    Path("figures/t/mine/figure-quality.png").write_text("a picture")
    before, real, left = published(), Path.open, iter(range(room))

    def fills_up(path, mode="r", *args, **kwargs):
        if "w" in mode and "figures" in path.parts and next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", fills_up)
    with pytest.raises(OSError, match="could not write"):
        subens("train", FILE, "--publish", "--set=cuts=DE", "--set=members=4")
    after = published()
    assert before.items() <= after.items() and all(path.suffix == ".safetensors" for path in after.keys() - before)
    assert Results(Path("figures/t/mine")).views[0].outputs.members("DE") == 2


def test_zeros_at_the_end_of_the_first_releases_outputs_are_noticed():
    path = Path(shutil.copy(next(ROOT.glob("tests/format-1/store/outputs/*")), "outputs.safetensors"))
    assert isinstance(files.load(path)[0]["outputs"], torch.Tensor)
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    with pytest.raises(files.DamagedFileError):
        files.load(path)


def test_a_name_never_becomes_a_formula():
    x, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    np.savez("=1+1.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    subens("train", FILE, "--set", "dataset==1+1.npz")
    assert set(pd.read_csv("runs/t/mine/metrics.csv")["dataset"]) == {"'=1+1"}
    assert set(Results(Path("runs/t/mine")).table("metrics")["dataset"]) == {"=1+1"}
    assert "mathjax_ignore" in pd.DataFrame({"class": ["$5 to $10"]})._repr_html_()


@pytest.mark.parametrize(
    ("notebook", "changes", "cause"),
    [("12_trust", {"cuts": "[SE-1]"}, "cuts must include DE"), ("07_correlation", {"members": 1}, "2 or more")],
)
def test_what_a_notebook_cannot_show_is_refused_before_training(notebook, changes, cause):
    with pytest.raises(ValueError, match=cause):
        subens("train", write_params(Path(f"p/{notebook}.yaml"), **changes), "--out", "out")
    assert not Path("store").exists()
