"""The scores of every (method, M), for classification and for regression."""

import math

import pandas as pd

from ... import metrics
from .intervals import Comparison
from .scored import Scored, Tables


def scores(scored: Scored) -> pd.DataFrame:
    """`metrics.csv`."""
    return _regression_scores(scored) if scored.plan.data.classes is None else _classification_scores(scored)


def details(scored: Scored) -> Tables:
    """What a data set's own notebook shows besides the scores."""
    return _regression_details(scored) if scored.plan.data.classes is None else _classification_details(scored)


def _classification_scores(scored: Scored) -> pd.DataFrame:
    rows, sets = [], scored.plan.data.sets
    for method in scored.plan.methods:
        for split in ("validation", "test") if "validation" in sets else ("test",):
            for m, pooled in enumerate(scored.growing(method, split), start=1):
                each = metrics.per_example(pooled.probs, sets[split].y) | {
                    "aleatoric_entropy": pooled.entropy - pooled.mutual_information,
                    "mutual_information": pooled.mutual_information,
                }
                means = {name: float(values.mean()) for name, values in each.items()}
                ece = metrics.ece(pooled.probs, sets[split].y)
                rows.append({**scored.row(method, m), "split": split, **means, "ece": ece})
    return pd.DataFrame(rows)


def _classification_details(scored: Scored) -> Tables:
    labels, comparison, curves = scored.plan.data.sets["test"].y, Comparison(), []
    for method in scored.plan.methods:
        for m, pooled in enumerate(scored.growing(method, "test"), start=1):
            each = metrics.per_example(pooled.probs, labels)
            for score in ("error_pct", "nll"):
                comparison.add(method, m, score, each[score])
            curves.append(metrics.reliability(pooled.probs, labels).assign(method=method.method, members=m))
    # With several seeds, a bin holds the examples of them all.
    bins, means = pd.concat(curves), ["confidence", "accuracy"]
    bins[means] = bins[means].mul(bins["count"], axis=0)
    bins = bins.groupby(["method", "members", "bin"], as_index=False).sum()
    bins[means] = bins[means].div(bins["count"], axis=0)
    return {"differences": comparison.table(), "reliability": bins}


def _regression_scores(scored: Scored) -> pd.DataFrame:
    rows = []
    for method in scored.plan.methods:
        for split in ("train", "validation", "test"):
            targets = scored.plan.data.sets[split].y
            means, variances = metrics.mean_and_variance(scored.outputs(method, split))
            for m in range(1, len(means) + 1):
                mean, variance = metrics.pool_gaussians(means[:m], variances[:m])
                nll = metrics.gaussian_nll(mean, variance, targets)
                rows.append(
                    {
                        **scored.row(method, m),
                        "split": split,
                        "nll": nll,
                        "nll_no_constant": nll - 0.5 * math.log(2 * math.pi),
                        "rmse": float((mean - targets).square().mean().sqrt()),
                        "coverage_95": metrics.coverage(mean, variance, targets),
                    }
                )
    return pd.DataFrame(rows)


def _regression_details(scored: Scored) -> Tables:
    sets, comparison, bands = scored.plan.data.sets, Comparison(), []
    for method in scored.plan.methods:
        means, variances = metrics.mean_and_variance(scored.outputs(method, "test"))
        on_grid, grid_variances = metrics.mean_and_variance(scored.outputs(method, "grid"))
        for m in range(1, len(means) + 1):
            pooled = metrics.pool_gaussians(means[:m], variances[:m])
            comparison.add(method, m, "nll", metrics.gaussian_nlls(*pooled, sets["test"].y))
            if method.seed == 0:
                mean, variance = metrics.pool_gaussians(on_grid[:m], grid_variances[:m])
                band = {
                    "x": sets["grid"].x[:, 0],
                    "mean": mean,
                    "deviation": variance.sqrt(),
                    "aleatoric": grid_variances[:m].mean(0).sqrt(),
                    "newest": on_grid[m - 1],
                }
                bands.append(pd.DataFrame({"method": method.method, "members": m, **band}))
    samples = [pd.DataFrame({"split": name, "x": sets[name].x[:, 0], "y": sets[name].y}) for name in ("train", "test")]
    return {"differences": comparison.table(), "bands": pd.concat(bands), "samples": pd.concat(samples)}
