"""The analyses' running sums and shortcuts, against the direct computation."""

import numpy as np
import pytest
import torch
from conftest import TINY
from pytest import approx

from subens_lib import metrics
from subens_lib.notebook import claims
from subens_lib.plots.cost import pareto
from subens_lib.study import config, jobs, params
from subens_lib.study.plan import Method, Plan
from subens_lib.study.store import Store
from subens_lib.study.tables import confidence, correlation, ood, quality
from subens_lib.study.tables.intervals import Comparison
from subens_lib.study.tables.scored import Scored

DE = Method("DE", "plain", 0)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    settings = params.check(TINY | {"held_out_classes": [9], "epochs": 20, "dropout_p": 0.3})
    plan, store = Plan(config.from_settings("a", settings, folder, "a test").configs[0], True), Store(folder)
    for phase in jobs.remaining(plan, store):
        jobs.work(plan, store, phase)
    return Scored(plan, store)


def row(table, query=""):
    return table.query(f"method == 'DE' and members == 3 {query and 'and'} {query}").squeeze(axis=0)


def test_scores_and_flops(scored):
    table, probs = quality.scores(scored), metrics.pool(scored.outputs(DE, "test"))
    assert row(table, "split == 'test'").nll == approx(metrics.nll(probs, scored.plan.data.sets["test"].y))
    flops = table.query("members == 3").groupby("method")["flops"].first()
    assert flops["DE"] == 3 * 312_896 and flops["MC-Dropout"] == flops["SE-1"] == 312_896 + 2 * 576


def test_detection(scored):
    tables = ood.tables(scored)
    entropies = [
        [metrics.entropy(metrics.pool(scored.outputs(DE, name)[:m])) for name in ("test", "ood")] for m in (1, 3)
    ]
    one, three = (metrics.auroc(*pair) for pair in entropies)
    assert row(tables["detection"], "scaling == 'alike' and score == 'entropy'").auroc == approx(three)
    assert row(tables["differences"], "score == 'entropy' and against == 'M = 1'").difference == approx(
        three - one, abs=1e-6
    )


def test_ood_answers_count_as_wrong(scored):
    inside, outside = (metrics.pool(scored.outputs(DE, name)) for name in ("test", "ood"))
    stays, right = inside.amax(1) > 0.5, inside.argmax(1) == scored.plan.data.sets["test"].y
    tables = confidence.tables(scored)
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


def test_correlation(scored):
    probs = scored.outputs(DE, "test").softmax(-1)
    flat, guesses, pairs = probs.flatten(1).numpy(), probs.argmax(-1), [(0, 1), (0, 2), (1, 2)]
    found = row(correlation.tables(scored)["correlation"])
    assert found.newcomer == approx(np.corrcoef(flat[:2].mean(0), flat[2])[0, 1])
    assert found.pairwise == approx(np.mean([np.corrcoef(flat)[pair] for pair in pairs]))
    assert found.disagreement_pct == approx(
        100 * np.mean([(guesses[i] != guesses[j]).double().mean() for i, j in pairs])
    )


def test_the_bootstrap_is_paired():
    shared, own, comparison = 100 * torch.randn(2500), torch.randn(2500), Comparison()
    comparison.add(DE, 1, "score", shared)
    comparison.add(DE, 3, "score", shared + own)
    found = row(comparison.table())
    assert found.high - found.low == approx(2 * 1.96 / 50, rel=0.1)


def test_seeds_give_students_interval():
    comparison = Comparison()
    for seed, gain in enumerate([1.0, 2.0, 3.0]):
        for m, value in ((1, 0.0), (3, gain)):
            comparison.add(DE._replace(seed=seed), m, "score", torch.full((4,), value))
    assert row(comparison.table())[["low", "high"]].tolist() == approx([-0.484, 4.484], abs=1e-3)


def test_the_pareto_front(scored):
    table = quality.scores(scored).query("split == 'test'")
    front = pareto(table, "flops", "nll")
    beaten = [((table["flops"] <= r.flops) & (table["nll"] < r.nll)).any() for r in table.itertuples()]
    assert set(front["nll"]) == set(table["nll"][~np.array(beaten)])


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(-2, -1, claims.HOLDS), (1, 2, claims.FAILS), (-1, 1, claims.UNKNOWN), (np.nan, np.nan, claims.UNKNOWN)],
)
def test_verdicts(low, high, verdict):
    assert claims.Effect("a fall", 0, low, high, most=0).verdict == verdict
