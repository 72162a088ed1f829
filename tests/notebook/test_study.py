"""From a notebook's parameters to its results, and its tables."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
import torchvision
from IPython.core.interactiveshell import InteractiveShell

from subens_lib.analysis import results
from subens_lib.notebook import Study, Table, claims, summaries
from subens_lib.pipeline import running


def test_one_parameter_changes_its_profiles_file():
    view = Study("02_mnist", {"profile": "quick", "members": 2, "epochs": 1, "out": "out"}).views[0]
    assert (view.about["dataset"], view.about["members"], len(view.cuts)) == ("digits", 2, 5)
    with pytest.raises(ValueError, match="laptop, laptop-15, modern, paper, quick"):
        Study("02_mnist", {"profile": "huge"})
    with pytest.raises(ValueError, match="made with another members"):
        Study("02_mnist", {"results": str(view.results.folder), "members": 3})


def test_the_default_is_the_paper_profile_and_the_laptops_fills_its_gaps():
    views = Study("05_ood", {}).views
    assert sorted(view.name for view in views) == ["02_mnist", "03_svhn", "04_cifar10"]
    assert views[0].profile == "paper" and all(f"Profile {view.profile}" in view.caption for view in views)


@pytest.mark.parametrize(
    ("cuts", "shown"), [(["SE-1"], "laptop"), (["SE-1", "DE"], "paper"), (["SE-1", "SE-2", "DE"], "paper")]
)
def test_a_short_run_is_shown_until_the_long_one_has_all_its_cuts(cuts, shown):
    Path("notebooks").mkdir()
    for profile, own in (("laptop", ["SE-1", "DE", "MC-Dropout"]), ("paper", cuts)):
        folder = Path("figures", profile, "mine")
        folder.mkdir(parents=True)
        record = {"profile": profile, "experiments": {"mine": {"cuts": own}}}
        (folder / "provenance.json").write_text(json.dumps(record))
    assert [view.profile for view in results.fullest_views("mine")] == [shown]


def test_one_parameter_does_not_start_the_papers_days_of_training(monkeypatch):
    def stop(experiment, store):
        raise InterruptedError(experiment.profile)

    monkeypatch.setattr(running, "Run", stop)
    with pytest.raises(InterruptedError, match="laptop"):
        Study("01_toy_regression", {"members": 2})


def test_a_download_and_the_training_are_announced_before_they_start(monkeypatch, tmp_path, capsys):
    said = []

    def no_network(*arguments, **options):
        said.append(capsys.readouterr().out)
        raise OSError("no network")

    monkeypatch.setenv("SUBENS_DATA", str(tmp_path / "empty"))
    monkeypatch.setattr(torchvision.datasets, "MNIST", no_network)
    with pytest.raises(FileNotFoundError, match="could not be downloaded"):
        Study("02_mnist", {"members": 2})
    assert "MNIST will be downloaded" in said[0] and "12 MB" in said[0]
    assert "up to 4 members to train. A whole network takes about" in said[0]


@pytest.mark.parametrize("wrong", [{"members": 0}, {"profile": "huge"}, {"results": "no/such/folder"}])
def test_a_wrong_parameter_is_one_line(wrong, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    with pytest.raises((ValueError, FileNotFoundError)) as caught:
        Study("02_mnist", wrong)
    shell = InteractiveShell.instance()
    shell.showtraceback((caught.type, caught.value, caught.tb))
    InteractiveShell.clear_instance()
    assert capsys.readouterr().out.strip() == f"{caught.typename}: {caught.value}"


def test_a_table_shows_words_and_keeps_its_numbers():
    frame = pd.DataFrame({"members": [5, 2], "error_pct": [5.126, 4], "low": [-1e-9, math.nan], "high": [1, math.nan]})
    table = Table(frame.set_axis(["<b>$5 to $10", "DE"]), "A <caption>.", digits=1)
    page = table._repr_html_().replace("\N{NO-BREAK SPACE}", " ")
    for part in ("A &lt;caption&gt;.", "error (%)", ">5.13<", ">0.0 to 1.0<", "&lt;b&gt;$5 to $10", "\N{EN DASH}"):
        assert part in page
    assert table["error_pct"].tolist() == [5.126, 4] and type(table.head()) is pd.DataFrame


def test_a_missing_figure_has_its_reason():
    caption = " ".join(Study("03_svhn", {"results": "laptop"}).summary(summaries.beside_paper).caption)
    assert "this run has not trained that cut to that M" in caption and "SVHN, profile laptop" in caption
    assert "The paper has no table of MNIST" in " ".join(Study("02_mnist", {}).summary(summaries.beside_paper).caption)


def test_the_scorecard_shows_the_effect_that_decides():
    def claim(view):
        yield claims.Effect("fine", -1, -2, -0.5, most=0)
        yield claims.Effect("wrong way", 1, 0.5, 1.5, most=0, in_paper=-0.65)

    evidence = claims.evidence(claim, Study("03_svhn", {}).views)
    row = claims.scorecard({"mine": evidence, "not run": claims.evidence(claim, [])}).squeeze()
    assert row.tolist() == ["SVHN. wrong way", "-0.65", "1.00 (0.50 to 1.50)", "paper", "does not hold (1 of 2 hold)"]


def test_an_effect_carries_the_papers_figure():
    effects = {effect.name: effect for effect in claims.members_help(Study("03_svhn", {}).views[0])}
    assert effects["error (%): SE-1 at M = 15, minus one network"].in_paper == pytest.approx(5.19 - 5.86)
    assert math.isnan(effects["NLL: SE-1 at M = 15, minus one network"].in_paper)
