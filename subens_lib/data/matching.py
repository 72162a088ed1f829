"""Matches a user's data to an ensemble: orders columns and classes by name, converts types, and checks the values."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from . import inputs, schema, streams
from .encoding import positions
from .named import labels_in
from .schema import Schema
from .tables import Table

log = logging.getLogger("subens")


def unpacked(x: Any, y: Any) -> tuple[Any, Any]:
    """Split a table, or a mapping with labels, into (x, y). If the returned `y` is None, `x` is a stream."""
    if isinstance(x, Table):
        if y is None and x.y is None:
            raise ValueError("this table has no target")
        return x.x, x.y if y is None else y
    if isinstance(x, Mapping) and y is None:
        y = labels_in(x)
        if y is None:
            raise TypeError("pass y too, or put the labels in the mapping under 'labels'")
    return x, y


def schema_after_fit(known: Schema, given: Schema, keeps_trunk: bool, keeps_first: bool, regression: bool) -> Schema:
    """Return the column and class names that an ensemble has after `fit`, from its own (`known`) and the data's.

    Names keep their positions if the data has the same ones, or if the weights that depend on them are kept.
    """
    same_columns = known.columns is not None and set(known.columns) == set(given.columns or ())
    if same_columns and not (keeps_trunk and known.encoding):
        new = replace(known | given, columns=known.columns)
    elif (keeps_trunk and known.columns) or (given.columns is None and given.reading is None):
        new = known
    else:
        new = given
    if regression:
        return replace(new, classes=None)
    if known.classes and (keeps_first or (given.classes and set(given.classes) <= set(known.classes))):
        return replace(new, classes=known.classes)
    return replace(new, classes=given.classes)


class DataMatcher:
    """Prepares data for one ensemble. `known` has the ensemble's names, and `given` has those of the data.

    `classes` is the number of classes, or None in regression. `can_take` tests whether the network runs on a batch.
    `pixels` is the `pixel_scale` of the ensemble's images.
    """

    def __init__(
        self,
        example: Tensor,
        classes: int | None,
        known: Schema,
        given: Schema,
        can_take: Callable[[Tensor], bool],
        pixels: str | None,
    ) -> None:
        self.example = example
        self.classes = classes
        self.known, self.given = known, given
        self.can_take = can_take
        self.pixels = pixels
        self._shapes = {example.shape[1:]}
        if known.reading and given.reading and known.reading.get("size") != given.reading.get("size"):
            raise ValueError(
                f"these images were read with {given.reading}, but those of training with {known.reading}: "
                "read them in the same way"
            )
        if known.encoding and given.encoding:
            ours = {column.name: column for column in known.encoding.columns}
            for column in given.encoding.columns:
                if column.name in ours and not column.reads_like(ours[column.name]):
                    raise ValueError(
                        f"the column {column.name!r} was turned into numbers in another way than in training: "
                        "read the file with read_csv(path, like=the training table)"
                    )

    def pair(self, x: Any, y: Any, row: int) -> tuple[Tensor, Tensor]:
        x = self.inputs(x)
        inputs.check_finite(x, "x", row)
        return x, self._targets(y, len(x), row)

    def batches(self, x: Any) -> Iterator[Tensor]:
        """Yield batches of inputs without targets, for prediction."""
        known, given = self.known.classes, self.given.classes
        if known and given and given != known[: len(given)] and set(given) & set(known):
            log.info("This data numbers its classes %s, but the ensemble %s.", given[:10], known[:10])
        if not isinstance(x, Dataset | DataLoader) and not streams.is_list_of_batches(x):
            yield self.inputs(x.x if isinstance(x, Table) else x)
            return
        for batch in streams.in_order(streams.as_loader(x, 64, shuffle=False)):
            yield self.inputs(streams.inputs_of(batch))

    def inputs(self, x: Any) -> Tensor:
        x = inputs.as_batch(self._by_name(x), "x")
        inputs.check_pixel_scale(x, self.pixels)
        x = inputs.like_example(x, self.example)
        if len(x) and x.shape[1:] not in self._shapes:  # some networks take images or sequences of any size
            if isinstance(x, Tensor) and not self.can_take(x):
                raise inputs.wrong_shape(x, self.example)
            self._shapes.add(x.shape[1:])
        return x

    def _by_name(self, x: Any) -> Any:
        known, given = self.known, self.given.columns
        if not known.columns or not given:
            return x
        if isinstance(x, pd.DataFrame) and known.encoding:
            raw_columns = set(known.encoding.needs)
            encoded_columns = set(known.columns) - raw_columns
            if raw_columns <= set(given) or encoded_columns.isdisjoint(given):
                x = known.encoding.apply(x, "x")  # this refuses a frame that lacks a raw column
                given = known.encoding.names
        if given == known.columns:
            return x
        order = positions(known.columns, given, "x")
        return x.iloc[:, order] if isinstance(x, pd.DataFrame) else x[:, order]

    def _targets(self, y: Any, rows: int, row: int) -> Tensor:
        known, given = self.known.classes, self.given.classes
        if self.classes is None:
            if given and isinstance(y, Tensor):
                # The target was read as classes, so `y` holds their positions.
                values = pd.to_numeric(np.array(given, dtype=object), errors="coerce")
                if np.isnan(values).any():
                    raise ValueError(f"regression needs numbers as targets, but these are the classes {given[:10]}")
                y = values[inputs.as_targets(y, rows, len(given), "y", row).numpy()]
            return inputs.as_targets(y, rows, None, "y", row)
        if known and (schema.is_text(y) or (isinstance(y, pd.Series) and (schema.labels_of(y, known) >= 0).all())):
            names = np.asarray(y).reshape(-1)
            y = schema.labels_of(y, known)
        elif known and given and given != known:
            labels = inputs.as_targets(y, rows, len(given), "y", row).numpy()
            names = np.array(given)[labels]
            y = schema.labels_of(given, known)[labels]
        else:
            return inputs.as_targets(y, rows, self.classes, "y", row)
        if (y < 0).any():
            first = int(np.argmax(y < 0))
            raise ValueError(
                f"y has the class {str(names[first])!r} in row {row + first}, but the ensemble's are {known[:10]}"
            )
        return inputs.as_targets(torch.from_numpy(y), rows, self.classes, "y", row)
