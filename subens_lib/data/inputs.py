"""Converts a user's arrays to tensors, and refuses data that cannot be trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..support.runtime import as_input, copied
from .named import LABEL_KEYS, NamedTensors, each, tensors_of


def as_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    if isinstance(values, pd.DataFrame):
        values = values.infer_objects()
        if texts := [column for column, kind in values.dtypes.items() if kind.kind not in "biuf"]:
            raise TypeError(
                f"{name} must hold numbers, but its columns {texts[:10]} do not. "
                "read_csv, SubEnsembleClassifier and SubEnsembleRegressor take text"
            )
        if values.dtypes.nunique() > 1 or np.asarray(values).dtype == object:
            values = values.to_numpy(float, na_value=np.nan)
    array = np.asarray(values)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a tensor or an array of numbers, not {type(values).__name__} of {array.dtype}")
    kind = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(array, kind, ["C", "W"]))


def as_batch(values: Any, name: str) -> Any:
    """Convert an array to a tensor, or a mapping to named tensors without its labels. `name` is used in errors."""
    if isinstance(values, NamedTensors):
        return values
    if not isinstance(values, Mapping):
        return as_tensor(values, name)
    tensors = {key: as_tensor(value, f"{name}[{key!r}]") for key, value in values.items() if key not in LABEL_KEYS}
    rows = {key: len(tensor) if tensor.ndim else None for key, tensor in tensors.items()}
    if len(set(rows.values())) != 1 or None in rows.values():
        raise ValueError(f"{name} must hold tensors with the same number of rows, not {rows}")
    return NamedTensors(tensors)


def as_example(example: Any, net: nn.Module) -> Tensor:
    """Return two rows of `example`, with the dtype and on the device of `net`."""
    if not isinstance(net, nn.Module):
        raise TypeError(f"the network must be a torch.nn.Module, not {type(net).__name__}")
    if example is None:
        raise TypeError("example is needed: pass a batch of inputs, such as x[:2]")
    x = as_batch(example, "example")
    if (isinstance(x, Tensor) and x.ndim < 2) or not len(x):
        raise ValueError(f"example must be a batch, (examples, ...), but its shape is {tuple(x.shape)}")
    weight = next(net.parameters(), torch.empty(0))
    x = as_input(x[[0, min(1, len(x) - 1)]])
    # Cast first, since MPS has no float64.
    x = each(x, lambda tensor: tensor.to(weight.dtype) if tensor.is_floating_point() else tensor).to(weight.device)
    if isinstance(x, Tensor) and not x.is_floating_point() and _takes_floats(net, x.to(weight.dtype)):
        return x.to(weight.dtype)
    return x


def holds_bytes(example: Any) -> bool:
    """Whether `example` is a batch of uint8 images, which are divided by 255 before use."""
    x = as_batch(example, "example")
    return bool(x.ndim == 4 and x.dtype == torch.uint8)


def pixel_scale(x: Any) -> str | None:
    """Describe images by their first few: "bytes" for uint8, "unit" for fractions from about 0 to 1, or "large"."""
    if np.ndim(x) != 4 or not len(x):
        return None
    x = as_tensor(x[:64], "x")
    if x.dtype == torch.uint8:
        return "bytes"
    x = x.float()
    if x.max() > 2 or x.min() < -0.5:
        return "large"
    return "unit" if x.frac().any() else None


def check_pixel_scale(x: Tensor, trained_on: str | None) -> None:
    """Refuse images on another scale than the `pixel_scale` of training. Only uint8 images are divided by 255."""
    if trained_on is None or x.ndim != 4 or not len(x):
        return
    if x.dtype == torch.uint8 and trained_on == "large":
        raise ValueError(
            "x is uint8, which is divided by 255, but the ensemble's images do not run from 0 to 1: "
            "pass floats on the same scale as in training"
        )
    if x.dtype == torch.uint8 or trained_on == "large":
        return
    # Noise can take a scaled image beyond 1, but not far beyond it, and not to whole numbers.
    brightest = float(x.max())
    if brightest > 1 and ((10 < brightest < 300 and trained_on == "bytes") or not x.float().frac().any()):
        raise ValueError(
            f"x has pixels up to {brightest:g}, but the ensemble's images run from 0 to 1: "
            "divide by 255, or pass uint8, which is divided for you"
        )


def _takes_floats(net: nn.Module, x: Tensor) -> bool:
    """Whether `net` treats its input as continuous values, and not as indices such as token ids."""
    try:
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            output = copied(net).eval()(x.clone())
            torch.autograd.grad(getattr(output, "logits", output).sum(), x)
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, AttributeError):
        return False
    return True


def like_example(x: Any, example: Tensor) -> Any:
    """Convert `x` to the dtype of `example`. Images of uint8 stay so until they are used, to save memory."""
    x = as_batch(x, "x")
    if isinstance(example, NamedTensors):
        if missing := sorted(set(example.tensors) - set(tensors_of(x))):
            raise ValueError(f"x must be a mapping like the example, but it lacks {missing}")
        return NamedTensors({key: _cast(own, example.tensors.get(key, own)) for key, own in x.tensors.items()})
    if x.ndim != example.ndim:
        raise wrong_shape(x, example)
    return x if x.dtype == torch.uint8 and x.ndim == 4 and example.dtype == torch.float32 else _cast(x, example)


def is_constant(spread: Any, centre: Any) -> Any:
    """Tell for each column whether its `spread` is only the rounding of float32 near its `centre`.

    Such a column must not be divided by its spread, or a change in its last digit would outweigh all other columns.
    The arguments and the result are tensors or NumPy arrays, with one value for each column.
    """
    return spread <= 4 * torch.finfo(torch.float32).eps * abs(centre)


def check_digits(rows: Any, name: str) -> None:
    """Refuse a column, such as 1.7e9 + 100 x, that varies only beyond the seven digits that float32 keeps."""
    spacing = max(1, len(rows) // 10_000)
    if isinstance(rows, pd.DataFrame):
        sample = rows.iloc[::spacing]
    else:
        sample = pd.DataFrame(as_tensor(rows, name)[::spacing].cpu().double().numpy())
    for column, values in sample.select_dtypes(["integer", "floating"], exclude="timedelta").items():
        low, high = float(values.min()), float(values.max())
        step = abs(high) * np.finfo(np.float32).eps
        if high - low < 100 * step and values.nunique() > 2 * values.astype(np.float32).nunique() + 1:
            raise ValueError(f"{name}: column {column!r} varies in digits that float32 lacks: subtract {low:.10g}")


def white_level(pixels: Tensor, name: str) -> int:
    """Return the value of white, 1 or 255, for pixels that are not bytes. Resampled pixels may overshoot a little."""
    low, high = float(pixels.min()), float(pixels.max())
    white = 1 if high < 1.5 else 255
    in_range = low >= -0.2 * white and high <= 1.5 * white
    if in_range and (low < 0 or high > white):
        in_range = bool((pixels - pixels.clamp(0, white)).abs().mean() < 0.005 * white)
    # Fractional values that rarely exceed 1, or that all stay far below 255, fit neither scale.
    is_unclear = white == 255 and (high < 16 or (pixels > 1.5).float().mean() < 0.001) and bool(pixels.frac().any())
    if not in_range or is_unclear:
        raise ValueError(f"the pixels of {name} must run from 0 to 1 or to 255, not {low:g} to {high:g}: rescale them")
    return white


def wrong_shape(x: Tensor, example: Tensor) -> ValueError:
    wanted = ", ".join(["N", *map(str, example.shape[1:])])
    return ValueError(f"x has shape {tuple(x.shape)}, but the example has ({wanted})")


def _cast(x: Tensor, example: Tensor) -> Tensor:
    if x.is_floating_point() and not example.is_floating_point():
        raise TypeError(f"the network takes {example.dtype}, not {x.dtype}")
    return (as_input(x) if example.is_floating_point() else x).to(example.dtype)


def check_finite(values: Tensor, name: str, first_row: int = 0) -> None:
    if isinstance(values, NamedTensors):
        for key, tensor in values.tensors.items():
            check_finite(tensor, f"{name}[{key!r}]", first_row)
    elif values.is_floating_point() and values.numel():
        # Many files mark a missing value with the largest float32, about 3.4e38.
        limit = torch.inf if values.dtype in (torch.float64, torch.float16) else 1e38
        lowest, highest = values.aminmax()
        if not (-limit < lowest and highest < limit):
            rows = values.reshape(len(values), -1)
            row = int(((rows.amin(1) > -limit) & (rows.amax(1) < limit)).int().argmin())
            found = "a number so large that it would overflow" if values[row].isfinite().all() else "NaN or infinity"
            raise ValueError(f"{name} holds {found} in row {first_row + row}")


def as_targets(y: Any, rows: int, classes: int | None, name: str = "y", first_row: int = 0) -> Tensor:
    """Return (N,) int64 labels below `classes`. If `classes` is None, return (N,) float64 regression targets."""
    y = as_tensor(y, name).cpu()
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise ValueError(
            f"{name} must hold one value per example, but its shape is {tuple(y.shape)}. "
            "Segmentation, multi-label and several regression targets are not supported"
        )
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
