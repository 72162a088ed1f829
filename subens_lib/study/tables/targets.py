"""The best sub-ensemble within a budget, chosen on validation data, against the study's targets."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

from .. import paper
from . import latency
from .better import ONWARD, Option, Options
from .intervals import Interval, Shares, interval
from .scored import Scored, Tables

BEAT_THE_PAPER = {"cifar10": 100e6, "svhn": 115e6}
"""About a twelfth of the FLOPs of the paper's DE of 15."""
FURTHER = {"cifar10": (135e6, 5.9), "svhn": (115e6, 3.0)}
"""FLOPs, and the error to stay under."""
MATCHED_MEMBERS, GAIN_KEPT = 5, 0.8
COLUMNS = ["target", "chosen", "score", "goal", "value", "low", "high", "result"]


def tables(scored: Scored) -> Tables:
    """Those of notebook 11."""
    options = Options(scored)
    scores = options.scores()
    return {
        "metrics": scores,
        "ablation": options.ablation(),
        "targets": pd.DataFrame(_targets(options, scores), columns=COLUMNS),
        "exit_latency": latency.with_early_exit(scored.plan, ONWARD),
    }


def _targets(options: Options, scores: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    plan = options.scored.plan
    dataset, deep = plan.data.name, Option("DE", "plain", min(MATCHED_MEMBERS, plan.config.members))
    means = scores.groupby(["split", *Option._fields], sort=False)[["flops", "nll"]].mean()
    match = f"match DE of {deep.members}"
    budgets = {match: means.loc[("test", *deep), "flops"] / 3} if "DE" in plan.cuts else {}
    goals: dict[str, dict[str, float]] = {}
    if dataset in FURTHER:
        theirs = paper.classification(dataset).set_index(["method", "members"]).loc["DE", 15]
        budgets = {"beat the paper's DE of 15": BEAT_THE_PAPER[dataset], "go further": FURTHER[dataset][0]} | budgets
        goals["beat the paper's DE of 15"] = dict(theirs[["error_pct", "nll_one_vs_rest"]])
        goals["go further"] = {"error_pct": FURTHER[dataset][1]}
    for target, budget in budgets.items():
        within = means.loc["validation"].query("calibrated and method.str.startswith('SE-') and flops <= @budget")
        if within.empty:
            continue
        chosen = Option(*within["nll"].idxmin())
        flops, own = means.loc[("test", *chosen), "flops"] / 1e6, options.shares(chosen)
        results = [_below("mean MFLOPs", Interval(flops, flops, flops), budget / 1e6)]
        results += [
            _below(score, interval(lambda mean: mean, own[score]), goal)
            for score, goal in goals.get(target, {}).items()
        ]
        if target == match:
            results += _matches(options, own, deep)
        name = f"{chosen.method}, M = {chosen.members}, {chosen.variant}"
        yield from ((target, name, *result) for result in results)


def _below(score: str, found: Interval, goal: float) -> tuple[Any, ...]:
    return score, f"below {goal:.4g}", *found, _result(found.high < goal, found.low > goal)


def _matches(options: Options, own: dict[str, list[Shares]], deep: Option) -> Iterator[tuple[Any, ...]]:
    theirs = options.shares(deep)
    for score in ("error_pct", "nll"):
        found = interval(lambda a, b: a - b, own[score], theirs[score])
        yield f"{score} minus DE's", "not above 0", *found, _result(found.low <= 0, found.low > 0)
    # Member 1 may be lucky or not, so one network stands for the mean over DE's members.
    each = [options.shares(deep._replace(members=1), first)["auroc"] for first in range(deep.members)]
    alone = [[torch.stack(parts).mean(0) for parts in zip(*seed, strict=True)] for seed in zip(*each, strict=True)]
    found = interval(lambda a, b, one: (a - one) / (b - one), own["auroc"], theirs["auroc"], alone)
    result = _result(found.low > GAIN_KEPT, found.high < GAIN_KEPT)
    yield "share of DE's AUROC gain", f"above {GAIN_KEPT}", *found, result


def _result(met: bool, missed: bool) -> str:
    return "met" if met else "missed" if missed else "cannot tell"
