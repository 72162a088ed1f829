from pathlib import Path

import pytest
import torch
from conftest import write_params
from notebook_tools import check_published, execute, known_results, sweep


def logits_of(confidences):
    """Two classes, of which class 0 has the given probabilities."""
    first = torch.tensor(confidences)
    return torch.stack([first, 1 - first], -1).log()


@pytest.fixture
def known():
    # The label is always 0. Of every four ID images, three are right and one is wrong. Member 1 gives the OOD images a
    # confidence of 0.72 or 0.92. SE-1's heads copy it, and DE's second member lowers those to 0.59 and 0.69.
    inside = logits_of([0.96, 0.96, 0.82, 0.38] * 10)
    outside, unsure = logits_of([0.92, 0.72] * 20), logits_of([0.46] * 40)
    logits = {
        "SE-1": {"test": torch.stack([inside] * 3), "ood": torch.stack([outside] * 3)},
        "DE": {"test": torch.stack([inside] * 2), "ood": torch.stack([outside, unsure])},
    }
    labels = dict.fromkeys(["test", "ood"], torch.zeros(40, dtype=torch.long))
    return execute("06_confidence", results=known_results("06_confidence", logits, labels))


def test_the_published_page():
    page = check_published("06_confidence")
    (target,) = (panel for panel in page.panels if "target" in panel.plot().controls)
    assert "at best 51.3%" in target.plot().move(cut="SE-3", m=5, target=0.99)


def test_the_tables_of_members_whose_answers_are_known(known):
    curves = known.saved_tables["confidence"].set_index(["method", "members", "threshold"])
    columns = ["kept_id", "kept_ood", "accuracy"]
    assert curves.loc["SE-1", 3, 0][columns].tolist() == [40, 40, 30 / 80]
    assert curves.loc["SE-1", 3, 0.8][columns].tolist() == [30, 20, 30 / 50]
    assert curves.loc["DE", 2, 0.8][columns].tolist() == [30, 0, 1]

    risks = known.saved_tables["risk"].set_index(["method", "members", "coverage"])["error_pct"]
    assert [risks["DE", 1, coverage] for coverage in (0.75, 0.8, 1)] == [0, 100 * 2 / 32, 25]
    bins = known.saved_tables["reliability"].query("method == 'DE' and members == 1")
    assert bins["count"].tolist() == [10, 10, 20] and bins["accuracy"].tolist() == [0, 1, 1]

    # The accuracies at the thresholds 0.5, 0.55, ..., 0.9.
    one_network = [30 / 80] * 3 + [30 / 70] * 2 + [30 / 50] * 2 + [20 / 40] * 2
    deep = [30 / 80] * 2 + [30 / 60, 30 / 50] + [1] * 5
    gains = known.saved_tables["differences"].query("against == 'M = 1' and members == 2").set_index("method")
    assert set(gains["score"]) == {"mean_accuracy_pct"}
    assert gains["difference"].to_dict() == pytest.approx({"SE-1": 0, "DE": 100 * (sum(deep) - sum(one_network)) / 9})
    # Two members this different leave the gain wide open, but not beyond what an accuracy can change by.
    assert gains.loc["DE", ["low", "high"]].tolist() == [-100, 100]
    alone = known.names["members_alone"](known.names["study"].outputs())
    assert alone.loc["DE", "member 1"] == pytest.approx(100 * sum(one_network) / 9)
    for panel in known.panels:
        sweep(panel)


def test_a_target_gets_the_most_coverage_that_any_threshold_gives(known):
    names = known.names
    table = names["answers"](names["study"].outputs(), "DE", 1)
    curve = names["every_threshold"](table)
    # As the threshold falls, the accuracy goes 1, 0.5, 0.6, 0.43 and 0.38. So it reaches 0.6 again after a dip.
    assert [names["best_for"](curve, target)["coverage"] for target in (0.99, 0.6, 0.3)] == [0.5, 0.75, 1]
    assert names["above"](table, [names["best_for"](curve, 0.6)["threshold"]])["accuracy"].tolist() == [0.6]
    # No threshold parts answers of equal confidence, although the ID images come first in the table.
    assert names["best_for"](names["every_threshold"](table.assign(confidence=1.0)), 0.9)["coverage"] == 0

    # The odd rows score the threshold. Making them all wrong must not move it, so the same images are answered.
    spoilt = table.assign(right=table["right"] & (table.index % 2 == 0))
    before, after = (names["chosen_on_one_half"](own, 0.99) for own in (table, spoilt))
    assert before["coverage on the other half"] == after["coverage on the other half"] == 0.5
    assert [before["accuracy on the other half"], after["accuracy on the other half"]] == [1, 0]


def test_a_trained_run_with_a_lone_cut_two_seeds_and_dropout():
    Path("notebooks").mkdir()  # this makes the working folder a study
    write_params(Path("params/t/mine.yaml"), held_out_classes=[9], cuts=["SE-1"], members=2, seeds=2, dropout_p=0.3)
    Path("params/t/06_confidence.yaml").write_text("profile: t\nexperiments: [mine]\n")
    page = execute("06_confidence", profile="t")
    curves = page.saved_tables["confidence"]
    assert set(curves["method"]) == {"SE-1", "MC-Dropout"} and set(curves["seed"]) == {0, 1}
    for panel in page.panels:
        panel.plot().move()
