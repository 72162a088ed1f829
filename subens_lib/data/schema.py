"""Keeps the names of columns and classes with the data, together with how its files were read."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset

from .cells import Cells
from .encoding import Encoding

_TAG = "subens_meaning"


@dataclass(frozen=True)
class Schema:
    """The names and reading options of a data set or an ensemble. A field that is not known is None."""

    columns: list[str] | None = None
    encoding: Encoding | None = None
    """How a table's own columns became `columns`."""
    reading: dict[str, Any] | None = None
    """The arguments of `read_csv` or `read_images`."""
    classes: list[str] | None = None

    def __or__(self, other: Self) -> Self:
        """Merge the two. The fields that `other` knows take precedence."""
        known = {key.name: getattr(other, key.name) for key in fields(other)}
        return replace(self, **{key: value for key, value in known.items() if value is not None})

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        encoding = Encoding.from_json(saved["encoding"]) if "encoding" in saved else None
        return cls(saved.get("columns"), encoding, saved.get("reading"), saved.get("classes"))

    def attach(self, tensor: Tensor) -> None:
        """Store these names on `tensor` as plain values, which `torch.load` accepts."""
        vars(tensor)[_TAG] = self.to_json()

    def named(self, tensor: Tensor) -> Tensor:
        """Return a view of `tensor` that has these names, and hands them on to selections of its rows."""
        return _Named.of(tensor, self.to_json())


class _Named(Tensor):
    """A tensor that hands its names on to selections of its rows. Any other operation gives an ordinary tensor."""

    _KEEP_COLUMNS = ("__getitem__", "clone", "to", "cpu", "cuda", "float", "double", "split", "tensor_split", "chunk")

    @classmethod
    def of(cls, tensor: Tensor, names: dict[str, Any]) -> Tensor:
        named = tensor.as_subclass(cls)
        vars(named)[_TAG] = names
        return named

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            if func.__name__ not in cls._KEEP_COLUMNS or not args or not isinstance(args[0], cls):
                return result
            column_index = args[1][1:] if func.__name__ == "__getitem__" and isinstance(args[1], tuple) else ()
            if not all(isinstance(part, slice) and part == slice(None) for part in column_index):
                return result

            def named(part: Tensor) -> Tensor:
                has_rows = part.ndim and part.shape[1:] == args[0].shape[1:]
                return cls.of(part, vars(args[0])[_TAG]) if has_rows else part

            return tuple(map(named, result)) if isinstance(result, tuple) else named(result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle it as an ordinary tensor with the names as plain values, which `torch.load` accepts."""
        plain = self.as_subclass(Tensor)
        vars(plain).update(vars(self))
        return plain.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.as_subclass(Tensor))


def of(data: Any, y: Any = None) -> Schema:
    """Collect the names that come with inputs, a data set or an ensemble, and with the targets `y`."""
    if y is not None:
        return of(data) | _of_targets(y)
    if isinstance(data, Tensor):
        return Schema.from_json(vars(data).get(_TAG, {}))
    if isinstance(data, pd.DataFrame):
        is_unnamed = list(data.columns) == list(range(data.shape[1]))  # pandas numbers the columns of an array.
        return Schema(columns=None if is_unnamed else [str(name) for name in data.columns])
    if isinstance(data, DataLoader | Subset):
        return of(data.dataset)
    if isinstance(data, TensorDataset):
        return of(*data.tensors[:2])
    if isinstance(data, ConcatDataset):
        return _of_several([of(part) for part in data.datasets])
    if isinstance(own := getattr(data, "_schema", None), Schema):
        return own
    classes = getattr(data, "classes", None)  # as torchvision's data sets have them
    if isinstance(data, Dataset) and isinstance(classes, list) and not getattr(data, "target_transform", None):
        return Schema(classes=[str(name) for name in classes])
    return Schema()


def is_text(y: Any) -> bool:
    if isinstance(y, Tensor) or np.asarray(y).dtype.kind not in "OUT":
        return False
    return any(isinstance(label, str) for label in np.asarray(y).flat)


def labels_of(y: Any, classes: list[str]) -> np.ndarray:
    """The position of each of the names `y` in `classes`, or -1."""
    return _cells(y).positions(classes, as_numbers=True)


def _cells(y: Any) -> Cells:
    return Cells(pd.Series(np.asarray(y, dtype=object).reshape(-1)))


def _of_targets(y: Any) -> Schema:
    if isinstance(y, Tensor):
        return Schema(classes=of(y).classes)
    if not is_text(y):
        return Schema()
    is_exact = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    return Schema(classes=sorted(set(_cells(y).labels(is_exact)) - {""}))


def _of_several(parts: list[Schema]) -> Schema:
    for key in ("columns", "classes"):
        named = [getattr(part, key) for part in parts if getattr(part, key)]
        if other := next((names for names in named if names != named[0]), None):
            raise ValueError(
                f"the joined data sets have different {key}, {named[0][:10]} and {other[:10]}. "
                "Read the later ones with like= or classes="
            )
    return parts[0]
