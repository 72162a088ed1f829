"""Scores of predictions and of their uncertainty.

Arguments are tensors or NumPy arrays of any float type: `logits` (M, N, C), `probs` (N, C), and `labels`, `mean`,
`variance` and `targets` (N,). Per-example results are tensors and scores are floats. Logarithms are natural.
"""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from . import checks
from .inputs import as_targets, as_tensor, check_finite

__all__ = [
    "aleatoric_entropy",
    "apply_temperature",
    "aupr",
    "auroc",
    "brier",
    "conformal_threshold",
    "coverage",
    "ece",
    "entropy",
    "error_pct",
    "fit_temperature",
    "fpr_at_95_tpr",
    "gaussian_nll",
    "mutual_information",
    "nll",
    "nll_one_vs_rest",
    "pool",
    "pool_gaussians",
    "reliability",
]

MIN_VARIANCE = 1e-8


def pool(logits: Any) -> Tensor:
    """The mean of the members' probabilities (never of their logits): (M, N, C) to (N, C)."""
    return _member_probs(logits).mean(0)


def entropy(probs: Any) -> Tensor:
    """The total uncertainty of each prediction."""
    return torch.special.entr(_probs(probs)).sum(-1)


def aleatoric_entropy(logits: Any) -> Tensor:
    """The mean entropy of the members: the doubt on which they agree."""
    return torch.special.entr(_member_probs(logits)).sum(-1).mean(0)


def mutual_information(logits: Any) -> Tensor:
    """The epistemic part of the entropy: how much the members disagree."""
    return (torch.special.entr(pool(logits)).sum(-1) - aleatoric_entropy(logits)).clamp(min=0)


def per_example(probs: Any, labels: Any) -> dict[str, Tensor]:
    """The scores that are means over examples, before the mean is taken."""
    p, y = _labelled(probs, labels)
    truth = F.one_hot(y, p.shape[1]).bool()
    clipped = p.clamp(1e-7, 1 - 1e-7)
    return {
        "error_pct": 100.0 * (p.argmax(1) != y).double(),
        "nll": -p[truth].clamp(min=torch.finfo(torch.float32).tiny).log(),
        "nll_one_vs_rest": -torch.where(truth, clipped, 1 - clipped).log().sum(1),
        "brier": (p - truth.double()).square().sum(1),
    }


def error_pct(probs: Any, labels: Any) -> float:
    return float(per_example(probs, labels)["error_pct"].mean())


def nll(probs: Any, labels: Any) -> float:
    """The mean of -log p(label). A probability of zero counts as the smallest float32, so the result is finite."""
    return float(per_example(probs, labels)["nll"].mean())


def nll_one_vs_rest(probs: Any, labels: Any) -> float:
    """The paper's NLL: binary cross-entropy summed over the classes, with p clipped to [1e-7, 1 - 1e-7]."""
    return float(per_example(probs, labels)["nll_one_vs_rest"].mean())


def brier(probs: Any, labels: Any) -> float:
    """The squared distance from the one-hot label, summed over the classes."""
    return float(per_example(probs, labels)["brier"].mean())


def reliability(probs: Any, labels: Any, bins: int = 15) -> pd.DataFrame:
    """The `count`, mean `confidence` and `accuracy` in each occupied `bin`. Bins are equal and closed on the right."""
    p, y = _labelled(probs, labels)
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
    return (_probs(probs).log() / checks.positive("temperature", temperature)).softmax(-1)


def fit_temperature(probs: Any, labels: Any) -> float:
    """The temperature from 0.01 to 100 with the least NLL, to be applied after pooling. Never worse than 1."""
    from scipy.optimize import minimize_scalar

    p, y = _labelled(probs, labels)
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
    p, y = _labelled(probs, labels)
    misses = math.floor((len(p) + 1) * (1 - _level(level)) + 1e-9)
    return float(p.gather(1, y[:, None])[:, 0].kthvalue(min(misses, len(p))).values) if misses else 0.0


def auroc(id_scores: Any, ood_scores: Any) -> float:
    """The chance that an OOD example scores above an ID one. Ties count half."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_detection(id_scores, ood_scores)))


def aupr(id_scores: Any, ood_scores: Any) -> float:
    """The average precision, with OOD as the positive class."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(*_detection(id_scores, ood_scores)))


def fpr_at_95_tpr(id_scores: Any, ood_scores: Any) -> float:
    """The share of ID examples flagged by the highest threshold that flags 95% of the OOD ones (the positives)."""
    from sklearn.metrics import roc_curve

    fpr, tpr, _ = roc_curve(*_detection(id_scores, ood_scores), drop_intermediate=False)
    return float(fpr[tpr >= 0.95][0])


def mean_and_variance(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """What a regression network's two outputs stand for."""
    return outputs[..., 0], F.softplus(outputs[..., 1]) + MIN_VARIANCE


def pool_gaussians(means: Any, variances: Any) -> tuple[Tensor, Tensor]:
    """The mean and variance of the members' mixture: (M, N) each to (N,) each."""
    means, variances = _floats(means, "means", "M, N"), _floats(variances, "variances", "M, N")
    if means.shape != variances.shape or (variances < 0).any():
        raise ValueError(f"variances must be 0 or more, in the shape of the means, {tuple(means.shape)}")
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)


def gaussian_nlls(mean: Any, variance: Any, targets: Any) -> Tensor:
    m, v, y = _gaussian(mean, variance, targets)
    return 0.5 * ((2 * math.pi * v).log() + (y - m) ** 2 / v)


def gaussian_nll(mean: Any, variance: Any, targets: Any) -> float:
    """The full NLL. The paper's leaves out its constant, 0.5 log(2 pi)."""
    return float(gaussian_nlls(mean, variance, targets).mean())


def coverage(mean: Any, variance: Any, targets: Any, level: float = 0.95) -> float:
    """The share of targets inside the central interval that should hold `level` of them."""
    deviations = torch.special.ndtri(torch.tensor(0.5 + _level(level) / 2))
    m, v, y = _gaussian(mean, variance, targets)
    return float(((y - m).abs() <= deviations * v.sqrt()).double().mean())


def _level(level: float) -> float:
    if checks.positive("level", level) >= 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    return float(level)


def _floats(values: Any, name: str, axes: str) -> Tensor:
    tensor = as_tensor(values, name)
    if tensor.ndim != len(axes.split(",")) or not tensor.numel():
        raise ValueError(f"{name} must have the shape ({axes}) and not be empty, but it has {tuple(tensor.shape)}")
    if tensor.isnan().any():
        raise ValueError(f"{name} holds NaN at {tuple(tensor.isnan().nonzero()[0].tolist())}")
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def _member_probs(logits: Any) -> Tensor:
    probs = _floats(logits, "logits", "M, N, C").softmax(-1)
    if probs.isnan().any():
        raise ValueError("logits must have a finite maximum in every row")
    return probs


def _probs(probs: Any) -> Tensor:
    p = _floats(probs, "probs", "N, C")
    bad = ((p < 0).any(1) | ((p.sum(1) - 1).abs() > 0.02)).nonzero()
    if len(bad):
        raise ValueError(f"row {int(bad[0])} of probs is not probabilities that sum to 1. For logits, use pool first")
    return p


def _labelled(probs: Any, labels: Any) -> tuple[Tensor, Tensor]:
    p = _probs(probs).cpu().double()
    return p, as_targets(labels, len(p), p.shape[1], "labels")


def _gaussian(mean: Any, variance: Any, targets: Any) -> tuple[Tensor, Tensor, Tensor]:
    m = _floats(mean, "mean", "N").cpu().double()
    v = as_targets(variance, len(m), None, "variance")
    if (v <= 0).any():
        raise ValueError(f"variance must be above 0, but is not in row {int((v <= 0).nonzero()[0])}")
    return m, v, as_targets(targets, len(m), None, "targets")


def _detection(id_scores: Any, ood_scores: Any) -> tuple[Any, Any]:
    inside, outside = _floats(id_scores, "id_scores", "N").cpu(), _floats(ood_scores, "ood_scores", "N").cpu()
    check_finite(inside, "id_scores")
    check_finite(outside, "ood_scores")
    scores = torch.cat([inside.double(), outside.double()])
    return (torch.arange(len(scores)) >= len(inside)).numpy(), scores.numpy()
