"""The best sub-ensemble within a budget, chosen on validation data, against the study's targets."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

from ..metrics import intervals
from ..metrics.intervals import Estimate, Shares
from ..study.outputs import Outputs
from . import paper, pools, verdicts
from .better import Option, Options
from .pools import Tables

BEAT_THE_PAPER = {"cifar10": 100e6, "svhn": 115e6}
"""About a twelfth of the FLOPs of the paper's DE of 15."""
FURTHER = {"cifar10": (135e6, 5.9), "svhn": (115e6, 3.0)}
"""FLOPs, and the error to stay under."""
MATCHED_MEMBERS, GAIN_KEPT = 5, 0.8
COLUMNS = ["target", "chosen", "score", "goal", "value", "low", "high"]


def tables(outputs: Outputs) -> Tables:
    """Those of notebook 11."""
    options = Options(outputs)
    scores = options.scores()
    targets = pd.DataFrame(_targets(options, scores), columns=COLUMNS)
    judged = verdicts.of_targets(targets, paper.is_longer_than(outputs.description))
    return {"metrics": scores, "ablation": options.ablation(), "targets": judged}


def _targets(options: Options, scores: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    dataset, cuts = options.outputs.description["dataset"], pools.cuts(options.outputs)
    means = scores.groupby(["split", *Option._fields], sort=False)[["flops", "nll"]].mean()
    budgets: dict[str, float] = {}
    goals: dict[str, dict[str, float] | Option] = {}
    if dataset in FURTHER:
        theirs = paper.classification(dataset).set_index(["method", "members"]).loc["DE", 15]
        name = "beat the paper's DE of 15"
        budgets[name], goals[name] = BEAT_THE_PAPER[dataset], dict(theirs[["error_pct", "nll_one_vs_rest"]])
        budgets["go further"], goals["go further"] = FURTHER[dataset][0], {"error_pct": FURTHER[dataset][1]}
    if "DE" in cuts:
        deep = Option("DE", "plain", min(MATCHED_MEMBERS, options.outputs.largest[cuts["DE"]]))
        name = f"match DE of {deep.members}"
        budgets[name], goals[name] = means.loc[("test", *deep), "flops"] / 3, deep
    for target, budget in budgets.items():
        within = means.loc["validation"].query("calibrated and method.str.startswith('SE-') and flops <= @budget")
        if within.empty:
            continue
        chosen, goal = Option(*within["nll"].idxmin()), goals[target]
        flops = means.loc[("test", *chosen), "flops"] / 1e6
        results = [("mean MFLOPs", f"below {budget / 1e6:.4g}", flops, flops, flops)]
        if isinstance(goal, Option):
            results += _matches(options, chosen, goal)
        else:
            results += [(s, f"below {most:.4g}", *options.over_seeds(s, chosen).interval()) for s, most in goal.items()]
        name = f"{chosen.method}, M = {chosen.members}, {chosen.variant}"
        yield from ((target, name, *result) for result in results)


def _matches(options: Options, own: Option, deep: Option) -> Iterator[tuple[Any, ...]]:
    for score, margin in verdicts.MARGINS.items():
        yield f"{score} minus DE's", f"below {margin}", *options.over_seeds(score, own, minus=deep).interval()
    alone = [_one_networks_auroc(options, deep, seed) for seed in options.seeds]
    gain, deep_gain = (
        intervals.over_seeds([options.estimates(option, seed)["auroc"] - alone[seed] for seed in options.seeds])
        for option in (own, deep)
    )
    yield "share of DE's AUROC gain", f"above {GAIN_KEPT}", *intervals.ratio(gain, deep_gain)


def _one_networks_auroc(options: Options, deep: Option, seed: int) -> Estimate:
    """Member 1 may be lucky or not, so one network stands for the mean over DE's members."""
    each = [options.shares(deep, seed, [index])["auroc"] for index in range(deep.members)]

    def mean(kept: list[int]) -> dict[str, Shares]:
        return {"auroc": [torch.stack(shares)[kept].mean(0) for shares in zip(*each, strict=True)]}

    return intervals.jackknife(mean, deep.members, (deep.method, deep.training, deep.members, seed))["auroc"]
