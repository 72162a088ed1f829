"""Interprets the cells of a column as numbers or as labels. Each distinct value is parsed only once."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

EMPTY = ("", "?", "n/a", "n.a.", "nan", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
"""The spellings of an empty cell in any column, in lower case."""
EMPTY_OR_LABEL = ("na", "-", "null")
"""These can also be labels, as NA is among continents."""
NO_NUMBER = {
    *EMPTY,
    *EMPTY_OR_LABEL,
    "none",
    "unknown",
    "missing",
    "tbd",
    "nat",
    "0000-00-00",
    ".",
    "--",
    *"\u2013\u2014",
}
"""The spellings of an empty cell among numbers or dates."""
COMMON = 0.1
"""A text that may mean empty is a label if at least this share of the rows have it."""
_YES_OR_NO = ("yes", "no", "y", "n", "true", "false", "t", "f", "pos", "neg", "positive", "negative", "0", "1")
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|(?=\.\d))(\.\d*)?(e[-+]?\d{1,3})?", re.IGNORECASE)


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers and its dates."""

    decimal: str = "."
    thousands: str | None = None
    dayfirst: bool | None = None

    def parse(self, texts: pd.Series) -> pd.Series:
        """Return the number that each text spells, or NaN. With decimal commas, a text with a point is no number."""
        if self.thousands:
            texts = texts.str.replace(self.thousands, "")
        if self.decimal == ",":
            texts = texts.str.translate(str.maketrans(",.", ".,"))
        texts = texts.str.lower().str.replace("\N{MINUS SIGN}", "-").replace({"true": "1", "false": "0"})
        return pd.to_numeric(texts, errors="coerce").astype(float)


class Cells:
    """A column, stored as its distinct `texts` and, in `codes`, the position of each row's text among them."""

    def __init__(self, column: pd.Series) -> None:
        if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            column = column.map(text_of, na_action="ignore")
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        merged, texts = pd.factorize(np.array([text_of(value) for value in distinct.tolist()], dtype=object))
        self.codes = merged[codes]
        self.texts = pd.Series(texts, dtype=object)
        self.counts = pd.Series(np.bincount(self.codes, minlength=len(texts)))

    def filled(self) -> pd.Series:
        """The texts that do not stand for a missing number or date."""
        return self.texts[np.array([text.lower() not in NO_NUMBER for text in self.texts.tolist()], dtype=bool)]

    def labels(self, exact: bool = False) -> pd.Series:
        """Return the label that each text stands for, which is its commonest spelling, or "" if it means empty.

        Texts that differ only in case or spacing are spellings of one label, unless `exact` is set.
        """
        if exact:
            return self.texts
        keys = self.texts.map(folded)
        is_unclear = keys.isin(EMPTY_OR_LABEL)
        is_empty = keys.isin(EMPTY)
        others = self.texts[~is_unclear & ~is_empty].iloc[:1000]
        if keys[others.index].nunique() > 1 and keys[others.index].isin(_YES_OR_NO).all():
            is_empty |= is_unclear
        elif len(others) > 1 and not others.str.fullmatch(r"[A-Z][a-z]?|[A-Z]{2,4}|0\d+|\+").all():  # These are codes.
            is_empty |= is_unclear & (self.counts < COMMON * len(self.codes))
        are_genotypes = others.str.fullmatch(r"(?i)([a-z])\1").all()
        is_alphabet = len(others) > 20 and others.str.len().max() == 1
        if len(others) and (are_genotypes or is_alphabet):  # In these, Aa differs from aa, and A from a.
            keys = self.texts
        commonest_first = pd.DataFrame({"count": -self.counts, "text": self.texts}).sort_values(["count", "text"])
        return commonest_first["text"].groupby(keys).transform("first").sort_index().mask(is_empty, "")

    def positions(self, labels: Sequence[str], as_numbers: bool = False) -> np.ndarray:
        """Return the position of each row's text in `labels`, or -1. With `as_numbers`, 1.0 also matches 1."""
        key = (lambda text: number_or_text(folded(text))) if as_numbers else folded
        exact = {label: place for place, label in enumerate(labels)}
        alike: dict[Any, int] = dict.fromkeys((*EMPTY, *EMPTY_OR_LABEL), exact.get("", -1))
        alike |= {key(label): place for label, place in exact.items()}
        places = [exact[text] if text in exact else alike.get(key(text), -1) for text in self.texts]
        return np.array(places, dtype=np.int64)[self.codes]


def text_of(value: Any) -> str:
    """Return a cell as text. 3.0 becomes "3", because pandas turns a column of integers with gaps into floats."""
    if isinstance(value, str):
        return value.strip()
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def folded(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, in spacing or in how an accent is stored."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def number_or_text(label: str) -> str | Decimal:
    """Return a key that is equal for two spellings of one number, such as 1 and 1.0. A code such as 007 is text."""
    return Decimal(label) if _PLAIN_NUMBER.fullmatch(label) else label


def numbers(column: pd.Series, notation: Notation, source: str) -> np.ndarray:
    """Return a column as float64, with NaN for empty cells. Refuse any other cell that is not a finite number."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        bad = np.zeros(len(values), dtype=bool)
    else:
        cells = Cells(column)
        parsed = notation.parse(cells.filled())
        values = parsed.reindex(cells.texts.index).to_numpy()[cells.codes]
        bad = np.isin(cells.codes, parsed.index[parsed.isna()])
    bad |= np.abs(values) > np.finfo(np.float32).max
    if bad.any():
        raise ValueError(f"{first_cell(column, bad, source)}, which is not a finite number. {_advice(column, bad)}")
    return values


def first_cell(column: pd.Series, bad: np.ndarray, source: str) -> str:
    """Describe the first of the `bad` cells, for an error message."""
    return f"{source}: row {column.index[bad][0]} of column {column.name!r} holds {text_of(column[bad].iloc[0])[:40]!r}"


def _advice(column: pd.Series, bad: np.ndarray) -> str:
    cell = text_of(column[bad].iloc[0])
    if re.fullmatch(r"[-+]?\d[\d.,'\s]*", cell):
        return "Tell read_csv or pandas.read_csv how numbers are written, such as with thousands=',' or decimal=','"
    fix = "Write plain numbers, with no currency, unit or brackets" if re.search(r"\d", cell) else "Correct the cell"
    return (
        f"{fix}. If it means empty, read the file with na_values={cell[:40]!r}. If the column is text, read it with "
        f"dtype={{{column.name!r}: 'category'}}, or convert it with astype('category')"
    )
