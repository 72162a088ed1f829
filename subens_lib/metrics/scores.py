"""Scores that compare a prediction with the true labels or targets."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import arrays


def per_example(probs: Any, labels: Any) -> dict[str, Tensor]:
    """Score each example separately, from `probs` (N, C) and `labels` (N,).

    Returns:
        An (N,) tensor under each of "error_pct", "nll", "nll_one_vs_rest" and "brier". The function of the same name
        returns the mean of that tensor.
    """
    probs, labels = arrays.probs_and_labels(probs, labels)
    one_hot = F.one_hot(labels, probs.shape[1]).bool()
    clipped = probs.clamp(1e-7, 1 - 1e-7)
    return {
        "error_pct": 100.0 * (probs.argmax(1) != labels).double(),
        "nll": -probs[one_hot].clamp(min=torch.finfo(torch.float32).tiny).log(),
        "nll_one_vs_rest": -torch.where(one_hot, clipped, 1 - clipped).log().sum(1),
        "brier": (probs - one_hot.double()).square().sum(1),
    }


def error_pct(probs: Any, labels: Any) -> float:
    """Return the percentage of examples whose likeliest class in `probs` (N, C) differs from `labels` (N,)."""
    return float(per_example(probs, labels)["error_pct"].mean())


def nll(probs: Any, labels: Any) -> float:
    """Return the negative log-likelihood (NLL) of `labels` (N,) under `probs` (N, C). Lower is better.

    It is the mean of -log p(label). A probability of zero counts as the smallest float32, so the result is finite.
    """
    return float(per_example(probs, labels)["nll"].mean())


def nll_one_vs_rest(probs: Any, labels: Any) -> float:
    """Return the NLL of `labels` (N,) under `probs` (N, C), as the paper computes it.

    It is the binary cross-entropy, summed over the classes and averaged over the examples. The probabilities are
    clipped to [1e-7, 1 - 1e-7].
    """
    return float(per_example(probs, labels)["nll_one_vs_rest"].mean())


def brier(probs: Any, labels: Any) -> float:
    """Return the Brier score of `probs` (N, C), given `labels` (N,). It runs from 0 to 2, and lower is better.

    It is the squared distance from the one-hot label, summed over the classes and averaged over the examples.
    """
    return float(per_example(probs, labels)["brier"].mean())


def gaussian_nlls(mean: Any, variance: Any, targets: Any) -> Tensor:
    """Return the NLL of each target under a Gaussian of that mean and variance. The arguments and result are (N,)."""
    mean, variance, targets = arrays.gaussians_and_targets(mean, variance, targets)
    return 0.5 * ((2 * math.pi * variance).log() + (targets - mean) ** 2 / variance)


def gaussian_nll(mean: Any, variance: Any, targets: Any) -> float:
    """Return the mean NLL of `targets` (N,) under Gaussians with `mean` (N,) and `variance` (N,).

    It includes the constant 0.5 log(2 pi), which the paper leaves out.
    """
    return float(gaussian_nlls(mean, variance, targets).mean())


def coverage(mean: Any, variance: Any, targets: Any, level: float = 0.95) -> float:
    """Return the share of `targets` (N,) inside the central intervals of Gaussians with `mean` and `variance` (N,).

    Each interval holds the probability `level`. So the result is close to `level` if the Gaussians are right.
    """
    deviations = torch.special.ndtri(torch.tensor(0.5 + arrays.level(level) / 2))
    mean, variance, targets = arrays.gaussians_and_targets(mean, variance, targets)
    is_inside = (targets - mean).abs() <= deviations * variance.sqrt()
    return float(is_inside.double().mean())
