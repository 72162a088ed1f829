"""What `predict` adds to pooling: the mark of an early exit, and the targets' own units."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..metrics.pooling import MIN_VARIANCE, Classified, Regressed, mean_and_variance, mix


@dataclass(frozen=True)
class Cascaded(Classified):
    exited: Tensor
    """(N,): whether the input stopped after member 1."""


def regress(outputs: Tensor, units: Tensor) -> Regressed:
    return mix(*_in_units(outputs, units))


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
