"""The scores of every (method, M), for classification and for regression."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from torch import Tensor

from .. import metrics
from ..metrics import intervals
from ..metrics.intervals import Shares
from ..metrics.pooling import Classified, mix
from ..study.outputs import Outputs
from . import pools
from .comparison import Comparison
from .pools import Tables


def scores(outputs: Outputs) -> pd.DataFrame:
    """`metrics.csv`."""
    own = _classification_scores if outputs.description["classes"] else _regression_scores
    rows = []
    for ensemble, seed in outputs.each():
        for split in (split for split in ("train", "validation", "test") if split in outputs.splits):
            for m, found in enumerate(own(outputs.of(ensemble, split, seed), outputs.labels(split)), start=1):
                rows.append({**pools.row(outputs, ensemble, m, seed), "split": split, **found})
    return pd.DataFrame(rows)


def details(outputs: Outputs) -> Tables:
    """What an experiment's own notebook shows besides the scores."""
    if not outputs.description["classes"]:
        return _regression_details(outputs)
    comparison, score = Comparison(outputs), partial(_error_and_nll, outputs.labels())
    for ensemble, seed in outputs.each():
        for pool in pools.growing(outputs.of(ensemble, "test", seed)):
            comparison.add(ensemble.method, pool.members, pools.estimated(score, (ensemble, seed), pool))
    return {"differences": comparison.table(), "reliability": reliability(outputs)}


def reliability(outputs: Outputs) -> pd.DataFrame:
    """With several seeds, a bin holds the examples of them all."""
    curves = [
        metrics.reliability(pool.whole.probs, outputs.labels()).assign(method=ensemble.method, members=pool.members)
        for ensemble, seed in outputs.each()
        for pool in pools.growing(outputs.of(ensemble, "test", seed))
    ]
    bins, means = pd.concat(curves), ["confidence", "accuracy"]
    bins[means] = bins[means].mul(bins["count"], axis=0)
    bins = bins.groupby(["method", "members", "bin"], as_index=False).sum()
    bins[means] = bins[means].div(bins["count"], axis=0)
    return bins


def _error_and_nll(labels: Tensor, pooled: Classified) -> dict[str, Shares]:
    each = metrics.per_example(pooled.probs, labels)
    return {score: [each[score]] for score in ("error_pct", "nll")}


def _classification_scores(logits: Tensor, labels: Tensor) -> Iterator[dict[str, Any]]:
    for pooled in (pool.whole for pool in pools.growing(logits)):
        each = metrics.per_example(pooled.probs, labels) | {
            "aleatoric_entropy": pooled.entropy - pooled.mutual_information,
            "mutual_information": pooled.mutual_information,
        }
        yield {name: float(values.mean()) for name, values in each.items()} | {"ece": metrics.ece(pooled.probs, labels)}


def _regression_scores(raw: Tensor, targets: Tensor) -> Iterator[dict[str, Any]]:
    for m in range(1, len(raw) + 1):
        pooled = mix(*metrics.mean_and_variance(raw[:m]))
        nll = metrics.gaussian_nll(pooled.mean, pooled.variance, targets)
        yield {
            "nll": nll,
            "nll_no_constant": nll - 0.5 * math.log(2 * math.pi),
            "rmse": float((pooled.mean - targets).square().mean().sqrt()),
            "coverage_95": metrics.coverage(pooled.mean, pooled.variance, targets),
        }


def _regression_details(outputs: Outputs) -> Tables:
    comparison = Comparison(outputs)
    bands: list[pd.DataFrame] = []
    for ensemble, seed in outputs.each():
        raw = outputs.of(ensemble, "test", seed)
        for m in range(1, len(raw) + 1):
            score = partial(_regression_nll, raw, outputs.labels())
            comparison.add(ensemble.method, m, intervals.jackknife(score, m, (ensemble, seed, m)))
        if seed == 0:
            bands += _bands(ensemble.method, outputs.inputs("grid"), outputs.of(ensemble, "grid", seed))
    samples = [
        pd.DataFrame({"split": split, "x": outputs.inputs(split), "y": outputs.labels(split)})
        for split in ("train", "test")
    ]
    return {"differences": comparison.table(), "bands": pd.concat(bands), "samples": pd.concat(samples)}


def _regression_nll(raw: Tensor, targets: Tensor, kept: list[int]) -> dict[str, Shares]:
    pooled = mix(*metrics.mean_and_variance(raw[kept]))
    return {"nll": [metrics.gaussian_nlls(pooled.mean, pooled.variance, targets)]}


def _bands(method: str, x: Tensor, raw: Tensor) -> Iterator[pd.DataFrame]:
    means, variances = metrics.mean_and_variance(raw)
    for m in range(1, len(raw) + 1):
        pooled = mix(means[:m], variances[:m])
        band = {
            "mean": pooled.mean,
            "deviation": pooled.variance.sqrt(),
            "aleatoric": variances[:m].mean(0).sqrt(),
            "newest": means[m - 1],
        }
        yield pd.DataFrame({"method": method, "members": m, "x": x, **band})
