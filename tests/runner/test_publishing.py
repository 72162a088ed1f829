"""Published members: added to, read without data, and never read when damaged."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT, subens, write_params

from subens_lib import load_outputs, metrics
from subens_lib.analysis import results, scores
from subens_lib.study import datasets, jobs
from subens_lib.support import files, runtime

FILE, MEMBERS = Path("params/t/mine.yaml"), Path("figures/t/mine/members")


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
    train = jobs._JobRunner._train

    def cut_off(self, members):
        if members[0].name.endswith("SE-3 member 2"):
            raise OSError("the machine went down")
        train(self, members)

    monkeypatch.setattr(jobs._JobRunner, "_train", cut_off)
    with pytest.raises(OSError, match="went down"):
        publish()
    assert load_outputs("mine").methods == ["DE"] and len(load_outputs("mine").logits("DE")) == 2


@pytest.mark.parametrize(
    ("setting", "difference"),
    [
        ("epochs=1", r"epochs \(2, not 1\)"),
        ("train_size=100", "training set"),
        ("test_size=50", "test set, validation set"),
        ("dropout_cut=SE-2", "method MC-Dropout p=0.2"),
    ],
)
def test_members_of_other_settings_are_refused_before_training(newly_trained, setting, difference):
    publish("dropout_p=0.2")
    before = contents()
    newly_trained()
    with pytest.raises(
        ValueError, match=f"--publish only adds members.* differ from this run in their {difference}\\."
    ):
        publish("dropout_p=0.2", setting)
    assert contents() == before and not newly_trained()


def test_a_monte_carlo_network_keeps_its_published_samples(newly_trained, caplog):
    publish("dropout_p=0.2", "cuts=DE")
    before = contents()
    shutil.rmtree("store")
    newly_trained()
    publish("dropout_p=0.2", "cuts=DE", "members=3")
    assert "MC-Dropout_p=0.2_seed0.safetensors keeps its 2 samples" in caplog.text
    assert before.items() < contents().items() and newly_trained() == ["DE member 3"]

    (MEMBERS / "MC-Dropout_p=0.2_seed0.safetensors").unlink()
    publish("dropout_p=0.2", "cuts=DE", "members=3")
    assert load_outputs("mine").members("MC-Dropout") == 3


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


def test_dropout_is_tuned_on_the_published_trunk(newly_trained):
    write_params(FILE, hold_out=False, members=2)
    publish()
    shutil.rmtree("store")
    newly_trained()
    tuning = FILE.with_stem("08_dropout_tuning")
    tuning.write_text("experiments: [mine]\nreuse_trunk: true\ndrop_probabilities: [0.1, 0.5]\n")
    subens("train", tuning)
    trained = newly_trained()
    assert len(trained) == 4 and all("MC-" in name for name in trained)
    (view,) = results.Results(Path("runs/t/08_dropout_tuning")).views
    assert view.about["sizes"]["validation"] == view.about["sizes"]["test"] == len(view.outputs.labels("validation"))


def test_a_tuning_runs_the_trunk_no_more_often_for_more_values_of_p(monkeypatch):
    publish("hold_out=false")
    tuning, over, images = FILE.with_stem("08_dropout_tuning"), runtime.FrozenModule.over, []

    def watched(self, x, keep_on=None):
        if x.shape[1:] == (1, 8, 8):
            images.append(len(x))
        return over(self, x, keep_on)

    def tune(values):
        shutil.rmtree("store")
        images.clear()
        tuning.write_text(f"experiments: [mine]\nreuse_trunk: true\nhold_out: false\ndrop_probabilities: {values}\n")
        subens("train", tuning, "--set=seeds=2")
        scores = pd.read_csv("runs/t/08_dropout_tuning/metrics.csv")
        return list(images), scores.query("variant == 'p=0.5'")["nll"].tolist()

    monkeypatch.setattr(runtime.FrozenModule, "over", watched)
    passes, scores = tune([0.5])
    assert passes.count(130) == passes.count(60) == 1 and scores  # the training set and the test set
    assert tune([0.1, 0.3, 0.5]) == (passes, scores)


# The members of the dropout tuning are too many to publish, so it has only its tables.
WITH_MEMBERS = [path for path in ROOT.glob("figures/*/*/provenance.json") if path.parts[-3] != "laptop"]
WITH_MEMBERS = sorted(path.parent for path in WITH_MEMBERS if path.parent.name != "08_dropout_tuning")


@pytest.mark.parametrize("folder", WITH_MEMBERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_the_committed_scores_follow_from_the_published_members(folder):
    for view in results.Results(folder).views:
        expected = scores.score_table(view.outputs)
        committed = view.table("metrics").reset_index(drop=True)
        pd.testing.assert_frame_equal(committed[list(expected)], expected, rtol=1e-4, atol=1e-7, check_dtype=False)


def test_results_keep_following_from_their_members_when_more_are_published():
    publish()
    shutil.copytree(MEMBERS.parent, "earlier", ignore=shutil.ignore_patterns("members"))
    publish("members=3", "cuts=SE-1,SE-3")
    shutil.copytree("earlier", MEMBERS.parent, dirs_exist_ok=True)
    assert load_outputs("mine").members("SE-3") == 3
    test_the_committed_scores_follow_from_the_published_members(MEMBERS.parent)


def test_the_published_folder_stays_under_140_mb():
    """Every clone and every wheel carries it."""
    assert 0 < sum(path.stat().st_size for path in ROOT.glob("figures/**/*") if path.is_file()) < 140e6


def test_a_baseline_that_is_published_later_records_its_drop_probability():
    publish()
    publish("dropout_p=0.25")
    publish("dropout_p=0.5")
    assert load_outputs("mine").description["drop_probabilities"] == {"MC-Dropout": 0.25, "MC-DropConnect": None}
