"""Keeps the names of columns and classes with the data, together with how its files were read."""

import logging
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset

from .cells import Cells, identity, text_of
from .encoding import Encoding

_TAG = "subens_meaning"
log = logging.getLogger("subens")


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

    def attach(self, tensor: Tensor) -> Tensor:
        """Store this on `tensor` as plain values, which `torch.load` accepts. Slices of the tensor do not keep it."""
        vars(tensor)[_TAG] = self.to_json()
        return tensor


def of(data: Any, y: Any = None) -> Schema:
    """Collect the names that come with inputs, a data set or an ensemble, and with the targets `y`."""
    if y is not None:
        return of(data) | _of_targets(y)
    if isinstance(data, Tensor):
        return Schema.from_json(vars(data).get(_TAG, {}))
    if isinstance(data, pd.DataFrame):
        is_named = all(isinstance(name, str) for name in data.columns)
        return Schema(columns=list(data.columns) if is_named else None)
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
    places = {identity(name): place for place, name in enumerate(classes)}
    places |= {name: place for place, name in enumerate(classes)}
    cells = Cells(pd.Series(np.asarray(y, dtype=object).reshape(-1)))
    found = [places.get(text, places.get(identity(text), -1)) for text in cells.texts]
    return np.array(found, dtype=np.int64)[cells.codes]


def _of_targets(y: Any) -> Schema:
    if isinstance(y, Tensor):
        return Schema(classes=of(y).classes)
    if not is_text(y):
        return Schema()
    return Schema(classes=sorted({text_of(label) for label in np.asarray(y).flat} - {""}))


def _of_several(parts: list[Schema]) -> Schema:
    for key in ("columns", "classes"):
        named = [getattr(part, key) for part in parts if getattr(part, key)]
        if other := next((names for names in named if names != named[0]), None):
            log.warning(
                "The joined data sets have different %s, %s and %s. They are matched by position.",
                key,
                named[0][:10],
                other[:10],
            )
            return Schema()
    return parts[0]
