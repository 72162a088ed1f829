from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest
import torch
from matplotlib.colors import to_hex
from notebook_tools import check_published, execute, known_results

from subens_lib.analysis.comparison import COLUMNS
from subens_lib.analysis.results import Results
from subens_lib.analysis.verdicts import FAILS, HOLDS, TOO_SHORT, UNKNOWN

NAME = "99_does_it_hold"
CUTS = {"SE-1": 5, "SE-2": 3, "DE": 3}
"""The cuts share M = 3. SE-1's head has a tenth of the network's FLOPs, and SE-2's has four tenths."""


def write(notebook, epochs=100, cuts=CUTS, **tables):
    """Write the results of one notebook, with the given tables. They all lie side by side."""
    logits = {cut: {"test": torch.zeros(m, 4, 2)} for cut, m in cuts.items()}
    folder = known_results(notebook, logits, {"test": torch.zeros(4, dtype=torch.long)}, "svhn", epochs)
    for name, table in tables.items():
        Results(Path(folder)).add_table(name, table.assign(experiment="known"))
    return folder


def differences(*rows):
    """Each row is (method, members, score, against, difference). Its interval reaches 0.01 to either side."""
    return pd.DataFrame([(*row, row[-1] - 0.01, row[-1] + 0.01) for row in rows], columns=COLUMNS)


def judged():
    """The saved checks and verdicts, with each claim named by its number."""
    tables = execute(NAME, results=write(NAME)).saved_tables
    checks, verdicts = (
        tables[name].assign(claim=lambda t: t["claim"].str.split(".").str[0]) for name in ["checks", "verdicts"]
    )
    return checks.set_index(["claim", "check"]).sort_index(), verdicts.set_index("claim")


def test_the_published_page_and_its_scorecard():
    page = check_published(NAME)
    verdicts = page.saved_tables["verdicts"]
    assert verdicts["claim"].nunique() == 12
    assert verdicts.loc[verdicts["claim"].str.startswith("2a"), "holding"].tolist() == [4, 2]
    assert "SVHN: 3 epochs" in page.panels[0].plot().caption

    plot = page.panels[-1].plot()
    plot.png()
    (ax,) = plot.figure.axes
    assert [to_hex(box.get_facecolor()).upper() for box in ax.patches] == [
        page.names["COLOURS"][verdict] for verdict in verdicts["verdict"]
    ]
    # Lines of one box may touch above and below. No text may run into the next column, or off the picture.
    areas = {(text.get_position(), text.get_text()): text.get_window_extent() for text in ax.texts}
    assert all(area.x1 <= plot.figure.bbox.x1 for area in areas.values())
    for (one, area), (other, others_area) in combinations(areas.items(), 2):
        assert one[0][0] == other[0][0] or not area.overlaps(others_area), (one, other)


def test_the_verdicts_on_tables_whose_answer_is_known():
    gains = [(cut, 3, score, "M = 1", -1) for cut in CUTS for score in ("error_pct", "nll")]
    gains[1] = ("SE-1", 3, "nll", "M = 1", 0.5)
    gains += [("SE-1", 5, "nll", "M = 1", -1)]  # only SE-1 has this M, so the row must not count
    gains += [(cut, 3, score, "SE-1", -1) for cut in ("SE-2", "DE") for score in ("error_pct", "nll")]
    write("03_svhn", differences=differences(*gains))
    aurocs = [(cut, 3, "entropy", "M = 1", gain) for cut, gain in zip(CUTS, [0.03, 0.05, 0.07], strict=True)]
    write("05_ood", differences=differences(*aurocs))
    steps = [("SE-2", 3, "mean_accuracy_pct", "SE-1", 2), ("DE", 3, "mean_accuracy_pct", "SE-2", 0)]
    write("06_confidence", differences=differences(*steps))
    # At M = 5, SE-1 needs 5 / 1.4 times fewer FLOPs than DE, and SE-2 needs 5 / 2.6 times fewer.
    times = [("SE-1", 5, 1, 2.5, 2.4, 2.6), ("SE-2", 5, 1, 2, 1.9, 2.1), ("DE", 5, 1, 1, 1, 1)]
    write("09_cost", latency=pd.DataFrame(times, columns=["method", "members", "batch", "speedup", "low", "high"]))
    changes = {"SE-1": (-0.2, -1.0), "SE-2": (3, -0.5), "DE": (-1.0, -0.2)}  # an NLL may have either sign
    nlls = [
        {"method": cut, "members": m, "seed": seed, "split": "test", "nll": nll + 0.01 * seed}
        for cut, own in changes.items()
        for m, nll in zip((1, 3), own, strict=True)
        for seed in range(3)
    ]
    write("01_toy_regression", metrics=pd.DataFrame(nlls))
    checks, verdicts = judged()

    summary = ["verdict", "holding", "checks", "check", "value"]
    assert verdicts.loc["1a", summary].tolist() == ["mixed", 5, 6, "SE-1, NLL", 0.5]
    assert verdicts.loc["1b", summary[:3]].tolist() == [HOLDS, 4, 4]
    assert "2a" not in verdicts.index  # this is not the paper's network
    assert checks.loc["2b", "value"].tolist() == pytest.approx([0.7, 1.04])
    assert checks.loc["2b", "verdict"].tolist() == [FAILS, HOLDS]
    assert checks.loc["3a", "verdict"].to_dict() == {"SE-1": FAILS, "SE-2": UNKNOWN, "DE": HOLDS}
    assert verdicts.loc["3b", summary[:3]].tolist() == [UNKNOWN, 0, 3]  # rows that a table lacks cannot hold
    assert verdicts.loc["5a", summary].tolist() == [UNKNOWN, 1, 2, "DE minus SE-2", 0]
    assert checks.loc["7", "verdict"].to_dict() == {"SE-1": HOLDS, "SE-2": HOLDS, "DE": FAILS}


def test_a_short_run_gets_no_verdict_on_quality_against_de_and_missing_results_are_named(capsys):
    gaps = [(cut, 3, score, "SE-1", -1) for cut in ("SE-2", "DE") for score in ("error_pct", "nll", "pairwise")]
    gaps += [("DE", 3, "pairwise", "SE-2", -1), ("DE", 3, "nll", "M = 1", -1)]
    for notebook in ("03_svhn", "07_correlation"):
        write(notebook, epochs=3, differences=differences(*gaps))
    write("05_ood")  # it has members, but not its table
    choice = {"method": "MC-Dropout", "p": [0.1, 0.5], "above_best": [0, 3], "low": [0, 2], "high": [0, 4]}
    write("08_dropout_tuning", epochs=3, choice=pd.DataFrame(choice | {"chosen": [True, False]}))
    checks, verdicts = judged()

    assert checks.loc["1b", "verdict"].tolist() == [TOO_SHORT, TOO_SHORT, HOLDS, HOLDS]
    assert checks.loc[("1a", "DE, NLL"), "verdict"] == verdicts.loc["4a", "verdict"] == HOLDS
    assert verdicts.loc["6", "verdict"] == UNKNOWN
    printed = capsys.readouterr().out
    for notebook in ("05_ood", "09_cost"):
        assert f"{notebook} are missing. `subens reproduce params/known`" in printed


@pytest.mark.parametrize(("rivals_low", "high", "verdict"), [(-0.3, 0.3, UNKNOWN), (1, 0, HOLDS)])
def test_the_papers_p_is_not_the_best_just_because_it_was_chosen(rivals_low, high, verdict):
    rows = [
        ("MC-Dropout", 0.1, 3, 2, 4, False),
        ("MC-Dropout", 0.5, 0, 0, 0, True),
        ("MC-Dropout", 0.6, rivals_low + 0.5, rivals_low, rivals_low + 1, False),
        ("MC-DropConnect", 0.4, 1, 0.5, 7, False),
    ]
    write(
        "08_dropout_tuning", choice=pd.DataFrame(rows, columns=["method", "p", "above_best", "low", "high", "chosen"])
    )
    checks, verdicts = judged()
    assert checks.loc[("6", "MC-Dropout"), ["value", "low", "high", "verdict"]].tolist() == [0, 0, high, verdict]
    assert checks.loc[("6", "MC-DropConnect"), "verdict"] == FAILS
    assert verdicts.loc["6", "verdict"] == ("mixed" if verdict == HOLDS else FAILS)


def test_a_lone_cut_with_two_members_is_compared_only_with_one_network():
    gains = differences(*[("SE-2", 2, score, "M = 1", -1) for score in ("error_pct", "nll")])
    for notebook in ("03_svhn", "06_confidence", "07_correlation"):
        write(notebook, cuts={"SE-2": 2}, differences=gains)
    _, verdicts = judged()
    assert verdicts["verdict"].to_dict() == {"1a": HOLDS, "4b": UNKNOWN}


def test_a_run_with_both_recipes_and_no_other_notebooks_results():
    page = execute(NAME, profile="quick", members=2, epochs=1, out="out")
    folder = Path("out/quick", NAME)
    assert pd.read_csv(folder / "differences.csv")["experiment"].nunique() == 2
    assert pd.read_csv(folder / "verdicts.csv").empty and (folder / "figure-scorecard.png").exists()
    assert "1 epoch on" in page.panels[0].plot().caption
