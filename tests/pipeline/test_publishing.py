"""Published members: added to, read without data, and never read when damaged."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, subens, write_params
from matplotlib import __version__ as matplotlib_version
from PIL import Image

from subens_lib import load_outputs, metrics
from subens_lib.analysis import results
from subens_lib.cli import executing
from subens_lib.pipeline import experiment, latency
from subens_lib.study import datasets, jobs
from subens_lib.support import files, runtime

FILE, MEMBERS = Path("params/t/mine.yaml"), Path("figures/t/mine/members")
PUBLISHED = sorted(path.parents[1] for path in ROOT.glob("figures/*/*/members/experiment.json"))


@pytest.fixture(autouse=True)
def study(isolated):
    Path("notebooks").mkdir()
    write_params(FILE, held_out_classes=[9], cuts="[SE-3, DE]", members=2)


def publish(*settings):
    subens("train", FILE, "--publish", *(f"--set={setting}" for setting in settings))


def contents():
    return {path.name: path.read_bytes() for path in MEMBERS.glob("*.safetensors")}


def test_published_members_equal_a_runs_own_and_need_no_data_or_store(monkeypatch):
    subens("train", FILE, "--out", "exact")
    publish()
    shutil.rmtree("store")
    monkeypatch.delattr(datasets, "digits")
    exact, published = load_outputs("mine", "exact/t/mine"), load_outputs("mine")
    assert published.methods == ["SE-3", "DE"] and published.logits("DE", "ood").shape[::2] == (2, 9)
    torch.testing.assert_close(published.logits("SE-3", "ood"), exact.logits("SE-3", "ood"), rtol=1e-3, atol=1e-4)
    table = pd.read_csv("figures/t/mine/metrics.csv").query("method == 'DE' and members == 2 and split == 'test'")
    assert table["nll"].item() == pytest.approx(
        metrics.nll(metrics.pool(published.logits("DE")), published.labels()), rel=1e-5
    )
    with pytest.raises(ValueError, match="method must be one of SE-3, DE"):
        published.logits("SE-2")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_another_machine_trains_only_the_new_members(newly_trained, precision):
    publish()
    before = contents()
    shutil.rmtree("store")
    newly_trained()
    publish("members=3", "cuts=SE-3", f"precision={precision}")
    assert newly_trained() == ["SE-3 member 3"] and before.items() < contents().items()
    record = files.checked_about(MEMBERS / "SE-3_seed0_member03.safetensors")
    base = files.checked_about(MEMBERS / "base_seed0.safetensors")
    assert (record["precision"], record["trunk"]) == (precision, base["digest"])
    table = pd.read_csv("figures/t/mine/metrics.csv")
    assert table.groupby("method")["members"].max().to_dict() == {"SE-3": 3, "DE": 2}


def test_each_member_is_published_as_it_finishes(monkeypatch):
    train = jobs._Workbench._train

    def cut_off(self, members):
        if members[0].name.endswith("SE-3 member 2"):
            raise OSError("the machine went down")
        train(self, members)

    monkeypatch.setattr(jobs._Workbench, "_train", cut_off)
    with pytest.raises(OSError, match="went down"):
        publish()
    assert load_outputs("mine").methods == ["DE"] and len(load_outputs("mine").logits("DE")) == 2


def test_members_of_other_settings_are_set_aside_and_not_mixed_in():
    publish()
    before = contents()
    publish("epochs=1", "cuts=DE")
    (aside,) = Path("runs/t/mine").glob("replaced-*")
    assert {path.name: path.read_bytes() for path in aside.glob("*.safetensors")} == before
    assert load_outputs("mine").methods == ["DE"] and not before.items() & contents().items()


def test_results_sent_to_the_figures_folder_cost_no_published_member():
    publish()
    before = contents()
    with pytest.raises(ValueError, match="holds published members"):
        subens("train", FILE, "--out", "figures", "--set", "cuts=DE")
    subens("train", FILE, "--out", "figures", "--set", "cuts=DE", "--publish")
    assert contents() == before


@pytest.mark.parametrize("damage", ["cut", "zeros", "swapped"])
def test_a_damaged_file_is_named(damage):
    publish()
    path = MEMBERS / "DE_seed0_member02.safetensors"
    whole, other = path.read_bytes(), (MEMBERS / "SE-3_seed0_member02.safetensors").read_bytes()
    path.write_bytes({"cut": whole[:-9], "zeros": whole[:-200] + bytes(200), "swapped": other}[damage])
    for read in (lambda: load_outputs("mine"), lambda: subens("rebuild", FILE), publish):
        with pytest.raises(ValueError, match=path.name):
            read()


def test_without_a_validation_set_choices_and_scores_take_different_halves():
    publish("hold_out=false")
    whole = load_outputs("mine")
    halved = whole.with_validation()
    rows = [halved.rows(split).tolist() for split in ("validation", "test")]
    assert sorted(rows[0] + rows[1]) == list(range(60)) and len(rows[0]) == 30
    assert torch.equal(halved.logits("DE", "test"), whole.logits("DE", "test")[:, rows[1]])


def test_rebuild_says_what_it_leaves_out():
    Path("params/t/12_trust.yaml").write_text("experiments: [mine]\n")
    with pytest.raises(ValueError, match="none of these files can be rebuilt"):
        subens("rebuild", "params/t")


def test_an_analysis_is_rebuilt_from_the_experiments_that_have_members(monkeypatch, caplog):
    monkeypatch.setattr(executing, "execute_all", iter)
    publish()
    write_params(FILE.with_stem("later"))
    FILE.with_stem("07_correlation").write_text("experiments: [later, mine]\n")
    subens("rebuild", FILE.with_stem("07_correlation"))
    assert set(pd.read_csv("runs/t/07_correlation/pairs.csv")["experiment"]) == {"mine"}
    assert "later has no published members" in caplog.text


def test_an_experiment_with_nothing_to_compare_leaves_the_others_rows_as_they_were():
    write_params(FILE.with_stem("lone"), cuts="[SE-3]", members=2)
    written = []
    for names in ("mine", "mine, lone"):
        FILE.with_stem("07_correlation").write_text(f"experiments: [{names}]\n")
        subens("train", FILE.with_stem("07_correlation"))
        written.append(Path("runs/t/07_correlation/differences.csv").read_text())
    assert written[0] == written[1] and "mine,SE-3,2" in written[0]


def test_rebuild_times_the_published_cuts_without_training(monkeypatch, caplog, newly_trained):
    monkeypatch.setattr(executing, "execute_all", iter)
    write_params(FILE, held_out_classes=[9], hold_out=False, cuts="[SE-1, SE-3, DE]", members=4)
    cost, better = FILE.with_stem("09_cost"), FILE.with_stem("11_better")
    cost.write_text("experiments: [mine]\n")
    better.write_text("experiments: [mine]\nsame_members: true\n")
    publish("cuts=DE", "members=2")
    subens("rebuild", cost, "--time", "--publish")
    publish("cuts=SE-1", "members=3")
    newly_trained()

    subens("rebuild", cost)
    assert Path("runs/t/09_cost/latency.csv").read_text() == Path("figures/t/09_cost/latency.csv").read_text()
    assert "09_cost has no timings of SE-1: add --time" in caplog.text

    subens("rebuild", cost, better, "--time")
    largest = {
        name: pd.read_csv(f"runs/t/{name}.csv").groupby("method")["members"].max().to_dict()
        for name in ("09_cost/latency", "11_better/exit_latency")
    }
    assert largest == {"09_cost/latency": {"SE-1": 4, "DE": 4}, "11_better/exit_latency": {"SE-1": 2, "DE": 2}}
    assert not newly_trained()


@pytest.mark.parametrize("name", ["02_mnist", "03_svhn", "04_cifar10"])
def test_early_exit_is_timed_without_data_and_with_the_share_that_it_says(monkeypatch, tmp_path, name):
    monkeypatch.setenv("SUBENS_DATA", str(tmp_path / "no data"))
    (config,) = experiment.from_file(ROOT / f"params/paper/{name}.yaml", {}).configs
    timed = latency.Timed.published(config, load_outputs("03_svhn", ROOT / "figures/paper/03_svhn"))
    shares = []

    def run_once(calls, device, seconds, rounds):
        shares.extend(1 - call().exited.double().mean().item() for key, call in calls.items() if "1.0" not in key)
        return pd.DataFrame([dict.fromkeys(calls, 1.0)])

    monkeypatch.setattr(latency.timing, "paired", run_once)
    latency.with_early_exit(replace(timed, cuts={"SE-1": "SE-1"}))
    assert shares == pytest.approx([0.05, 0.1, 0.2, 0.3, 0.5], abs=0.02) and not (tmp_path / "no data").exists()


def test_dropout_is_tuned_on_the_published_trunk(newly_trained):
    write_params(FILE, hold_out=False, members=2)
    publish()
    shutil.rmtree("store")
    newly_trained()
    tuning = FILE.with_stem("08_dropout_tuning")
    tuning.write_text("experiments: [mine]\nsame_members: true\ndrop_probabilities: [0.1, 0.5]\n")
    subens("train", tuning)
    trained = newly_trained()
    assert len(trained) == 4 and all("MC-" in name for name in trained)
    assert pd.read_csv("runs/t/08_dropout_tuning/choice.csv")["chosen"].sum() == 2
    note = "Only the random layers train, on one trunk."
    assert note in results.Results(Path("runs/t/08_dropout_tuning")).views[0].caption
    assert note not in results.published("08_dropout_tuning", "laptop").views[0].caption


def test_a_tuning_runs_the_trunk_no_more_often_for_more_values_of_p(monkeypatch):
    publish("hold_out=false")
    tuning, over, images = FILE.with_stem("08_dropout_tuning"), runtime.Frozen.over, []

    def watched(self, x, keep_on=None):
        if x.shape[1:] == (1, 8, 8):
            images.append(len(x))
        return over(self, x, keep_on)

    def tune(values):
        shutil.rmtree("store")
        images.clear()
        tuning.write_text(f"experiments: [mine]\nsame_members: true\nhold_out: false\ndrop_probabilities: {values}\n")
        subens("train", tuning, "--set=seeds=2")
        scores = pd.read_csv("runs/t/08_dropout_tuning/metrics.csv")
        return list(images), scores.query("variant == 'p=0.5'")["nll"].tolist()

    monkeypatch.setattr(runtime.Frozen, "over", watched)
    passes, scores = tune([0.5])
    assert passes.count(130) == passes.count(60) == 1 and scores  # the training set and the test set
    assert tune([0.1, 0.3, 0.5]) == (passes, scores)


def test_one_command_rebuilds_what_is_committed_without_data(monkeypatch, tmp_path, without_kernels):
    monkeypatch.setenv("SUBENS_DATA", str(tmp_path / "no data"))
    tables_alone = ROOT / "figures/paper/08_dropout_tuning"  # whose samples are too many to publish
    folders = sorted({*PUBLISHED, *ROOT.glob("figures/paper/*")} - {tables_alone})
    subens("rebuild", *(ROOT / "params" / f.parent.name / f"{f.name}.yaml" for f in folders), "--out", "again")
    assert folders and not (tmp_path / "no data").exists() and not Path("store").exists()
    for folder in folders:
        again = Path("again", folder.parent.name, folder.name)
        for pattern in ("*.csv", "figure-*"):
            assert {path.name for path in again.glob(pattern)} == {path.name for path in folder.glob(pattern)} != set()
        for path in folder.glob("*.csv"):
            pd.testing.assert_frame_equal(pd.read_csv(again / path.name), pd.read_csv(path), rtol=1e-4, obj=str(path))
        # Another version of matplotlib draws other pixels.
        if json.loads((folder / "provenance.json").read_text())["versions"]["matplotlib"] == matplotlib_version:
            for path in folder.glob("*.png"):
                old, new = (np.asarray(Image.open(file), dtype=int) for file in (path, again / path.name))
                assert (abs(old - new) > 32).mean() < 1e-4, path


def test_the_published_members_stay_under_56_mb():
    """The aim was 50 MB. This leaves no room for another member of an image data set."""
    sizes = [path.stat().st_size for folder in PUBLISHED for path in (folder / "members").iterdir()]
    assert 0 < sum(sizes) < 56e6
