"""The analyses' running sums and shortcuts, against the direct computation."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import run
from pytest import approx

from subens_lib import load_outputs, metrics
from subens_lib.analysis import confidence, correlation, ood, pools, quality, trust, tuning
from subens_lib.metrics.intervals import Interval
from subens_lib.plots.cost import pareto
from subens_lib.study.member_files import Ensemble


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    run(folder, held_out_classes=[9], epochs=20, dropout_p=0.3)
    return load_outputs("tiny", folder / "out/custom")


def row(table, query=""):
    return table.query(f"method == 'DE' and members == 3 {query and 'and'} {query}").squeeze(axis=0)


def test_scores_and_flops(outputs):
    table, probs = quality.scores(outputs), metrics.pool(outputs.logits("DE", "test").double())
    assert row(table, "split == 'test'").nll == approx(metrics.nll(probs, outputs.labels()))
    flops = table.query("members == 3").groupby("method")["flops"].first()
    assert flops["DE"] == 3 * 312_896 and flops["MC-Dropout"] == flops["SE-1"] == 312_896 + 2 * 576


def test_detection(outputs):
    tables = ood.tables(outputs)
    entropies = [
        [metrics.entropy(metrics.pool(outputs.logits("DE", name).double()[:m])) for name in ("test", "ood")]
        for m in (1, 3)
    ]
    one, three = (metrics.auroc(*pair) for pair in entropies)
    assert row(tables["detection"], "scaling == 'alike' and score == 'entropy'").auroc == approx(three)
    assert row(tables["differences"], "score == 'entropy' and against == 'M = 1'").difference == approx(
        three - one, abs=1e-6
    )


@pytest.mark.parametrize("margin", [5, 35, 60])
def test_the_scores_of_doubt_keep_their_digits_for_a_very_sure_prediction(margin):
    """Otherwise rounding ranks such examples, and an AUROC depends on the CPU."""
    logits = torch.tensor([[[margin, 0, 0]], [[margin + 1, 0, 0]]], dtype=torch.float64)
    one, two = (pool.whole for pool in pools.growing(logits))
    found = {score: float(own) for score, own, _ in ood._doubts(two, two)}

    def entropy(rest):
        return -rest * math.log(rest / 2) - (1 - rest) * math.log1p(-rest)

    first, second = 2 / (math.exp(margin) + 2), 2 / (math.exp(margin + 1) + 2)
    rest = (first + second) / 2
    information = entropy(rest) - (entropy(first) + entropy(second)) / 2
    expected = {"entropy": entropy(rest), "max_probability": rest, "mutual_information": information}
    assert found == approx(expected, rel=1e-9, abs=0) and one.mutual_information == 0


def test_examples_that_differ_only_in_the_order_of_the_classes_tie():
    logits = 5 * torch.randn(3, 200, 10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inside, outside = (list(pools.growing(each))[-1].whole for each in (logits, logits.flip(-1)))
    for score, own, other in ood._doubts(inside, outside):
        assert torch.equal(own, other), score


def test_ood_answers_count_as_wrong(outputs):
    inside, outside = (metrics.pool(outputs.logits("DE", name).double()) for name in ("test", "ood"))
    stays, right = inside.amax(1) > 0.5, inside.argmax(1) == outputs.labels()
    tables = confidence.tables(outputs)
    kept = stays.sum() + (outside.amax(1) > 0.5).sum()
    assert kept > stays.sum() > 0
    assert row(tables["confidence"], "threshold == 0.5").accuracy == approx(float((stays & right).sum() / kept))
    assert row(tables["risk"], "coverage == 1").error_pct == approx(100 * float((~right).double().mean()))
    heights = (
        tables["confidence"]
        .query("method == 'DE' and 0.5 <= threshold <= 0.9")
        .fillna(0)
        .groupby("members")["accuracy"]
        .mean()
    )
    assert row(tables["differences"], "against == 'M = 1'").difference == approx(
        100 * (heights[3] - heights[1]), abs=1e-4
    )


def test_correlation(outputs):
    probs = outputs.logits("DE", "test").double().softmax(-1)
    flat, guesses, pairs = probs.flatten(1).numpy(), probs.argmax(-1), [(0, 1), (0, 2), (1, 2)]
    found = row(correlation.tables(outputs)["correlation"])
    assert found.newcomer == approx(np.corrcoef(flat[:2].mean(0), flat[2])[0, 1])
    assert found.pairwise == approx(np.mean([np.corrcoef(flat)[pair] for pair in pairs]))
    assert found.disagreement_pct == approx(
        100 * np.mean([(guesses[i] != guesses[j]).double().mean() for i, j in pairs])
    )


def test_the_pareto_front(outputs):
    table = quality.scores(outputs).query("split == 'test'")
    front = pareto(table, "flops", "nll")
    beaten = [((table["flops"] <= r.flops) & (table["nll"] < r.nll)).any() for r in table.itertuples()]
    assert set(front["nll"]) == set(table["nll"][~np.array(beaten)])


def test_running_sums_leave_out_the_jackknifes_groups():
    logits = 5 * torch.randn(18, 7, 3, dtype=torch.float64)
    *_, pool = pools.growing(logits)
    reduced = list(pool.reduced())
    assert len(reduced) == 14  # the group with member 1 stays
    torch.testing.assert_close(pool.whole.mutual_information, metrics.mutual_information(logits))
    torch.testing.assert_close(reduced[0].probs, metrics.pool(logits[[0, *range(2, 16), 17]]))


def test_a_tables_interval_is_the_public_one(outputs):
    found = quality.details(outputs)["differences"].set_index(["method", "members", "score", "against"])
    expected = metrics.difference(outputs.logits("SE-1"), outputs.logits("DE"), outputs.labels())
    assert found.loc["SE-1", 3, "nll", "DE"][["difference", "low", "high"]].tolist() == approx(expected)


def test_monte_carlo_samples_are_compared_with_one_plain_network(outputs):
    found = quality.details(outputs)["differences"].set_index(["method", "members", "score", "against"])
    samples, plain = (metrics.pool(logits) for logits in (outputs.logits("MC-Dropout"), outputs.logits("DE")[:1]))
    expected = metrics.nll(samples, outputs.labels()) - metrics.nll(plain, outputs.labels())
    assert found.loc["MC-Dropout", 3, "nll", "M = 1"].difference == approx(expected, abs=1e-6)


def test_the_deep_ensemble_equivalent_is_read_off_the_curve():
    def equivalent(nll):
        gaps = [Interval(nll - deep, nll - deep - 0.02, nll - deep + 0.02) for deep in (1.0, 0.6, 0.5)]
        return trust.equivalent([1, 2, 4], gaps)

    assert equivalent(0.55) == approx((3, 2.6, 3.4))
    assert (equivalent(2).value, equivalent(0.1).value) == (1, 4)


def test_a_conformal_threshold_comes_from_rows_that_fitted_no_temperature():
    logits, labels = torch.randn(2, 400, 5, dtype=torch.float64), torch.randint(5, (400,))
    sets = trust._Sets(logits, labels)
    relabelled = trust._Sets(logits, torch.cat([labels[:200], logits.mean(0).argmax(1)[200:]]))
    assert sets.calibration == relabelled.calibration and sets.thresholds != relabelled.thresholds


def tuned(seeds):
    """Of 100 examples, every instance at p = 0.1 misses two, and every one at p = 0.5 three others."""
    missed = {"p=0.1": [0, 1], "p=0.5": [2, 3, 4]}
    ensembles = [Ensemble("MC-Dropout", variant, "head", "head", 1, 1, True, False, variant) for variant in missed]

    def logits(ensemble, split, seed):
        own = torch.tensor([1.0, 0.0]).repeat(2, 100, 1)
        own[:, missed[ensemble.variant], 1] = 2
        return own.double()

    about = {"classes": 2, "dataset": "d", "profile": "t", "recipe": {"name": "paper"}}
    outputs = SimpleNamespace(
        description=about | {"drop_probabilities": {"MC-Dropout": 0.5}},
        seeds=seeds,
        splits=["validation"],
        largest=dict.fromkeys(ensembles, 2),
        each=lambda: [(ensemble, seed) for seed in range(seeds) for ensemble in ensembles],
        of=logits,
        labels=lambda split: torch.zeros(100, dtype=torch.long),
    )
    return tuning.tables(outputs)["choice"].set_index("p")


def test_instances_that_agree_leave_the_luck_of_the_examples():
    choice = tuned(seeds=5)
    half = 1.9842 * np.std([-100] * 2 + [100] * 3 + [0] * 95, ddof=1) / 10  # Student's t for 99 degrees of freedom
    assert choice["chosen"].to_dict() == {0.1: True, 0.5: False}
    assert choice["validation_error_pct"].tolist() == approx([2, 3])
    assert choice.loc[0.5, ["above_best", "low", "high"]].tolist() == approx([1, 1 - half, 1 + half], abs=1e-3)
    assert tuned(seeds=2)[["low", "high"]].isna().all(axis=None)
