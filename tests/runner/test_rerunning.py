"""A run into a folder that has results already. Nothing that a user made is lost, and a kill leaves no mix."""

import os
import shutil
import tarfile
from itertools import count
from pathlib import Path

import pytest
import torch
from conftest import ROOT, subens, write_params

from subens_lib import load_outputs
from subens_lib.analysis import results
from subens_lib.analysis.results import Results
from subens_lib.notebook import Study

FILE, RUN, PUBLISHED = Path("params/t/mine.yaml"), Path("runs/t/mine"), Path("figures/t/mine")


@pytest.fixture(autouse=True)
def study(isolated):
    Path("notebooks").mkdir()
    write_params(FILE, cuts="[DE]", members=2, epochs=1)


def train(*settings, options=()):
    subens("train", FILE, *options, *(f"--set={setting}" for setting in settings))


def contents(folder):
    """Every file that is not hidden, by its path within the folder."""
    paths = [path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path): (folder / path).read_bytes() for path in paths if "/." not in f"/{path}"}


def shown(folder):
    return Results(folder).views[0].outputs


@pytest.mark.parametrize("options", [[], ["--publish"]])
def test_a_smaller_rerun_keeps_the_extra_members_and_shows_its_own(options):
    train("members=3", "cuts=SE-1,DE", "dropout_p=0.2")
    table = (RUN / "metrics.csv").read_bytes()
    train("dropout_p=0.5", options=options)
    train("dropout_p=0.2", options=options)
    kept = load_outputs("mine", RUN)
    assert [kept.members(method) for method in ("SE-1", "DE", "MC-Dropout p=0.2")] == [3, 3, 3]
    assert (RUN / "earlier-1/metrics.csv").read_bytes() == table
    in_table = Results(RUN).table("metrics").groupby(["method", "variant"])["members"].max()
    assert [shown(RUN).members(method) for method in shown(RUN).methods] == list(in_table) == [2] * (2 + len(options))


def test_a_rerun_with_more_seeds_and_fewer_members_shows_all_its_seeds():
    train("members=3")
    train("seeds=2")
    assert (shown(RUN).seeds, shown(RUN).members("DE")) == (2, 2)
    assert shown(RUN / "earlier-1").members("DE") == 3


@pytest.mark.parametrize("setting", ["epochs=2", "test_size=50", "precision=bfloat16"])
def test_a_rerun_with_other_settings_keeps_the_earlier_results_whole(setting):
    train("members=3")
    results.add(RUN, {"figure-quality.png": b"a picture"})
    before, logits = contents(RUN), shown(RUN).logits("DE")
    train(setting)
    assert contents(RUN / "earlier-1") == before and not (RUN / "figure-quality.png").exists()
    assert torch.equal(load_outputs("mine", RUN / "earlier-1").logits("DE"), logits)
    assert load_outputs("mine", RUN).members("DE") == 2


def test_the_same_run_again_leaves_the_notebooks_files_and_keeps_no_copy():
    train(options=["--publish"])
    for folder in (RUN, PUBLISHED):
        Results(folder).add_table("sizes", Results(folder).table("metrics"))
    results.add(PUBLISHED, {"figure-quality.png": b"a picture"})
    train(options=["--publish"])
    assert Results(RUN).table_names == ["metrics", "sizes"] and (PUBLISHED / "figure-quality.png").exists()
    assert not list(Path().rglob("earlier-*"))


@pytest.mark.parametrize("folder", [RUN, PUBLISHED], ids=str)
def test_a_users_files_stay_and_their_edits_are_kept(folder):
    train(options=["--publish"])
    own = dict.fromkeys(["figure-mine.png", "notes.csv", "members/notes.txt", "members/mine.safetensors"], b"mine")
    for name, content in (own | {"metrics.csv": b"edited"}).items():
        (folder / name).write_bytes(content)
    train(options=["--publish"])
    assert (RUN / "earlier-1/metrics.csv").read_bytes() == b"edited"
    train("members=3", options=["--publish"])
    train("epochs=2")
    assert own.items() <= contents(folder).items()


def test_a_notebook_keeps_a_users_file_that_has_the_name_of_its_own():
    train()
    for name in ("sizes.csv", "figure-empty.png"):
        (RUN / name).write_text("mine")
    study = Study("mine", {"In": [f"# Parameters\nresults = {str(RUN)!r}\n"], "results": str(RUN)})
    study.save_table("sizes", study.table("metrics"))
    study.explore(lambda ax: None, name="empty")
    assert contents(RUN / "earlier-1") == {"sizes.csv": b"mine", "figure-empty.png": b"mine"}


@pytest.mark.parametrize("name", ["metrics.csv", "provenance.json"])
def test_another_programs_folder_is_refused_before_training(name):
    RUN.mkdir(parents=True)
    (RUN / name).write_text("{}")
    with pytest.raises(FileExistsError, match=f"{name} .*not written by subens"):
        train()
    assert contents(RUN) == {name: b"{}"} and not Path("store").exists()


def test_a_rerun_keeps_a_folder_of_the_release_whole():
    with tarfile.open(ROOT / "tests/format-1/52cfc48.tar.xz") as archive:
        archive.extractall(filter="data")
    folder = Path("runs/stored/tiny")
    before = contents(folder)
    subens("train", "params/stored/tiny.yaml", "--set=epochs=1", "--set=members=1")
    assert contents(folder / "earlier-1") == before


def test_results_that_have_lost_a_member_do_not_show_a_smaller_ensemble():
    train("members=3")
    (RUN / "members/DE_seed0_member03.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="subens reproduce"):
        shown(RUN)


def test_a_kill_at_any_step_leaves_the_old_results_or_the_new_ones(monkeypatch):
    def state(folder):
        Results(folder)
        return {name: content for name, content in contents(folder).items() if not name.startswith("earlier")}

    def copying_first(step):
        """A copy of the folders as they are before a step is what a kill at that moment leaves."""

        def copy_and_step(*arguments, **options):
            number = next(numbers)
            for folder in (RUN, PUBLISHED):
                shutil.copytree(folder, Path("killed", str(number), folder))
            return step(*arguments, **options)

        return copy_and_step

    train(options=["--publish"])
    train("epochs=2", "members=3")
    for folder in (RUN, PUBLISHED):
        results.add(folder, {"figure-old.png": b"a picture"})
    old, numbers = {folder: state(folder) for folder in (RUN, PUBLISHED)}, count()
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        train("lr=0.01", options=["--publish"])  # this is the default, so only the provenance tells the runs apart
    for folder in (RUN, PUBLISHED):
        states = [state(killed / folder) for killed in Path("killed").iterdir()]
        new = state(folder)
        assert old[folder] in states and new in states and all(one in (old[folder], new) for one in states)
