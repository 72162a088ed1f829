"""The data sets as they come: (x_train, y_train, x_test, y_test), with images as (N, C, H, W)."""

import pickle
import socket
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.inputs import as_targets, as_tensor, check_finite, white_level
from . import folders, references
from .catalogue import KNOWN

MAX_CLASSES = 100_000
_NAMES = ("x_train", "y_train", "x_test", "y_test")
Arrays = tuple[Tensor, Tensor, Tensor, Tensor]


def load(name: str, file: str | None = None, folder: Path = Path()) -> Arrays:
    """A known data set, or `file` in its place; an `.npz`; or what a function in a file in `folder` gives."""
    if references.is_one(name):
        return _checked(references.load(name, folder)(), name)
    if path := file or (name not in KNOWN and name):
        if not Path(path).is_file():
            raise FileNotFoundError(f"there is no data file {path}")
        return _npz(Path(path), Path(path).stat().st_ctime_ns)
    return digits() if name == "digits" else _official(name, folders.data())


def is_here(name: str, file: str | None = None) -> bool:
    """Whether `load` would need no download."""
    if references.is_one(name):
        return True
    if file is not None or name not in KNOWN:
        return Path(file or name).is_file()
    return all((folders.data() / KNOWN[name].folder / part).is_file() for part in KNOWN[name].files)


def short_name(name: str) -> str:
    """What tables and stored members call a data set."""
    return name if name in KNOWN or references.is_one(name) else Path(name).stem


def digits() -> Arrays:
    """scikit-learn's bundled digits. The last 500 are the test set."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    x = torch.from_numpy(bunch.images * 255 / 16).round().to(torch.uint8)[:, None]
    y = torch.from_numpy(bunch.target).long()
    return x[:-500], y[:-500], x[-500:], y[-500:]


def sinusoid(x: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """The toy problem at `x`: a sine with noise that grows from left to right."""
    noise = torch.from_numpy(np.random.default_rng(seed).standard_normal(len(x)))
    return x[:, None].float(), (x.sin() + 0.15 * x.sigmoid() * noise).float()


@lru_cache(maxsize=4)
def _official(name: str, root: Path) -> Arrays:
    import torchvision

    known = KNOWN[name]
    kind: Callable[..., Any] = getattr(torchvision.datasets, known.torchvision)
    folder = root / known.folder
    missing = not is_here(name)
    needs = (
        f"Put {', '.join(known.files)} in {folder}, or point SUBENS_DATA at a folder that has them, "
        f"or pass --set {name}_file=FILE.npz"
    )
    arrays: list[Tensor] = []
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)  # torchvision would wait for ever on a silent network
    try:
        for split in ("train", "test"):
            which = {"split": split} if name == "svhn" else {"train": split == "train"}
            part = kind(root, download=missing, **which)
            labels = part.labels if name == "svhn" else part.targets
            arrays += [_images(np.asarray(part.data), name), torch.as_tensor(labels).long()]
    except (
        OSError,
        RuntimeError,
        EOFError,
        ValueError,
        AssertionError,
        TypeError,
        struct.error,
        pickle.PickleError,
    ) as error:
        if missing:
            cause = str(error).strip().splitlines()[-1:]
            raise FileNotFoundError(f"{known.title} could not be downloaded ({''.join(cause)}). {needs}") from error
        raise ValueError(
            f"a file of {known.title} is cut short or damaged ({error}). Delete it to have it downloaded again. {needs}"
        ) from error
    finally:
        socket.setdefaulttimeout(patience)
    return arrays[0], arrays[1], arrays[2], arrays[3]


@lru_cache(maxsize=4)
def _npz(path: Path, modified: int) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            found = {name: archive[name] for name in _NAMES if name in archive}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(
            f"{path} is cut short or is not an .npz of numbers ({error}). Copy or save it again"
        ) from error
    if len(found) < len(_NAMES):
        raise ValueError(
            f"{path} must hold {', '.join(_NAMES)}, but lacks {', '.join(sorted(set(_NAMES) - set(found)))}"
        )
    return _checked(list(found.values()), str(path))


def _checked(found: Any, source: str) -> Arrays:
    if not isinstance(found, tuple | list) or len(found) != len(_NAMES):
        raise TypeError(f"{source} must return four arrays: {', '.join(_NAMES)}")
    x_train, x_test = _images(found[0], f"x_train of {source}"), _images(found[2], f"x_test of {source}")
    y_train = as_targets(found[1], len(x_train), MAX_CLASSES, f"y_train of {source}")
    y_test = as_targets(found[3], len(x_test), MAX_CLASSES, f"y_test of {source}")
    if x_train.shape[1:] != x_test.shape[1:]:
        raise ValueError(f"x_train and x_test of {source} have examples of different shapes")
    return x_train, y_train, x_test, y_test


def _images(values: Any, name: str) -> Tensor:
    """Rows of numbers as floats. Images as (N, C, H, W): bytes if they run to 255, floats if to 1."""
    x = as_tensor(values, name)
    if not 2 <= x.ndim <= 4 or not x.numel():
        raise ValueError(f"{name} must hold rows or images, but its shape is {tuple(x.shape)}")
    check_finite(x, name)
    if x.ndim == 2:
        return x.float()
    if x.ndim == 3:
        x = x[:, None]
    elif x.shape[3] <= 4:
        x = x.permute(0, 3, 1, 2)
    if x.dtype != torch.uint8:
        x = x.float()
        x = x.clamp(0, 1) if white_level(x, name) == 1 else x.clamp(0, 255).round().to(torch.uint8)
    return x.contiguous()
