"""The metrics' arguments as checked tensors."""

from typing import Any

import torch
from torch import Tensor

from ..data.inputs import as_targets, as_tensor
from ..support import checks


def level(value: float) -> float:
    if checks.positive("level", value) >= 1:
        raise ValueError(f"level must be between 0 and 1, not {value}")
    return float(value)


def floats(values: Any, name: str, axes: str) -> Tensor:
    tensor = as_tensor(values, name)
    if tensor.ndim != len(axes.split(",")) or not tensor.numel():
        raise ValueError(f"{name} must have the shape ({axes}) and not be empty, but it has {tuple(tensor.shape)}")
    if tensor.isnan().any():
        raise ValueError(f"{name} holds NaN at {tuple(tensor.isnan().nonzero()[0].tolist())}")
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def logits(values: Any) -> Tensor:
    tensor = floats(values, "logits", "M, N, C")
    if not tensor.amax(-1).isfinite().all():
        raise ValueError("logits must have a finite maximum in every row")
    return tensor


def probs(values: Any) -> Tensor:
    p = floats(values, "probs", "N, C")
    bad = ((p < 0).any(1) | ((p.sum(1) - 1).abs() > 0.02)).nonzero()
    if len(bad):
        raise ValueError(f"row {int(bad[0])} of probs is not probabilities that sum to 1. For logits, use pool first")
    return p


def labelled(values: Any, labels: Any) -> tuple[Tensor, Tensor]:
    p = probs(values).cpu().double()
    return p, as_targets(labels, len(p), p.shape[1], "labels")


def gaussian(mean: Any, variance: Any, targets: Any) -> tuple[Tensor, Tensor, Tensor]:
    m = floats(mean, "mean", "N").cpu().double()
    v = as_targets(variance, len(m), None, "variance")
    if (v <= 0).any():
        raise ValueError(f"variance must be above 0, but is not in row {int((v <= 0).nonzero()[0])}")
    return m, v, as_targets(targets, len(m), None, "targets")
