import math
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import write_params
from notebook_tools import check_published, execute, known_results, sweep

from subens_lib.analysis.results import Results


def members_with(probabilities):
    """Members that give the label, which is always 0, the same probability on each of ten images."""
    first = torch.tensor(probabilities)[:, None].expand(-1, 10)
    return torch.stack([first, 1 - first], -1).log()


def test_the_published_page():
    page = check_published("09_cost")
    choices, front = page.saved_tables["choices"], page.saved_tables["front"]
    assert {"MC-Dropout", "MC-DropConnect"} <= set(choices["method"])
    for (experiment, score), found in front.groupby(["experiment", "score"]):
        table, column = choices[choices["experiment"] == experiment], f"validation_{score}"
        is_beaten = [
            ((table["cost"] <= row["cost"]) & (table[column] < row[column])).any() for _, row in table.iterrows()
        ]
        assert set(found[column]) == set(table[column][~pd.Series(is_beaten, table.index)])


def test_the_best_choice_is_made_on_the_validation_set_and_scored_on_the_test_set():
    # A further head costs 0.1 networks at SE-1 and 0.4 at SE-2. On the validation set, the mean probability of the
    # label goes from 0.6 to 0.7 and back to 0.6 for SE-1, to 0.65 for SE-2, and to 0.75 for DE. The test set would
    # choose SE-2.
    logits = {
        "SE-1": {"validation": members_with([0.6, 0.8, 0.4]), "test": members_with([0.6, 0.2, 0.2])},
        "SE-2": {"validation": members_with([0.6, 0.7]), "test": members_with([0.6, 0.98])},
        "DE": {"validation": members_with([0.6, 0.9]), "test": members_with([0.6, 0.8])},
    }
    folder = known_results("09_cost", logits, dict.fromkeys(["validation", "test"], torch.zeros(10, dtype=torch.long)))
    times = pd.DataFrame([(cut, m) for cut in logits for m in (1, 2)], columns=["method", "members"])
    times = times.assign(experiment="known", batch=1, ms=1.0, speedup=1.0, low=0.9, high=1.1, hardware="a CPU")
    Results(Path(folder)).add_table("latency", times)
    page = execute("09_cost", results=folder)

    assert page.saved_tables["choices"]["cost"].tolist() == pytest.approx([1, 1.1, 1.2, 1.4, 2])
    front = page.saved_tables["front"].query("score == 'nll'")
    assert front[["method", "members"]].to_numpy().tolist() == [["One network", 1], ["SE-1", 2], ["DE", 2]]
    outputs, best_within = page.names["study"].outputs(), page.names["best_within"]
    chosen = [best_within(outputs, budget, "nll")["method"] for budget in (1, 1.1, 1.99, 2)]
    assert chosen == ["One network", "SE-1", "SE-1", "DE"]
    scores = best_within(outputs, 1.5, "nll")[["test_nll", "test_error_pct"]].tolist()
    assert scores == pytest.approx([-math.log(0.4), 100], rel=1e-3)
    promised = page.names["timings"](page.names["study"].views[0]).query("members == 2")["promised"]
    assert promised.tolist() == pytest.approx([2 / 1.1, 2 / 1.4, 1])
    for panel in page.panels:
        sweep(panel)


def test_a_trained_run_with_a_lone_cut_two_seeds_and_dropout():
    Path("notebooks").mkdir()  # this makes the working folder a study
    write_params(Path("params/t/mine.yaml"), cuts=["SE-1"], members=2, seeds=2, dropout_p=0.3)
    Path("params/t/09_cost.yaml").write_text("profile: t\nexperiments: [mine]\n")
    page = execute("09_cost", profile="t")
    choices = page.saved_tables["choices"].set_index(["method", "members"])
    assert list(choices.index) == [("One network", 1), ("SE-1", 2), ("MC-Dropout", 1), ("MC-Dropout", 2)]
    scored_by_the_runner = page.names["study"].views[0].scores().set_index(["method", "members"])["nll"]
    assert choices["test_nll"].tolist() == pytest.approx(scored_by_the_runner.tolist(), rel=1e-4)
    for panel in page.panels:
        panel.plot().move()
