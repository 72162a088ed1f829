"""Pools the outputs of the members into one prediction.

All pooling in the library goes through `classify` and `mix`. They are plain tensor code without checks, so that
`predict` can be exported. The functions from `pool` on check their arguments first.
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
    """The pooled prediction of a classifier.

    Attributes:
        probs: (N, C), the mean of the members' probabilities.
        entropy: (N,), the entropy of `probs`, which is the total uncertainty.
        mutual_information: (N,), the part of the entropy that comes from the members' disagreement.
    """

    probs: Tensor
    entropy: Tensor
    mutual_information: Tensor


@dataclass(frozen=True)
class Regressed:
    """The pooled prediction of a regressor.

    Attributes:
        mean: (N,), the mean of the members' means.
        variance: (N,), the variance of the mixture of the members' Gaussians.
        epistemic_variance: (N,), the part of the variance that comes from the members' disagreement.
    """

    mean: Tensor
    variance: Tensor
    epistemic_variance: Tensor


def classify(logits: Tensor) -> Classified:
    """Pool the members' `logits` (M, N, C) into probabilities and their uncertainty."""
    member_probs = logits.softmax(-1)
    probs = member_probs.mean(0)
    aleatoric = entropy_of(member_probs).mean(0)
    total = entropy_of(probs)
    return Classified(probs, total, (total - aleatoric).clamp(min=0))


def entropy_of(probs: Tensor) -> Tensor:
    """Return the entropy of `probs` (..., C) over their last dimension."""
    return -(probs * probs.clamp(min=torch.finfo(probs.dtype).tiny).log()).sum(-1)


def mix(means: Tensor, variances: Tensor) -> Regressed:
    """Pool the members' Gaussians, given by `means` (M, N) and `variances` (M, N), into an equal mixture."""
    mean = means.mean(0)
    epistemic = (means - mean).square().mean(0)
    return Regressed(mean, variances.mean(0) + epistemic, epistemic)


def mean_and_variance(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean (...) and the variance (...) that a regression network's `outputs` (..., 2) stand for.

    The first output is the mean. The second is the raw variance, which a softplus makes positive.
    """
    return outputs[..., 0], F.softplus(outputs[..., 1]) + MIN_VARIANCE


def pool(logits: Any) -> Tensor:
    """Return the ensemble's probabilities (N, C), from its members' `logits` (M, N, C).

    Each member's softmax is taken first, and the probabilities are then averaged.
    """
    return classify(arrays.logits(logits)).probs


def entropy(probs: Any) -> Tensor:
    """Return the entropy (N,) of `probs` (N, C). It measures the total uncertainty, from 0 to log C."""
    return entropy_of(arrays.probs(probs)) + 0.0  # Adding zero turns -0 into 0.


def aleatoric_entropy(logits: Any) -> Tensor:
    """Return the mean of the members' own entropies (N,), from their `logits` (M, N, C).

    This is the aleatoric part of the total entropy: the uncertainty on which the members agree.
    """
    return entropy_of(arrays.logits(logits).softmax(-1)).mean(0)


def mutual_information(logits: Any) -> Tensor:
    """Return the total entropy minus the aleatoric entropy (N,), from the members' `logits` (M, N, C).

    This is the epistemic part of the total entropy: the uncertainty that comes from the members' disagreement.
    """
    return classify(arrays.logits(logits)).mutual_information


def pool_gaussians(means: Any, variances: Any) -> tuple[Tensor, Tensor]:
    """Return the mean (N,) and variance (N,) of the members' mixture, from their `means` and `variances` (M, N).

    The variance is the mean of the members' variances plus the variance of their means.
    """
    means = arrays.floats(means, "means", "M, N")
    variances = arrays.floats(variances, "variances", "M, N")
    if means.shape != variances.shape or (variances < 0).any():
        raise ValueError(f"variances must be 0 or more, in the shape of the means, {tuple(means.shape)}")
    mixture = mix(means, variances)
    return mixture.mean, mixture.variance
