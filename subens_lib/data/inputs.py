"""Turn a user's arrays into tensors, and refuse what cannot be learnt from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..support.runtime import as_input, evaluating


def as_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a tensor or an array of numbers, not {type(values).__name__} of {array.dtype}")
    kind = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(array, kind, ["C", "W"]))


def as_example(example: Any, net: nn.Module) -> Tensor:
    """At most two rows of `example`, in the type and on the device of `net`."""
    if not isinstance(net, nn.Module):
        raise TypeError(f"the network must be a torch.nn.Module, not {type(net).__name__}")
    if example is None:
        raise TypeError("example is needed: pass a batch of inputs, such as x[:2]")
    x = as_tensor(example, "example")
    if x.ndim < 2 or not len(x):
        raise ValueError(f"example must be a batch, (examples, ...), but its shape is {tuple(x.shape)}")
    weight = next(net.parameters(), torch.empty(0))
    x = as_input(x[:2].clone()).to(weight.device)
    return x.to(weight.dtype) if x.is_floating_point() else x


def count_outputs(net: nn.Module, example: Tensor) -> int:
    """Run `net` once, to see that it takes `example` to (N, outputs)."""
    try:
        with evaluating(net):
            output = net(example.clone())
    except (RuntimeError, AssertionError, IndexError, ValueError) as error:
        raise ValueError(
            f"the network cannot take an example of shape {tuple(example.shape)} and type {example.dtype}: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(example):
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ValueError(f"the network must give one tensor of shape (N, outputs) for a batch of N, not {found}")
    return output.shape[1]


def like_example(x: Any, example: Tensor) -> Tensor:
    """`x` in the type that the network takes. Images held as bytes stay so until they are used."""
    x = as_tensor(x, "x")
    if x.ndim != example.ndim:
        raise wrong_shape(x, example)
    return x if x.dtype == torch.uint8 and x.ndim == 4 and example.dtype == torch.float32 else _cast(x, example)


def wrong_shape(x: Tensor, example: Tensor) -> ValueError:
    wanted = ", ".join(["N", *map(str, example.shape[1:])])
    return ValueError(f"x has shape {tuple(x.shape)}, but the example has ({wanted})")


def _cast(x: Tensor, example: Tensor) -> Tensor:
    if x.is_floating_point() and not example.is_floating_point():
        raise TypeError(f"the network takes {example.dtype}, not {x.dtype}")
    return as_input(x).to(example.dtype)


def check_finite(values: Tensor, name: str, first_row: int = 0) -> None:
    if values.is_floating_point() and not values.sum().isfinite():  # the sum is the quick way to see that all is well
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
