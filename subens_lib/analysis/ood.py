"""How well uncertainty tells OOD examples from ID ones."""

import math

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_curve
from torch import Tensor

from .. import metrics
from ..metrics.detection import auroc_shares
from ..metrics.intervals import Shares
from ..metrics.pooling import Classified
from ..study.outputs import Outputs
from . import pools
from .comparison import Comparison
from .pools import Tables

FPR = np.linspace(0, 1, 26) ** 2
"""Where ROC curves are kept: densest near zero, where they bend."""
BINS = 24
SCALINGS = {"alike": "ood", "unscaled": "ood_unscaled"}


def tables(outputs: Outputs) -> Tables:
    rows, curves, histograms, comparison = [], [], [], Comparison(outputs)
    top = math.log(outputs.description["classes"])
    for ensemble, seed in outputs.each():
        growing = (pools.growing(outputs.of(ensemble, split, seed)) for split in ("test", *SCALINGS.values()))
        for m, sets in enumerate(zip(*growing, strict=True), start=1):
            comparison.add(ensemble.method, m, pools.estimated(_aurocs, (ensemble, seed), *sets))
            which, (inside, *outsides) = {"method": ensemble.method, "members": m}, (pool.whole for pool in sets)
            for scaling, outside in zip(SCALINGS, outsides, strict=True):
                curve = {"scaling": scaling, "fpr": FPR}
                for score, own, other in _doubts(inside, outside):
                    found = {f.__name__: f(own, other) for f in (metrics.auroc, metrics.aupr, metrics.fpr_at_95_tpr)}
                    rows.append({**which, "seed": seed, "scaling": scaling, "score": score, **found})
                    curve[score] = _roc(own, other)
                curves.append(pd.DataFrame(which | curve))
            histograms.append(pd.DataFrame(which | _histograms(inside, outsides[0], outsides[1], top)))
    return {
        "detection": pd.DataFrame(rows),
        "roc": pools.seed_means(curves, ["method", "members", "scaling", "fpr"]).round(4),
        "histograms": pools.seed_means(histograms, ["method", "members", "entropy"]).round(4),
        "differences": comparison.table(),
    }


def _histograms(inside: Classified, alike: Classified, unscaled: Classified, top: float) -> dict[str, np.ndarray]:
    """The share of each set in each bin. Those of the maximum probability run to 1, and the others to `top`."""
    columns = {"entropy": (np.arange(BINS) + 0.5) * top / BINS}
    for name, pooled in {"id": inside, "alike": alike, "unscaled": unscaled}.items():
        columns[name] = _shares(pooled.entropy, top)
    for name, pooled in {"id": inside, "alike": alike}.items():
        columns[f"{name}_max_probability"] = _shares(pooled.probs.amax(1), 1)
        columns[f"{name}_mutual_information"] = _shares(pooled.mutual_information, top)
    return columns


def _shares(values: Tensor, top: float) -> np.ndarray:
    return (values.clamp(max=top).histc(BINS, 0, top) / len(values)).numpy()


def _doubts(inside: Classified, outside: Classified) -> list[tuple[str, Tensor, Tensor]]:
    """Each score on both sets. It is higher for an example that looks more like OOD."""
    scores = [
        ("entropy", inside.entropy, outside.entropy),
        ("max_probability", pools.runners_up(inside.probs).sum(1), pools.runners_up(outside.probs).sum(1)),
        ("mutual_information", inside.mutual_information, outside.mutual_information),
    ]
    return [(score, _rounded(own), _rounded(other)) for score, own, other in scores]


def _rounded(scores: Tensor) -> Tensor:
    """To ten significant digits, so that equal scores tie on every CPU. Sure members that disagree give many."""
    mantissa, exponent = np.frexp(scores.numpy())
    return torch.from_numpy(np.ldexp(mantissa.round(10), exponent))


def _aurocs(inside: Classified, outside: Classified, unscaled: Classified) -> dict[str, Shares]:
    doubts = [*_doubts(inside, outside), ("entropy_unscaled", _rounded(inside.entropy), _rounded(unscaled.entropy))]
    return {score: auroc_shares(own, other) for score, own, other in doubts}


def _roc(inside: Tensor, outside: Tensor) -> np.ndarray:
    fpr, tpr, _ = roc_curve(np.arange(len(inside) + len(outside)) >= len(inside), torch.cat([inside, outside]))
    return np.interp(FPR, fpr, tpr)
