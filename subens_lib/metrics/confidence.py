"""Whether a confidence can be believed, how to repair it, and what answering only when confident gains."""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ..support import checks
from . import arrays
from .scores import nll

THRESHOLDS = tuple(percent / 100 for percent in (*range(0, 100, 5), 97, 98, 99))


def reliability(probs: Any, labels: Any, bins: int = 15) -> pd.DataFrame:
    """The `count`, mean `confidence` and `accuracy` in each occupied `bin`. Bins are equal and closed on the right."""
    p, y = arrays.labelled(probs, labels)
    bins = checks.whole("bins", bins, 1, 1_000_000)
    confidence, guess = p.max(1)
    # The margin keeps a float32 0.8 in the bin that ends at 0.8.
    index = ((confidence - 1e-7) * bins).ceil().long().clamp(1, bins) - 1
    count = index.bincount()
    used = count > 0
    columns = {
        "bin": used.nonzero()[:, 0],
        "count": count[used],
        "confidence": index.bincount(confidence)[used] / count[used],
        "accuracy": index.bincount((guess == y).double())[used] / count[used],
    }
    return pd.DataFrame({name: column.numpy() for name, column in columns.items()})


def ece(probs: Any, labels: Any, bins: int = 15) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over equal bins."""
    _, count, confidence, accuracy = reliability(probs, labels, bins).to_numpy().T
    return float(abs(confidence - accuracy) @ count / count.sum())


def apply_temperature(probs: Any, temperature: float) -> Tensor:
    return (arrays.probs(probs).log() / checks.positive("temperature", temperature)).softmax(-1)


def fit_temperature(probs: Any, labels: Any) -> float:
    """The temperature from 0.01 to 100 with the least NLL, to be applied after pooling. Never worse than 1."""
    from scipy.optimize import minimize_scalar

    p, y = arrays.labelled(probs, labels)
    logs = p.clamp(min=torch.finfo(p.dtype).tiny).log()
    possible = p.gather(1, y[:, None])[:, 0] > 0  # no temperature changes the others

    def cost(log_temperature: float) -> float:
        return float(F.cross_entropy(logs[possible] / math.exp(log_temperature), y[possible], reduction="sum"))

    best = math.exp(minimize_scalar(cost, bounds=(math.log(0.01), math.log(100)), method="bounded").x)
    return best if nll(apply_temperature(p, best), y) < nll(p, y) else 1.0


def conformal_threshold(probs: Any, labels: Any, level: float = 0.95) -> float:
    """Split conformal prediction: from validation data, the t for which the sets `probs >= t` hold the label.

    They do so with probability `level` or more, for inputs that are exchangeable with the validation data.
    """
    p, y = arrays.labelled(probs, labels)
    misses = math.floor((len(p) + 1) * (1 - arrays.level(level)) + 1e-9)
    return float(p.gather(1, y[:, None])[:, 0].kthvalue(min(misses, len(p))).values) if misses else 0.0


def accuracy_against_confidence(
    probs: Any, labels: Any, ood_probs: Any = None, thresholds: Any = THRESHOLDS
) -> pd.DataFrame:
    """For each `threshold`: the `kept_id` and `kept_ood` examples whose confidence is above it, and their `accuracy`.

    Every answer on an OOD example is wrong. Where nothing is kept, the accuracy is NaN.
    """
    p, y = arrays.labelled(probs, labels)
    limits = arrays.floats(thresholds, "thresholds", "T").cpu()[:, None]
    confidence, guess = p.max(1)
    stays = confidence > limits
    outside = p[:0] if ood_probs is None else arrays.probs(ood_probs).cpu().double()
    kept_id, kept_ood = stays.sum(1), (outside.amax(1) > limits).sum(1)
    accuracy = (stays & (guess == y)).sum(1).double() / (kept_id + kept_ood)
    columns = {"threshold": limits[:, 0], "kept_id": kept_id, "kept_ood": kept_ood, "accuracy": accuracy}
    return pd.DataFrame({name: column.numpy() for name, column in columns.items()})
