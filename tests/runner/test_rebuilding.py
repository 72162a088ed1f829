"""`subens rebuild` runs the notebooks on the published members."""

import json
import logging
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from conftest import ROOT, subens, write_params

from subens_lib import load_outputs
from subens_lib.analysis import results
from subens_lib.analysis.results import Results
from subens_lib.cli import executing
from subens_lib.study import datasets, experiment, latency

FILE = Path("params/t/mine.yaml")


@pytest.fixture(autouse=True)
def study(isolated, caplog):
    caplog.set_level(logging.INFO, "subens")
    Path("notebooks").mkdir()
    write_params(FILE, held_out_classes=[9], cuts="[SE-3, DE]", members=2)


@pytest.fixture
def notebooks_run(monkeypatch):
    """The commands run no notebook. This lists those that they would run."""
    names = []
    monkeypatch.setattr(executing, "_side_by_side", lambda runs: names.extend(run.notebook for run in runs) or runs)
    return names


def publish(*settings):
    subens("train", FILE, "--publish", *(f"--set={setting}" for setting in settings))


def analysis(name, text="experiments: [mine]\n"):
    FILE.with_stem(name).write_text(text)
    return FILE.with_stem(name)


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in Path(folder).glob(pattern)}


def test_a_study_is_rebuilt_without_data_or_store_and_nothing_stale_stays(monkeypatch, without_kernels):
    publish()
    ood, published = analysis("05_ood"), Path("figures/t/05_ood")
    subens("reproduce", ood, "--publish")
    tables, figures = contents(published, "*.csv"), set(contents(published, "figure-*"))
    Results(published).add_table("stale", pd.DataFrame({"a": [1]}))
    results.add(published, {"figure-stale.png": b"a picture"})
    (published / "my_notes.csv").write_text("text")
    shutil.rmtree("store")
    shutil.rmtree("runs")
    monkeypatch.delattr(datasets, "digits")

    subens("rebuild", ood, "--publish")
    assert contents(published, "*.csv") == tables | {"my_notes.csv": b"text"} and "detection.csv" in tables
    assert set(contents(published, "figure-*")) == figures != set()
    assert not Path("store").exists()


def test_a_notebook_finds_the_published_members_from_outside_the_study(tmp_path_factory, monkeypatch):
    publish()
    source = "from subens_lib import load_outputs\nassert load_outputs('mine').methods == ['SE-3', 'DE']"
    metadata = nbformat.read(ROOT / "notebooks/05_ood.ipynb", 4).metadata
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=metadata), "notebooks/mine.ipynb"
    )
    file = FILE.resolve()
    monkeypatch.chdir(tmp_path_factory.mktemp("outside"))
    assert "Wrote" in subens("rebuild", file)


def test_results_that_are_published_as_tables_alone_are_carried_over(notebooks_run):
    publish()
    tuning = analysis("08_dropout_tuning", "experiments: [mine]\nreuse_trunk: true\ndrop_probabilities: [0.5]\n")
    scorecard = analysis("99_does_it_hold", "experiments: [mine]\ncompare_recipes: false\n")
    published = Path("figures/t/08_dropout_tuning")
    subens("train", tuning, "--publish")
    Results(published).add_table("choice", pd.DataFrame({"p": [0.5]}))
    before = contents(published, "*")

    subens("rebuild", scorecard, tuning, "--out", "again", "--publish")
    assert contents("again/t/08_dropout_tuning", "*") == contents(published, "*") == before
    assert notebooks_run == ["08_dropout_tuning", "99_does_it_hold"]


def test_a_runs_own_members_are_neither_shown_as_the_published_ones_nor_deleted(notebooks_run):
    publish()
    subens("rebuild", FILE)
    subens("train", FILE, "--set=epochs=1")
    before = contents("runs/t/mine", "*.*") | contents("runs/t/mine/members", "*")
    with pytest.raises(ValueError, match="holds other members than the published ones"):
        subens("rebuild", FILE)
    assert contents("runs/t/mine", "*.*") | contents("runs/t/mine/members", "*") == before


def test_rebuild_says_what_it_leaves_out():
    analysis("12_trust")
    with pytest.raises(ValueError, match="none of these files can be rebuilt"):
        subens("rebuild", "params/t")


def test_an_analysis_is_rebuilt_from_the_experiments_that_have_members(notebooks_run, caplog):
    publish()
    write_params(FILE.with_stem("later"))
    subens("rebuild", analysis("07_correlation", "experiments: [later, mine]\n"))
    assert set(pd.read_csv("runs/t/07_correlation/metrics.csv")["experiment"]) == {"mine"}
    assert "later has no published members" in caplog.text


def test_rebuild_times_the_published_cuts_without_training(notebooks_run, caplog, newly_trained):
    write_params(FILE, held_out_classes=[9], hold_out=False, cuts="[SE-1, SE-3, DE]", members=4)
    cost, better = analysis("09_cost"), analysis("11_better")
    trust = analysis("12_trust", "experiments: [mine]\nshifted_images: false\n")
    publish("cuts=DE", "members=2")
    subens("rebuild", cost, "--time", "--publish")
    publish("cuts=SE-1", "members=3")
    newly_trained()

    subens("rebuild", cost)
    assert Path("runs/t/09_cost/latency.csv").read_text() == Path("figures/t/09_cost/latency.csv").read_text()
    assert "09_cost has no timings of SE-1: add --time" in caplog.text

    subens("rebuild", cost, better, trust, "--time")
    largest = {
        name: pd.read_csv(f"runs/t/{name}.csv").groupby("method")["members"].max().to_dict()
        for name in ("09_cost/latency", "11_better/exit_latency")
    }
    assert largest == {"09_cost/latency": {"SE-1": 4, "DE": 4}, "11_better/exit_latency": {"SE-1": 2, "DE": 2}}
    assert not newly_trained()
    for file in (cost, better, trust):
        (view,) = Results(Path("runs/t", file.stem)).views
        assert view.about["sizes"]["validation"] == len(view.outputs.labels("validation")) == 30


@pytest.mark.parametrize("name", ["02_mnist", "03_svhn", "04_cifar10"])
def test_early_exit_is_timed_without_data_and_with_the_share_that_it_says(monkeypatch, tmp_path, name):
    monkeypatch.setenv("SUBENS_DATA", str(tmp_path / "no data"))
    (config,) = experiment.from_file(ROOT / f"params/paper/{name}.yaml", {}).configs
    timer = latency.Timer(config, load_outputs("03_svhn", ROOT / "figures/paper/03_svhn"))
    timer.cuts = {"SE-1": "SE-1"}
    shares = []

    def run_once(calls, device, seconds, rounds):
        shares.extend(1 - call().exited.double().mean().item() for key, call in calls.items() if "1.0" not in key)
        return pd.DataFrame([dict.fromkeys(calls, 1.0)])

    monkeypatch.setattr(latency.timing, "paired", run_once)
    timer.measure("exit_latency")
    assert shares == pytest.approx([0.05, 0.1, 0.2, 0.3, 0.5], abs=0.02) and not (tmp_path / "no data").exists()


def test_every_published_folder_lists_its_tables():
    """Publishing removes only the tables that the earlier provenance lists, so any other would stay for ever."""
    folders = [*ROOT.glob("figures/paper/*"), *ROOT.glob("figures/quick/*")]
    for folder in folders:
        listed = json.loads((folder / "provenance.json").read_text())["tables"]
        assert listed == sorted(path.stem for path in folder.glob("*.csv")), folder
    assert folders
