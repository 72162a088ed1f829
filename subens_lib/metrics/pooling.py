"""The members' outputs as one prediction.

`classify` and `mix` are the only pooling there is. They are plain tensor code, so that `predict` can be exported. The
public functions below them check their arguments first.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import arrays

MIN_VARIANCE = 1e-8


@dataclass(frozen=True)
class Classified:
    probs: Tensor
    """(N, C): the mean of the members' probabilities."""
    entropy: Tensor
    """(N,): the total uncertainty."""
    mutual_information: Tensor
    """(N,): the part of it that comes from the members' disagreement."""


@dataclass(frozen=True)
class Regressed:
    mean: Tensor
    variance: Tensor
    """(N,): the variance of the members' mixture."""
    epistemic_variance: Tensor
    """(N,): the part of it that comes from the members' disagreement."""


def classify(logits: Tensor) -> Classified:
    each = logits.softmax(-1)
    probs, own_entropy = each.mean(0), entropy_of(each).mean(0)
    total = entropy_of(probs)
    return Classified(probs, total, (total - own_entropy).clamp(min=0))


def entropy_of(probs: Tensor) -> Tensor:
    return -(probs * probs.clamp(min=torch.finfo(probs.dtype).tiny).log()).sum(-1)


def mix(means: Tensor, variances: Tensor) -> Regressed:
    mean = means.mean(0)
    spread = (means - mean).square().mean(0)
    return Regressed(mean, variances.mean(0) + spread, spread)


def mean_and_variance(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """What a regression network's two outputs stand for."""
    return outputs[..., 0], F.softplus(outputs[..., 1]) + MIN_VARIANCE


def pool(logits: Any) -> Tensor:
    """The mean of the members' probabilities (never of their logits): (M, N, C) to (N, C)."""
    return classify(arrays.logits(logits)).probs


def entropy(probs: Any) -> Tensor:
    """The total uncertainty of each prediction."""
    return entropy_of(arrays.probs(probs)) + 0.0  # which turns -0 into 0


def aleatoric_entropy(logits: Any) -> Tensor:
    """The mean entropy of the members: the doubt on which they agree."""
    return entropy_of(arrays.logits(logits).softmax(-1)).mean(0)


def mutual_information(logits: Any) -> Tensor:
    """The epistemic part of the entropy: how much the members disagree."""
    return classify(arrays.logits(logits)).mutual_information


def pool_gaussians(means: Any, variances: Any) -> tuple[Tensor, Tensor]:
    """The mean and variance of the members' mixture: (M, N) each to (N,) each."""
    means, variances = arrays.floats(means, "means", "M, N"), arrays.floats(variances, "variances", "M, N")
    if means.shape != variances.shape or (variances < 0).any():
        raise ValueError(f"variances must be 0 or more, in the shape of the means, {tuple(means.shape)}")
    mixture = mix(means, variances)
    return mixture.mean, mixture.variance
