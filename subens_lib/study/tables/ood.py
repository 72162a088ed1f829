"""How well uncertainty tells OOD examples from ID ones."""

import math

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_curve
from torch import Tensor

from ... import metrics
from .intervals import Comparison, Shares
from .scored import Pooled, Scored, Tables, seed_means

FPR = np.linspace(0, 1, 26) ** 2
"""Where ROC curves are kept: densest near zero, where they bend."""
BINS = 24
SCALINGS = {"alike": "ood", "unscaled": "ood_unscaled"}


def tables(scored: Scored) -> Tables:
    rows, curves, histograms = [], [], []
    comparisons = {scaling: Comparison() for scaling in SCALINGS}
    top = math.log(scored.plan.data.classes or 2)
    for method in scored.plan.methods:
        sets = zip(*(scored.growing(method, name) for name in ("test", *SCALINGS.values())), strict=True)
        for m, (inside, *outsides) in enumerate(sets, start=1):
            which = {"method": method.method, "members": m}
            for scaling, outside in zip(SCALINGS, outsides, strict=True):
                curve = {"scaling": scaling, "fpr": FPR}
                for (score, own), other in zip(_scores(inside).items(), _scores(outside).values(), strict=True):
                    found = {f.__name__: f(own, other) for f in (metrics.auroc, metrics.aupr, metrics.fpr_at_95_tpr)}
                    rows.append({**which, "seed": method.seed, "scaling": scaling, "score": score, **found})
                    curve[score] = _roc(own, other)
                    if scaling == "alike" or score == "entropy":
                        name = score if scaling == "alike" else "entropy_unscaled"
                        comparisons[scaling].add(method, m, name, *auroc_shares(own, other))
                curves.append(pd.DataFrame(which | curve))
            shares = {
                name: (pooled.entropy.clamp(max=top).histc(BINS, 0, top) / len(pooled.entropy)).numpy()
                for name, pooled in zip(("id", *SCALINGS), (inside, *outsides), strict=True)
            }
            histograms.append(pd.DataFrame({**which, "entropy": (np.arange(BINS) + 0.5) * top / BINS, **shares}))
    return {
        "detection": pd.DataFrame(rows),
        "roc": seed_means(curves, ["method", "members", "scaling", "fpr"]).round(4),
        "histograms": seed_means(histograms, ["method", "members", "entropy"]).round(4),
        "differences": pd.concat(comparison.table() for comparison in comparisons.values()),
    }


def auroc_shares(inside: Tensor, outside: Tensor) -> Shares:
    return [1 - _rank(inside, outside), _rank(outside, inside)]


def _scores(pooled: Pooled) -> dict[str, Tensor]:
    """Each is higher for an example that looks more like OOD."""
    return {
        "entropy": pooled.entropy,
        "max_probability": 1 - pooled.probs.amax(1),
        "mutual_information": pooled.mutual_information,
    }


def _roc(inside: Tensor, outside: Tensor) -> np.ndarray:
    fpr, tpr, _ = roc_curve(np.arange(len(inside) + len(outside)) >= len(inside), torch.cat([inside, outside]))
    return np.interp(FPR, fpr, tpr)


def _rank(scores: Tensor, others: Tensor) -> Tensor:
    """The share of `others` below each score, with ties counting half. Its mean over the OOD examples is the AUROC."""
    ordered = others.sort().values
    return (torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True)) / (2 * len(others))
