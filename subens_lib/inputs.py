"""Turn a user's arrays into tensors, and refuse what cannot be learnt from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .runtime import as_input


def as_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a tensor or an array of numbers, not {type(values).__name__} of {array.dtype}")
    kind = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(array, kind, ["C", "W"]))


def as_example(example: Any, net: nn.Module) -> Tensor:
    """At most two rows of `example`, in the type and on the device of `net`, which is seen to accept them."""
    x = as_tensor(example, "example")
    if x.ndim < 2 or not len(x):
        raise ValueError(f"example must be a batch, (examples, ...), but its shape is {tuple(x.shape)}")
    weight = next(net.parameters(), torch.empty(0))
    x = as_input(x[:2].clone()).to(weight.device)
    return x.to(weight.dtype) if x.is_floating_point() else x


def like_example(x: Any, example: Tensor, name: str = "x") -> Tensor:
    """`x` as a batch of what the network takes. Images held as bytes stay so until they are used."""
    x = as_tensor(x, name)
    if x.ndim != example.ndim or x.shape[1:] != example.shape[1:]:
        wanted = ", ".join(["N", *map(str, example.shape[1:])])
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but the example has ({wanted})")
    return x if x.dtype == torch.uint8 and x.ndim == 4 and example.dtype == torch.float32 else _cast(x, example)


def _cast(x: Tensor, example: Tensor) -> Tensor:
    if x.is_floating_point() and not example.is_floating_point():
        raise TypeError(f"the network takes {example.dtype}, not {x.dtype}")
    return as_input(x).to(example.dtype)


def check_finite(values: Tensor, name: str, first_row: int = 0) -> None:
    if values.is_floating_point():
        for start in range(0, len(values), 4096):
            block = values[start : start + 4096]
            bad = (~block.isfinite()).reshape(len(block), -1).any(1).nonzero()
            if len(bad):
                raise ValueError(f"{name} holds NaN or infinity in row {first_row + start + int(bad[0])}")


def as_targets(y: Any, rows: int, classes: int | None, name: str = "y", first_row: int = 0) -> Tensor:
    """One label per row as int64, or with `classes` None, one regression target as float64."""
    y = as_tensor(y, name).cpu()
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise ValueError(f"{name} must hold one value per example, but its shape is {tuple(y.shape)}")
    if len(y) != rows:
        raise ValueError(f"there are {rows} examples, but {name} has {len(y)} values")
    y = y.double()
    check_finite(y, name, first_row)
    if classes is None:
        return y
    bad = ((y < 0) | (y >= classes) | (y != y.round())).nonzero()
    if len(bad):
        row = int(bad[0])
        raise ValueError(
            f"{name} has the label {float(y[row]):g} in row {first_row + row}, "
            f"but labels must be whole numbers from 0 to {classes - 1}"
        )
    return y.long()
