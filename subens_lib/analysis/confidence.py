"""What is gained by answering only when confident."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .. import metrics
from ..metrics.confidence import THRESHOLDS
from ..metrics.intervals import Shares
from ..metrics.pooling import Classified
from ..study.outputs import Outputs
from . import pools, quality
from .comparison import Comparison
from .pools import Tables

NEARLY_SURE = (0.995, 0.998, 0.999, 0.9995, 0.9998, 0.9999, 0.99999, 0.999999)
"""A network that has trained for long puts most of its answers above 0.99."""
COVERAGES = np.arange(1, 21) / 20
SUMMED_UP = torch.tensor([threshold for threshold in THRESHOLDS if 0.5 <= threshold <= 0.9], dtype=torch.float64)
"""A curve's mean height at these thresholds stands for it when two are compared."""


def tables(outputs: Outputs) -> Tables:
    labels, kept, risks, comparison = outputs.labels(), [], [], Comparison(outputs)
    thresholds = THRESHOLDS + NEARLY_SURE
    for ensemble, seed in outputs.each():
        growing = (pools.growing(outputs.of(ensemble, split, seed)) for split in ("test", "ood"))
        for m, (inside, outside) in enumerate(zip(*growing, strict=True), start=1):
            height = pools.estimated(partial(_mean_accuracy, labels), (ensemble, seed), inside, outside)
            comparison.add(ensemble.method, m, height)
            which = {"method": ensemble.method, "members": m}
            curve = metrics.accuracy_against_confidence(inside.whole.probs, labels, outside.whole.probs, thresholds)
            right = curve.pop("accuracy").fillna(0) * (curve["kept_id"] + curve["kept_ood"])
            kept.append(pd.DataFrame({**which, **curve, "right": right}))
            risks.append(pd.DataFrame({**which, "coverage": COVERAGES, "error_pct": _risk(inside.whole.probs, labels)}))
    table = pools.seed_means(kept, ["method", "members", "threshold"])
    table["accuracy"] = table.pop("right") / (table["kept_id"] + table["kept_ood"])
    return {
        "confidence": table,
        "risk": pools.seed_means(risks, ["method", "members", "coverage"]),
        "reliability": quality.reliability(outputs),
        "differences": comparison.table(),
    }


def _risk(probs: Tensor, labels: Tensor) -> np.ndarray:
    """The error among the most confident answers, for each share of the examples in `COVERAGES`."""
    confidence, guess = probs.max(1)
    mistakes = (guess != labels)[confidence.argsort(descending=True, stable=True)].cumsum(0).numpy()
    answered = np.ceil(COVERAGES * len(labels)).astype(int).clip(1, len(labels))
    return 100 * mistakes[answered - 1] / answered


def _mean_accuracy(labels: Tensor, inside: Classified, outside: Classified) -> dict[str, Shares]:
    """The curve's mean height, plus each example's first-order effect on it."""
    right = (inside.probs.argmax(1) == labels).double()
    stays, slips = ((pooled.probs.amax(1) > SUMMED_UP[:, None]).double() for pooled in (inside, outside))
    total = (stays.sum(1) + slips.sum(1)).clamp(min=1)[:, None]
    accuracy = (stays * right).sum(1, keepdim=True) / total
    effects = [(own / total).mean(0) * own.shape[1] for own in (stays * (right - accuracy), -slips * accuracy)]
    return {"mean_accuracy_pct": [100 * (accuracy.mean() + effect - effect.mean()) for effect in effects]}
