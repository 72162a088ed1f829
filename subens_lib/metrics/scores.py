"""How good a prediction is, given the truth."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import arrays


def per_example(probs: Any, labels: Any) -> dict[str, Tensor]:
    """The scores that are means over examples, before the mean is taken."""
    p, y = arrays.labelled(probs, labels)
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


def gaussian_nlls(mean: Any, variance: Any, targets: Any) -> Tensor:
    m, v, y = arrays.gaussian(mean, variance, targets)
    return 0.5 * ((2 * math.pi * v).log() + (y - m) ** 2 / v)


def gaussian_nll(mean: Any, variance: Any, targets: Any) -> float:
    """The full NLL. The paper's leaves out its constant, 0.5 log(2 pi)."""
    return float(gaussian_nlls(mean, variance, targets).mean())


def coverage(mean: Any, variance: Any, targets: Any, level: float = 0.95) -> float:
    """The share of targets inside the central interval that should hold `level` of them."""
    deviations = torch.special.ndtri(torch.tensor(0.5 + arrays.level(level) / 2))
    m, v, y = arrays.gaussian(mean, variance, targets)
    return float(((y - m).abs() <= deviations * v.sqrt()).double().mean())
