"""Turns a table into numbers, for `read_csv` and the estimators. The encoding can be saved and applied to new rows."""

import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from . import dates
from .cells import Cells, Notation, numbers

MIN_ROWS = 5
"""A text value that fewer rows have gets no column and is never stored. It may be private, and it teaches little."""
MAX_VALUES = 1000
MAX_CELLS = 100_000_000
"""A text column gets one column for each of its commonest values: up to `MAX_VALUES`, and up to this many cells."""
FEW = 20
_DRESSED_NUMBER = (
    r"^[-+\u2212(]?(?:[A-Z]{0,2}[$€£¥₹] ?)?[-+]?(?:\d{1,3}(?:[.,'\u2019\s]\d{3})+|\d+)(?:[.,]\d+)?( ?[^\d\s]{0,6})$"
)
"""A number with a currency, grouped digits or a unit. The unit is captured."""
log = logging.getLogger("subens")


@dataclass(frozen=True)
class Column:
    """How one column of a table is encoded. A column with neither `fill` nor `values` is left out."""

    name: str
    fill: float | None = None
    """The number that replaces an empty cell, in a column of numbers, dates or durations."""
    marks_empty: bool = False
    """Whether an added column marks the empty cells."""
    values: tuple[str, ...] = ()
    """The values of a text column that each get a column of 0 and 1."""
    time_format: str | None = None
    cycles: tuple[str, ...] = ()
    has_zone: bool = False
    offset: float = 0.0
    """What is subtracted from numbers, such as 1.7e9 + 100 x, that vary only in digits that float32 lacks."""

    @property
    def names(self) -> list[str]:
        if self.fill is None:
            return [f"{self.name} = {value}" if value else f"{self.name} is empty" for value in self.values]
        added = ["is empty"] * self.marks_empty + [name for cycle in self.cycles for name in dates.CYCLES[cycle]]
        return [self.name, *(f"{self.name} {name}" for name in added)]

    def reads_like(self, other: Self) -> bool:
        """Whether the cells from which this encoding was chosen get the same numbers from `other`."""
        if self.fill is None or other.fill is None:
            return True  # The names of the encoded columns tell the rest.
        same_fill = not self.marks_empty or math.isclose(self.fill, other.fill, rel_tol=1e-3, abs_tol=1e-3)
        return same_fill and self.offset == other.offset and bool(self.time_format) == bool(other.time_format)


@dataclass(frozen=True)
class Encoding:
    """How every column of a table is encoded."""

    columns: tuple[Column, ...]
    notation: Notation

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, notation: Notation, source: str, texts: Collection[str], most: int = MAX_VALUES
    ) -> Self:
        """Choose each column's encoding. A text column gets columns for up to `most` values.

        The columns in `texts` are text whatever they hold, and their spelling is taken exactly.
        """
        most = min(most, max(64, MAX_CELLS // len(frame)))
        encoding = cls(tuple(_learn(frame[name], notation, source, name in texts, most) for name in frame), notation)
        if not encoding.names:
            raise ValueError(f"{source} has no input column of numbers, of dates, or of text that five rows share")
        for column in encoding.columns:
            if column.names != [column.name]:
                log.info("%s: %r is encoded as %d columns.", source, column.name, len(column.names))
        return encoding

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        columns = (
            Column(**column | {"values": tuple(column["values"]), "cycles": tuple(column.get("cycles", ()))})
            for column in saved["columns"]
        )
        return cls(tuple(columns), Notation(**saved["notation"]))

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def needs(self) -> list[str]:
        return [column.name for column, _ in self.places()]

    @property
    def numeric(self) -> list[int]:
        """The positions of the encoded columns that hold a quantity."""
        return [place.start for column, place in self.places() if column.fill is not None]

    def empty_row(self) -> np.ndarray:
        """Return the encoding (1, len(names)) of a row whose cells are all empty."""
        return self.apply(pd.DataFrame(np.nan, index=[0], columns=self.needs), "")

    def places(self) -> Iterator[tuple[Column, slice]]:
        """Yield each column that is used, with the slice of the encoded columns that it becomes."""
        start = 0
        for column in self.columns:
            if width := len(column.names):
                yield column, slice(start, start + width)
                start += width

    def apply(self, frame: pd.DataFrame, source: str, dtype: type = np.float64) -> np.ndarray:
        """Encode `frame` as an array of (rows, len(names)). Its columns are found by name."""
        order = positions(self.needs, [str(name) for name in frame], source)
        x: np.ndarray = np.zeros((len(frame), len(self.names)), dtype)
        for (column, place), position in zip(self.places(), order, strict=True):
            cells, own = frame.iloc[:, position], x[:, place]
            if column.fill is None:
                found = Cells(cells).positions(column.values)
                own[found >= 0, found[found >= 0]] = 1
                continue
            values = _quantities(cells, column.time_format, self.notation, source)
            if column.time_format and not np.isnan(values).all() and dates.has_zone(cells) != column.has_zone:
                raise ValueError(
                    f"{source}: the dates of column {column.name!r} must have {'a' if column.has_zone else 'no'} time "
                    "zone, as in training. Change that with dt.tz_localize"
                )
            own[:, 0] = np.where(np.isnan(values), column.fill, values - column.offset)
            if column.marks_empty:
                own[:, 1] = np.isnan(values)
            if column.cycles:
                codes, distinct = pd.factorize(values, use_na_sentinel=False)
                own[:, 1 + column.marks_empty :] = dates.places_in_cycles(distinct, column.cycles).astype(dtype)[codes]
        return x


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


def repeated_values(cells: Cells, exact: bool) -> list[str]:
    """Return the labels that at least `MIN_ROWS` rows have, from the commonest to the rarest."""
    if len(cells.texts) > 10_000:  # Most of them are then unique, as names are, and would only take time.
        cells = Cells(cells.texts.repeat(cells.counts.where(cells.counts > 1, 0)))
    counts = cells.counts.groupby(cells.labels(exact)).sum()
    return list(counts[counts >= MIN_ROWS].sort_values(ascending=False, kind="stable").index)


def holds_quantities(column: pd.Series, cells: Cells, notation: Notation) -> bool:
    """Whether a column of text is meant as numbers. If it is, `numbers` will refuse any cell that is not one."""
    texts = cells.filled().iloc[:1000]
    counts = cells.counts[texts.index]
    values = notation.parse(texts)
    units = texts.str.extract(_DRESSED_NUMBER)[0]
    is_dressed = values.isna() & units.isin(["", ")", *units.mode()[:1]])
    is_word = values.isna() & ~is_dressed
    if texts.empty:
        return not cells.texts.str.lower().isin(("none", "unknown", "missing")).any()
    if values.count() > FEW and 0 < values.isna().sum() <= 5:
        return True  # Measurements with a remark, such as "90+", would be lost as categories.
    are_identifiers = is_word.sum() > FEW and not (values % 1).any()  # Such as the tickets 21171 and A/5 21171.
    if counts[is_word].sum() >= counts.sum() / 2 or are_identifiers:
        return False
    if counts[counts < MIN_ROWS].sum() > counts.sum() / 2:
        return True  # As text, most of the column would be lost.
    if values.isna().any():  # A word that recurs, such as "4+", is a category. A rare one is a slip.
        return len(texts) > FEW and bool((counts[is_word] < MIN_ROWS).all())
    if texts.str.lower().isin(("true", "false")).all() or pd.api.types.infer_dtype(column) not in (
        "string",
        "categorical",
    ):
        return True
    # Numbers that repeat and are typed as text are categories, unless a mark such as "?" explains that type.
    has_marks = cells.counts[cells.filled().index].sum() < column.count()
    are_codes = values.duplicated().any() or texts.str.match(r"0\d").any()
    return bool(has_marks and not are_codes)


def _learn(column: pd.Series, notation: Notation, source: str, is_text: bool, most: int) -> Column:
    name = str(column.name)
    time_format = {"M": dates.DATES[notation.dayfirst], "m": dates.DURATION}.get(column.dtype.kind)
    if is_text or column.dtype.kind not in "biufmM":
        cells = Cells(column)
        if not is_text:
            time_format = dates.format_of(cells.filled(), notation.dayfirst, f"{source}: column {name!r}")
        if is_text or not (time_format or holds_quantities(column, cells, notation)):
            return Column(name, values=tuple(sorted(repeated_values(cells, is_text)[:most])))
    values = _quantities(column, time_format, notation, source)
    filled = values[~np.isnan(values)]
    if not len(filled):
        return Column(name)
    cycles = dates.cycles_of(filled) if time_format not in (None, dates.DURATION) else ()
    has_zone = bool(time_format) and dates.has_zone(column)
    offset = 0.0
    if np.ptp(filled) < 1e-5 * abs(filled[0]) and len(np.unique(filled)) > MIN_ROWS:
        offset = float(filled.mean())
    fill = _beside_the_median(filled - offset)
    return Column(name, fill, len(filled) < len(values), (), time_format, cycles, has_zone, offset)


def _quantities(column: pd.Series, time_format: str | None, notation: Notation, source: str) -> np.ndarray:
    return (
        dates.days(column, time_format, notation.dayfirst, source) if time_format else numbers(column, notation, source)
    )


def _beside_the_median(values: np.ndarray) -> float:
    """Return a number so near the median that a network treats it alike, but which no real cell is likely to hold.

    An ensemble can then recognise an empty cell in the encoded numbers.
    """
    sample = values[:: 1 + len(values) // 20_000]
    median = np.median(sample)
    spread = np.median(np.abs(sample[sample != median] - median)) if np.ptp(sample) else max(abs(median), 1)
    return float(median + np.clip(1.37e-6 * abs(median), 1.37e-5 * spread, 1.37e-2 * spread))
