"""`subens store --prune` removes only what the named parameter files trained and have stopped using."""

import shutil
import tarfile
from pathlib import Path

import pytest
from conftest import ROOT, subens, write_params

from subens_lib.notebook import Study
from subens_lib.study import folders
from subens_lib.study.store import Store

FILE = Path("params/t/mine.yaml")


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Gives a function that goes into a study, and writes its parameter file. The studies share one store."""

    def enter_study(name, **changes):
        (tmp_path / name / "notebooks").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        write_params(FILE, **{"cuts": "[DE]", "members": 1, "epochs": 1} | changes)

    return enter_study


def keys():
    return set(Store(folders.store()).files_by_key())


def pruned():
    before = keys()
    subens("store", "--prune", "--yes")
    return len(before - keys())


def test_a_member_stays_until_every_study_has_stopped_using_it(enter):
    enter("a")
    subens("train", FILE)
    enter("b", lr=0.1)
    assert pruned() == 0
    enter("b", members=2)
    subens("train", FILE)
    enter("b", lr=0.1)
    assert pruned() == 1
    enter("a", lr=0.1)
    assert pruned() == 1 and not keys()


def test_members_from_set_or_a_notebook_stay_until_they_are_named(enter):
    enter("a")
    subens("train", FILE, "--set=lr=0.02")
    Study("mine", {"profile": "t", "lr": 0.03})
    assert pruned() == 0
    first, second = keys()
    with pytest.raises(ValueError, match="has no member 123"):
        subens("store", "--remove", first, "--remove", "123")
    subens("store", "--remove", first)
    assert keys() == {second}


def test_only_the_named_files_are_pruned(enter):
    enter("a")
    subens("train", FILE)
    other = write_params(FILE.with_stem("other"), lr=0.1)
    assert "Removed 0 members" in subens("store", other, "--prune", "--yes")
    assert "Removed 0 members" in subens("store", "--prune", "--yes", "--set=epochs=5")


def test_members_stay_if_their_data_is_away(enter):
    enter("a")
    subens("train", FILE)
    enter("a", digits_file="on_another_disk.npz")
    assert pruned() == 0


def test_members_of_the_release_stay_even_after_a_study_has_used_them(enter, tmp_path):
    with tarfile.open(ROOT / "tests/format-1/52cfc48.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    enter("b")
    assert pruned() == 0
    shutil.copy(tmp_path / "params/stored/tiny.yaml", FILE)
    assert "0 to train" in subens("train", FILE)
    enter("b")
    assert pruned() == 0
