"""What `predict` returns: the members' outputs, pooled. Plain tensor code, so that it can be exported."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .metrics import MIN_VARIANCE, mean_and_variance


@dataclass(frozen=True)
class Classified:
    probs: Tensor
    """(N, C): the mean of the members' probabilities."""
    entropy: Tensor
    """(N,): the total uncertainty."""
    mutual_information: Tensor
    """(N,): the part of it that comes from the members' disagreement."""


@dataclass(frozen=True)
class Cascaded(Classified):
    exited: Tensor
    """(N,): whether the input stopped after member 1."""


@dataclass(frozen=True)
class Regressed:
    mean: Tensor
    variance: Tensor
    """(N,): the variance of the members' mixture."""
    epistemic_variance: Tensor
    """(N,): the part of it that comes from the members' disagreement."""


def classify(logits: Tensor) -> Classified:
    each = logits.softmax(-1)
    probs = each.mean(0)
    entropy = _entropy(probs)
    return Classified(probs, entropy, (entropy - _entropy(each).mean(0)).clamp(min=0))


def regress(outputs: Tensor, units: Tensor) -> Regressed:
    means, variances = _in_units(outputs, units)
    mean = means.mean(0)
    spread = (means - mean).square().mean(0)
    return Regressed(mean, variances.mean(0) + spread, spread)


def outputs_in_units(outputs: Tensor, units: Tensor) -> Tensor:
    """The mean and raw variance that a network trained on the unscaled targets would give."""
    means, variances = _in_units(outputs, units)
    variances = (variances - MIN_VARIANCE).clamp(min=torch.finfo(variances.dtype).tiny)
    raw = variances + (-torch.expm1(-variances)).log()  # the inverse of softplus
    return torch.stack([means, torch.where(units[:, 1:] == 1, outputs[..., 1], raw)], dim=-1)


def _in_units(outputs: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    """`units` (M, 2) holds the centre and scale of the targets that each member learnt."""
    means, variances = mean_and_variance(outputs)
    return units[:, :1] + units[:, 1:] * means, units[:, 1:].square() * variances


def _entropy(probs: Tensor) -> Tensor:
    return -(probs * probs.clamp(min=torch.finfo(probs.dtype).tiny).log()).sum(-1)
