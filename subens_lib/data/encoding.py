"""Encodes a table with text, booleans and empty cells as numbers. The encoding can be saved and applied to new rows."""

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .cells import Cells, Notation

MOST_VALUES = 64
"""At most this many values of a text column, the commonest, get a one-hot column."""
MEDIAN_OF = 20_000
"""A median is computed from at most this many evenly spaced rows."""
FEW = 20
log = logging.getLogger("subens")


@dataclass(frozen=True)
class Column:
    name: str
    fill: float | None = None
    """The median of a numeric column, which replaces its empty cells."""
    marks_empty: bool = False
    values: tuple[str, ...] = ()
    """The one-hot values of a text column. A column with neither `fill` nor `values` is left out."""

    @property
    def names(self) -> list[str]:
        if self.fill is None:
            return [f"{self.name} = {value}" if value else f"{self.name} is empty" for value in self.values]
        return [self.name, f"{self.name} is empty"] if self.marks_empty else [self.name]


@dataclass(frozen=True)
class Encoding:
    columns: tuple[Column, ...]
    notation: Notation

    @classmethod
    def learn(cls, frame: pd.DataFrame, notation: Notation, source: str, texts: Collection[str] = ()) -> Self:
        """Choose each column's encoding, and report it in a warning. The columns in `texts` are always text."""
        learnt = [_learn(frame[name], notation, source, name in texts) for name in frame]
        if notes := [f"{column.name!r} {note}" for column, note in learnt if note]:
            log.warning("%s: %s.", source, "; ".join(notes))
        encoding = cls(tuple(column for column, _ in learnt), notation)
        if not encoding.names:
            raise ValueError(f"{source} has no input column that can be learnt from")
        return encoding

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        columns = tuple(Column(**column | {"values": tuple(column["values"])}) for column in saved["columns"])
        return cls(columns, Notation(**saved["notation"]))

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def needs(self) -> list[str]:
        return [column.name for column in self.columns if column.names]

    def apply(self, frame: pd.DataFrame, source: str, kind: type = np.float64) -> np.ndarray:
        """Encode `frame` as an array of (rows, len(names)). Its columns are found by name."""
        positions(self.needs, list(frame.columns), source)
        x: np.ndarray = np.empty((len(frame), len(self.names)), kind, order="F")  # much faster to fill by the column
        start = 0
        for column in (column for column in self.columns if column.names):
            own, start = x[:, start : start + len(column.names)], start + len(column.names)
            if column.fill is None:
                own[:] = _one_hot(frame[column.name], column, source)
                continue
            values = numbers(frame[column.name], self.notation, source)
            empty = np.isnan(values)
            own[:, 0] = np.where(empty, column.fill, values)
            if column.marks_empty:
                own[:, 1] = empty
            elif empty.any():
                log.warning(
                    "%s is empty, but none was in training. It gets the median.",
                    where(frame[column.name], empty, source),
                )
        return np.ascontiguousarray(x)


def positions(wanted: list[str], given: list[str], source: str) -> list[int]:
    """Where each of the columns `wanted` is among those `given`."""
    places = {name: place for place, name in enumerate(given)}
    if missing := [name for name in wanted if name not in places]:
        others = [name for name in given if name not in wanted]
        instead = f", and has {others[:10]} besides" if others else ""
        raise ValueError(
            f"{source} lacks the columns {missing[:10]}{instead}. Give it the names that the training data had, or "
            "read it with read_csv(path, like=the training table)"
        )
    if len(places) < len(given) and (twice := [name for name in wanted if given.count(name) > 1]):
        raise ValueError(f"{source} has two columns named {twice[0]!r}")
    return [places[name] for name in wanted]


def numbers(column: pd.Series, notation: Notation, source: str) -> np.ndarray:
    """Return a column as float64, with NaN for empty cells. Refuse any other cell that is not a finite number."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        bad = np.abs(values) > np.finfo(np.float32).max
    elif column.dtype.kind in "mM":
        since = column if column.dtype.kind == "m" else column - pd.Timestamp(0, tz=column.dt.tz)
        return since.dt.total_seconds().to_numpy(float)
    else:
        cells = Cells(column)
        values, is_text = (found[cells.codes] for found in cells.numbers(notation))
        bad = is_text | (np.abs(values) > np.finfo(np.float32).max)
    if bad.any():
        cell = str(column[bad].iloc[0]).strip()
        advice = notation.advice(cell) or (
            f"If that means empty, pass na_values={cell[:40]!r}; if the column is text, dtype={{{column.name!r}: str}}"
        )
        raise ValueError(f"{where(column, bad, source)} holds {cell[:40]!r}, which is not a finite number. {advice}")
    return values


def where(column: pd.Series, bad: np.ndarray, source: str) -> str:
    return f"{source}: row {column.index[bad][0]} of column {column.name!r}"


def _learn(column: pd.Series, notation: Notation, source: str, is_text: bool) -> tuple[Column, str]:
    name = str(column.name)
    if is_text or column.dtype.kind not in "biufmM":
        cells = Cells(column)
        # A column of numbers with a few bad cells must not become text, but one of codes such as "A/5 21171" must.
        words = [text for text in cells.texts[cells.numbers(notation)[1]] if notation.advice(text) is None]
        if not is_text and (unit := cells.unit()) and len(cells.texts) > min(FEW, len(column) / 2):
            raise ValueError(
                f"{source}: the numbers of column {name!r} have the unit {unit!r}. Take it out of the cells, "
                f"or if they are text, pass dtype={{{name!r}: str}}"
            )
        if is_text or len(words) > FEW or not cells.are_mostly_numbers(notation):
            return _learn_text(name, cells)
    values = numbers(column, notation, source)
    filled = values[~np.isnan(values)]
    if not len(filled):
        return Column(name), "is empty, and left out"
    median = float(np.median(filled[:: math.ceil(len(filled) / MEDIAN_OF)]))
    if empty := len(values) - len(filled):
        note = f"has {empty:,} empty cell{'s' * (empty > 1)}, filled with its median and marked in a column"
        return Column(name, median, marks_empty=True), note
    return Column(name, median), ""


def _learn_text(name: str, cells: Cells) -> tuple[Column, str]:
    distinct = len(cells.texts)
    if distinct > max(FEW, len(cells.codes) / 2):
        return Column(name), f"is left out, being text that seldom repeats ({distinct:,} values)"
    commonest = cells.texts.iloc[np.argsort(-cells.counts, kind="stable")[:MOST_VALUES]]
    which = (
        f"its {distinct} values" if distinct <= MOST_VALUES else f"the {MOST_VALUES} commonest of {distinct:,} values"
    )
    return Column(name, values=tuple(sorted(commonest))), f"is text, with a column for each of {which}"


def _one_hot(cells_of: pd.Series, column: Column, source: str) -> np.ndarray:
    cells = Cells(cells_of)
    is_value = cells.texts.to_numpy()[:, None] == np.array(column.values, dtype=object)
    unseen = cells.texts[~is_value.any(1)].tolist()
    if unseen and len(column.values) < MOST_VALUES:
        log.warning(
            "%s: %r has the values %s, unseen in training. They are encoded as zeros.", source, column.name, unseen[:5]
        )
    return is_value[cells.codes]
