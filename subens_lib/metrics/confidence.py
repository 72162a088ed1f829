"""Measures and corrects the calibration of a classifier.

The confidence of a prediction is its largest probability. A classifier is calibrated if its predictions with a
confidence of 80% are right 80% of the time, and likewise at every other confidence.
"""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import Tensor
from torch.nn import functional as F

from ..support import checks
from . import arrays

THRESHOLDS = tuple(percent / 100 for percent in (*range(0, 100, 5), 97, 98, 99))


def reliability(probs: Any, labels: Any, bins: int = 15) -> pd.DataFrame:
    """Return the table behind a reliability diagram, from `probs` (N, C) and `labels` (N,).

    The examples are sorted by their confidence into `bins` bins of equal width. Each bin includes its upper edge.

    Returns:
        A row for each bin that is not empty. The columns are its number `bin` (from 0), the `count` of its examples,
        their mean `confidence` and their `accuracy`.
    """
    probs, labels = arrays.probs_and_labels(probs, labels)
    bins = checks.whole("bins", bins, 1, 1_000_000)
    confidence, predicted = probs.max(1)
    # The margin keeps a float32 0.8 in the bin that ends at 0.8.
    index = ((confidence - 1e-7) * bins).ceil().long().clamp(1, bins) - 1
    count = index.bincount()
    used = count > 0
    columns = {
        "bin": used.nonzero()[:, 0],
        "count": count[used],
        "confidence": index.bincount(confidence)[used] / count[used],
        "accuracy": index.bincount((predicted == labels).double())[used] / count[used],
    }
    return pd.DataFrame({name: column.numpy() for name, column in columns.items()})


def ece(probs: Any, labels: Any, bins: int = 15) -> float:
    """Return the expected calibration error (ECE) of `probs` (N, C), given `labels` (N,). It runs from 0 to 1.

    It is the gap between confidence and accuracy, averaged over `bins` equal bins with their counts as weights.
    """
    _, count, confidence, accuracy = reliability(probs, labels, bins).to_numpy().T
    return float(abs(confidence - accuracy) @ count / count.sum())


def apply_temperature(probs: Any, temperature: float) -> Tensor:
    """Return softmax(log(probs) / temperature), for `probs` (N, C). A temperature above 1 lowers the confidence."""
    return (arrays.probs(probs).log() / checks.positive("temperature", temperature)).softmax(-1)


def fit_temperature(probs: Any, labels: Any) -> float:
    """Return the temperature with the lowest NLL on the pooled `probs` (N, C) and `labels` (N,) of a validation set.

    The search runs from 0.01 to 100. The result is 1 if no other temperature is better.
    """
    probs, labels = arrays.probs_and_labels(probs, labels)
    return best_temperature([(probs.log(), labels)])


def best_temperature(chunks: Sequence[tuple[Tensor, Tensor]], smoothing: float = 0.0) -> float:
    """Do the same for chunks of (log-probabilities, labels). `smoothing` is the share of labels taken to be random."""
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        total = 0.0
        for log_probs, labels in chunks:
            # No temperature changes a probability of zero, so those examples are left out.
            usable = log_probs.gather(1, labels[:, None])[:, 0] > -math.inf
            scaled = log_probs[usable].double().clamp(min=-1e30) / math.exp(log_temperature)
            total += float(F.cross_entropy(scaled, labels[usable], reduction="sum", label_smoothing=smoothing))
        return total

    best = minimize_scalar(loss, bounds=(math.log(0.01), math.log(100)), method="bounded")
    return math.exp(best.x) if best.fun < loss(0.0) else 1.0


def accuracy_against_confidence(
    probs: Any, labels: Any, ood_probs: Any = None, thresholds: Any = THRESHOLDS
) -> pd.DataFrame:
    """Measure the accuracy of a classifier that answers only when its confidence is above a threshold.

    Args:
        probs: (N, C), the probabilities of in-distribution (ID) examples.
        labels: (N,), their classes.
        ood_probs: (K, C), the probabilities of out-of-distribution (OOD) examples. Every answer on these is wrong.
        thresholds: The confidences to try.

    Returns:
        A row for each `threshold`. `kept_id` and `kept_ood` count the examples above it. `accuracy` is the share of
        those that are answered correctly, or NaN if there are none.
    """
    probs, labels = arrays.probs_and_labels(probs, labels)
    thresholds = arrays.floats(thresholds, "thresholds", "T").cpu()
    ood_probs = probs[:0] if ood_probs is None else arrays.probs(ood_probs).cpu().double()
    confidence, predicted = probs.max(1)
    is_kept = confidence > thresholds[:, None]
    kept_id = is_kept.sum(1)
    kept_ood = (ood_probs.amax(1) > thresholds[:, None]).sum(1)
    accuracy = (is_kept & (predicted == labels)).sum(1).double() / (kept_id + kept_ood)
    columns = {"threshold": thresholds, "kept_id": kept_id, "kept_ood": kept_ood, "accuracy": accuracy}
    return pd.DataFrame({name: column.numpy() for name, column in columns.items()})
