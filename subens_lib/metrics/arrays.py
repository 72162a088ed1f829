"""Turns the arguments of the metrics into tensors, and checks their shapes and values."""

from typing import Any

import torch
from torch import Tensor

from ..data import schema
from ..data.inputs import as_targets, as_tensor
from ..support import checks


def level(value: float) -> float:
    """Check a coverage level, which lies strictly between 0 and 1."""
    if checks.positive("level", value) >= 1:
        raise ValueError(f"level must be between 0 and 1, not {value}")
    return float(value)


def floats(values: Any, name: str, axes: str) -> Tensor:
    """Return the argument `name` as a float32 or float64 tensor, whose dimensions are `axes`, such as "N, C"."""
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
    tensor = floats(values, "probs", "N, C")
    is_invalid = (tensor < 0).any(1) | ((tensor.sum(1) - 1).abs() > 0.02)
    if is_invalid.any():
        row = int(is_invalid.nonzero()[0])
        raise ValueError(f"row {row} of probs is not probabilities that sum to 1. For logits, use pool first")
    return tensor


def probs_and_labels(values: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Return probabilities (N, C) in float64 and their labels (N,), both on the CPU."""
    tensor = probs(values).cpu().double()
    classes, label_names = schema.of(values).classes, schema.of(labels).classes
    if classes and label_names and set(label_names) <= set(classes):
        # The labels come from a file that may number its classes in another way than the ensemble does.
        positions = torch.tensor([classes.index(name) for name in label_names])
        labels = positions[as_targets(labels, len(tensor), len(label_names), "labels")]
    return tensor, as_targets(labels, len(tensor), tensor.shape[1], "labels")


def gaussians_and_targets(mean: Any, variance: Any, targets: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three arguments as (N,) tensors on the CPU."""
    mean = floats(mean, "mean", "N").cpu().double()
    variance = as_targets(variance, len(mean), None, "variance")
    if (variance <= 0).any():
        raise ValueError(f"variance must be above 0, but is not in row {int((variance <= 0).nonzero()[0])}")
    return mean, variance, as_targets(targets, len(mean), None, "targets")
