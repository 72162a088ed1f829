"""Interprets the cells of a column as numbers or as text. Each distinct value is parsed only once."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

EMPTY = ("", "na", "n/a", "nan", "null", "none", "#n/a")
"""The spellings of a missing number. In a text column they are ordinary values, since NA can mean Namibia."""
_TRUTHS = {"true": "1", "false": "0"}
_PLAIN = re.compile(r"[-+]?(0|[1-9]\d*)?(\.\d*)?(e[-+]?\d{1,3})?", re.IGNORECASE)
_DRESSED = re.compile(r"[-+\u2212(]?(?:[A-Z]{0,2}[$€£¥₹] ?)?[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*[%$€£¥₹]?\)?")


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    thousands: str | None = None

    def plain(self, texts: pd.Series) -> pd.Series:
        """Rewrite numbers as Python writes them. With decimal commas, a stray point is made unreadable as a number."""
        if self.thousands:
            texts = texts.str.replace(self.thousands, "")
        return texts.str.translate(str.maketrans(",.", ".,")) if self.decimal == "," else texts

    def advice(self, cell: str) -> str | None:
        """Say how to read a number that is written in another notation. Return None if `cell` is not a number."""
        if not _DRESSED.fullmatch(cell):
            return None
        if not re.fullmatch(r"[-+]?[\d.,'\s]+", cell):
            return "Save it as plain numbers, with no currency, per cent sign or brackets"
        readings = []
        for mark, decimal in ((",", "."), (".", ","), (" ", self.decimal), ("'", self.decimal)):
            grouped = rf"[-+]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+({re.escape(decimal)}\d+)?"
            if re.fullmatch(grouped, cell):
                readings.append(f"if {mark!r} sets off thousands, pass thousands={mark!r} and decimal={decimal!r}")
        other = "." if self.decimal == "," else ","
        if re.fullmatch(rf"[-+]?\d*{re.escape(other)}\d+", cell):
            readings.append(f"if {other!r} starts the decimals, pass decimal={other!r}")
        return "; ".join(readings).capitalize() or None


class Cells:
    """A column, stored as its distinct `texts` and, in `codes`, the position of each row's text among them."""

    def __init__(self, column: pd.Series) -> None:
        if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            column = column.map(text_of, na_action="ignore")
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        merged, texts = pd.factorize(np.array([text_of(value) for value in distinct.tolist()], dtype=object))
        self.codes, self.texts = merged[codes], pd.Series(texts, dtype=object)
        self.counts = np.bincount(self.codes, minlength=len(texts))

    def numbers(self, notation: Notation) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays over `texts`: each one's number or NaN, and whether it is neither a number nor empty."""
        lower = self.texts.str.lower()
        values = pd.to_numeric(notation.plain(lower.map(lambda text: _TRUTHS.get(text, text))), errors="coerce")
        return values.to_numpy(float), (values.isna() & ~lower.isin(EMPTY)).to_numpy()

    def are_mostly_numbers(self, notation: Notation, empty: Collection[str] = EMPTY) -> bool:
        """Whether most cells are numbers, in any notation. Cells that are `empty` do not count."""
        values, is_text = self.numbers(notation)
        is_number = ~np.isnan(values)
        is_number[is_text] = [notation.advice(text) is not None for text in self.texts[is_text]]
        filled = self.counts[~self.texts.str.lower().isin(empty)].sum()
        return bool(self.counts[is_number].sum() > filled / 2 or not filled)

    def unit(self) -> str | None:
        """The unit, if every cell that is not empty is a number followed by the same one."""
        units = self.texts[~self.texts.str.lower().isin(EMPTY)].str.extract(r"^[-+]?[\d.,]*\d ?([^\d\s.,]{1,8})$")[0]
        return units.iloc[0] if units.nunique() == 1 and not units.hasnans else None


def text_of(value: Any) -> str:
    """Return a cell as text. 3.0 becomes "3", because pandas turns a column of integers with gaps into floats."""
    if isinstance(value, str):
        return value.strip()
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def identity(label: str) -> str | Decimal:
    """Return a key that is equal for two spellings of one number, such as 1 and 1.0. A code such as 007 is text."""
    return Decimal(label) if _PLAIN.fullmatch(label) and re.match(r"[-+]?\.?\d", label) else label
