"""Verdicts, on tables whose answer is known."""

import json
import math

import pandas as pd
import pytest

from subens_lib.analysis import claims, results, verdicts
from subens_lib.analysis.verdicts import FAILS, HOLDS, TOO_SHORT, UNKNOWN
from subens_lib.notebook import summaries
from subens_lib.notebook.claims import evidence


@pytest.fixture
def view(tmp_path):
    def make(epochs=30, **tables):
        cuts = dict.fromkeys(["SE-1", "SE-2", "DE"], "a block")
        about = {"dataset": "svhn", "recipe": {"epochs": epochs}, "cuts": cuts, "members": 5, "largest": {}}
        (tmp_path / "provenance.json").write_text(json.dumps({"experiments": {"a": about}}))
        for name, table in tables.items():
            table.assign(experiment="a").to_csv(tmp_path / f"{name}.csv")
        return results.Results(tmp_path).views[0]

    return make


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(1, 2, HOLDS), (-2, -1, FAILS), (-1, 1, UNKNOWN), (math.nan, math.nan, UNKNOWN), (4e-7, 1, UNKNOWN)],
)
def test_a_rise(low, high, verdict):
    assert verdicts.verdict(low, high, least=0) == verdict


@pytest.mark.parametrize(
    ("low", "high", "short", "result"),
    [(-1, 9, False, "cannot tell"), (-1, 0.4, False, "met"), (0.6, 9, False, "missed"), (-2, -1, True, TOO_SHORT)],
)
def test_to_match_de_needs_the_interval_inside_the_margin(low, high, short, result):
    row = {"score": "error_pct minus DE's", "goal": "not above 0", "low": low, "high": high, "result": "met"}
    assert verdicts.of_targets(pd.DataFrame([row]), short)["result"].item() == result


@pytest.mark.parametrize(("one", "many", "verdict"), [(-0.2, -1.0, HOLDS), (3, -0.5, HOLDS), (-1.0, -0.2, FAILS)])
def test_the_toy_claim_takes_signed_scores_and_asks_nothing_of_coverage(view, one, many, verdict):
    rows = [
        {"method": cut, "members": m, "seed": seed, "split": "test", "nll": nll + 0.01 * seed, "coverage_95": 0.1}
        for cut in ("SE-1", "SE-2", "DE")
        for m, nll in ((1, one), (5, many))
        for seed in range(3)
    ]
    assert [effect.verdict for effect in claims.toy_repaired(view(metrics=pd.DataFrame(rows)))] == [verdict] * 3


@pytest.mark.parametrize(
    ("method", "against", "withheld"),
    [
        ("DE Smooth", "SE-2", True),
        ("SE-2", "DE Smooth", True),
        ("SE-2 Smooth", "DE", True),
        ("SE-2 Smooth", "SE-2", False),
        ("DE Smooth", "M = 1", False),
    ],
)
def test_a_short_run_withholds_the_verdict_on_a_users_method_at_the_de_cut(method, against, withheld):
    assert verdicts.depends_on_length("nll", method, against) == withheld


@pytest.mark.parametrize(("gap", "epochs", "verdict"), [(1, 30, HOLDS), (-1, 30, FAILS), (-1, 3, TOO_SHORT)])
def test_approaching_de_is_judged_against_de_and_not_from_a_short_run(view, gap, epochs, verdict):
    rows = [("SE-1", 5, "nll", "DE", gap, gap - 0.1, gap + 0.1), ("SE-2", 15, "nll", "SE-1", -1, -1.1, -0.9)]
    table = pd.DataFrame(rows, columns=["method", "members", "score", "against", "difference", "low", "high"])
    assert [effect.verdict for effect in claims.depth_helps(view(epochs, differences=table))] == [verdict, HOLDS]


def test_another_network_is_not_set_beside_the_papers_figures():
    own = results.published("03_svhn", "laptop").views[0]
    assert len(list(claims.flop_speedups(own))) == 4
    own.about["network"] = "my_nets:make"
    assert own.papers_scores.empty and not list(claims.flop_speedups(own))


def test_two_instances_give_their_values_and_no_interval():
    table = summaries.drop_probabilities(results.published("08_dropout_tuning", "laptop").views[0])
    assert "low" not in table and set(table["tuning"]) == {"cannot tell"}
    for values, mean in zip(table["in each instance"], table["its extra error"], strict=True):
        assert sum(map(float, values.split(", "))) / 2 == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize(("rivals_low", "high", "verdict"), [(-0.3, 0.3, UNKNOWN), (-0.05, 0.05, HOLDS), (1, 0, HOLDS)])
def test_the_papers_p_is_not_the_best_just_because_it_was_chosen(view, rivals_low, high, verdict):
    rows = [
        ("MC-Dropout", 0.1, 3, 2, 4, False),
        ("MC-Dropout", 0.5, 0, 0, 0, True),
        ("MC-Dropout", 0.6, rivals_low + 0.5, rivals_low, rivals_low + 1, False),
        ("MC-DropConnect", 0.1, 1, -5, 7, False),
    ]
    own = view(choice=pd.DataFrame(rows, columns=["method", "p", "above_best", "low", "high", "chosen"]))
    own.about["recipe"]["name"] = "paper"
    (effect,) = claims.best_p(own)
    assert (effect.value, effect.low, effect.high, effect.verdict) == (0, 0, high, verdict)


def test_the_first_releases_monte_carlo_rows_give_no_verdict_against_their_own_sample():
    table = summaries.differences(results.published("05_ood", "laptop").views[0], "entropy")
    assert list(table.index) == ["SE-1", "SE-2", "SE-3", "SE-4", "DE"]
    assert set(table["interval"]) == {"95% over examples alone"}


def test_a_figure_is_rounded_once(view):
    """By way of one more digit, 1.7146 would become 1.72, and 0.01346 would become 0.014."""
    row = {"method": "DE", "members": 5, "score": "error_pct", "against": "M = 1", "interval": "95%"}
    own = view(differences=pd.DataFrame([row | {"difference": 1.7146, "low": 1, "high": 2}]))
    own.about["title"] = "SVHN"
    assert " 1.71 " in repr(summaries.differences(own))

    svhn = results.published("03_svhn", "laptop").views
    assert " 0.013 " in repr(evidence(lambda _: [claims.Effect("a rise", 0.01346, 0.01, 0.02, least=0)], svhn))


def test_advice_on_cuts_weighs_every_m(view):
    """Two heads of SE-2 are worth their cost and keep the gain. Five cost more than they are worth."""
    rows = [
        ("SE-2", m, score, value, value - 0.1, value + 0.1)
        for m, worth, kept in ((1, 1, 0), (2, 2.5, 0.85), (5, 2.6, 0.9))
        for score, value in (("gain_kept", kept), ("equivalent", worth))
    ]
    own = view(
        closeness=pd.DataFrame(rows, columns=["method", "members", "score", "value", "low", "high"]),
        blocks=pd.DataFrame({"block": ["trunk", "head"], "flops": [50, 50]}),
        heads=pd.DataFrame({"method": ["SE-2"], "head": ["head"]}),
    )
    own.about["title"] = "SVHN"
    advice = summaries.advice_on_cuts(own)
    assert "SE-2 (M = 2) can be shown to beat" in advice and "SE-2 with M = 2, for the FLOPs of 1.5" in advice
