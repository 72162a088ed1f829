"""Reads a CSV file into a DataFrame. pandas parses the numbers, and every other cell keeps its text."""

import csv
import logging
import warnings
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .cells import EMPTY, Cells, Notation

SEPARATORS = ("\t", ";", "|", ",")
"""If two fit equally well, the earlier one is used. The comma is last, because it also occurs in names and numbers."""
SAMPLE = 200
_SUMS = ("total", "totals", "grand total", "sum", "average", "mean")
TITLE = "If a title stands above the header, pass skiprows=1, or as many lines as it has"
_SEPARATOR = "If the separator is not a comma, semicolon or tab, pass sep=, such as sep=r'\\s+' for spaces"
log = logging.getLogger("subens")


class CsvFile:
    def __init__(self, path: Path, options: Mapping[str, Any], least_columns: int) -> None:
        self.path, self.options = path, {"index_col": False, "keep_default_na": False, **options}
        self._types = self.options.pop("dtype", None)
        if self.options.get("sep") is None and self.options.get("delimiter") is None:
            self.options["sep"] = max(SEPARATORS, key=self._fit_of)
        self.sample = self._read(nrows=min(SAMPLE, options.get("nrows") or SAMPLE), skipfooter=0, dtype=str)
        self.names = {str(name).strip(): name for name in self.sample}
        """Maps each column's name, without surrounding spaces, to its name in pandas."""
        if len(self.sample.columns) < least_columns:
            raise ValueError(f"{path} needs an input column and a target column, but has one. {_SEPARATOR}. {TITLE}")
        self._check_header(given={"names", "header"} & set(options))

    @property
    def declared_text(self) -> list[str]:
        """The columns that the user's `dtype` names as text."""
        types = self._types if isinstance(self._types, Mapping) else {}
        texts = [key for key, kind in types.items() if pd.api.types.pandas_dtype(kind).kind in "OUS"]
        return [name for name, own in self.names.items() if own in texts or name in texts]

    def frame(self, texts: Collection[str], notation: Notation) -> pd.DataFrame:
        """The rows that are not blank, numbered from 1. `texts` keep their spelling even if they hold numbers."""
        as_text = [
            own
            for name, own in self.names.items()
            if name in (*texts, *self.declared_text) or Cells(self.sample[own]).numbers(notation)[1].any()
        ]
        types = dict.fromkeys(as_text, object)
        if self._types is not None:
            given = self._types if isinstance(self._types, Mapping) else dict.fromkeys(self.sample, self._types)
            types = {**given, **types}
        empty = {own: self._means_empty(own, is_text=own in as_text) for own in self.sample}
        frame = self._read(dtype=types, na_values=empty)
        frame.columns, frame.index = list(self.names), pd.RangeIndex(1, len(frame) + 1)
        for name in (name for name in frame if frame[name].dtype == object):
            frame[name] = pd.Categorical.from_codes(*pd.factorize(frame[name]), validate=False)  # quicker to scan
        filled = {name: ~is_blank(frame[name]) for name in frame}
        for name in (name for name in self.names if _is_unnamed(name)):
            if filled[name].any():
                raise ValueError(
                    f"a column of {self.path} has no name. {TITLE}. If the first numbers the rows, pass index_col=0"
                )
            del frame[name]
        rows = np.logical_or.reduce(list(filled.values()))
        if not rows.any():
            raise ValueError(f"{self.path} needs a header and rows. {TITLE}")
        frame = frame if rows.all() else frame[rows]
        if sums := [cell for cell in frame.iloc[-1] if isinstance(cell, str) and cell.strip(": ").lower() in _SUMS]:
            log.warning("%s: its last row says %r. If that sums up the others, pass skipfooter=1.", self.path, sums[0])
        return frame

    def lines(self, rows: pd.Index) -> np.ndarray:
        """The line of the file on which each of these rows of `frame` starts."""
        options = self.options
        skipped, header = options.get("skiprows") or 0, options.get("header", None if "names" in options else 0)
        if not isinstance(skipped, int) or not isinstance(header, int | None) or "on_bad_lines" in options:
            raise ValueError("lines is not available with on_bad_lines, or with a list for skiprows or header")
        separator, starts, start = options.get("sep") or options["delimiter"], [], 1
        with self.path.open(encoding=options.get("encoding") or "utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=separator if len(separator) == 1 else ",")
            for number, cells in enumerate(reader):
                is_blank_line = len(cells) < 2 and not "".join(cells).strip()
                is_comment = not is_blank_line and cells[0].startswith(options.get("comment") or ())
                if (
                    number >= skipped
                    and not is_comment
                    and not (is_blank_line and options.get("skip_blank_lines", True))
                ):
                    starts.append(start)
                start = reader.line_num + 1
        return np.array(list(islice(starts, 0 if header is None else header + 1, None)))[rows - 1]

    def _means_empty(self, column: Any, is_text: bool) -> list[Any]:
        given = self.options.get("na_values", [])
        given = given.get(column, []) if isinstance(given, Mapping) else given
        usual = [""] if is_text else [*EMPTY, "NA", "N/A", "NaN", "NULL"]
        return [*usual, *(given if pd.api.types.is_list_like(given) else [given])]

    def _fit_of(self, separator: str) -> tuple[float, bool]:
        """Score a separator: the share of the first rows that it splits, and whether it splits the header."""
        layout = ("encoding", "encoding_errors", "skiprows", "comment", "quotechar", "quoting", "compression")
        options = {key: value for key, value in self.options.items() if key in layout}
        if isinstance(header := self.options.get("header"), int) and header:
            options["skiprows"] = options.get("skiprows") or header
        try:
            rows = pd.read_csv(
                self.path,
                sep=separator,
                header=None,
                nrows=SAMPLE,
                dtype=str,
                na_filter=False,
                on_bad_lines="skip",
                **options,
            )
        except ValueError:
            return 0, False  # `_read` will report the cause
        return (rows.iloc[1:, 1:] != "").any(axis=1).sum() / SAMPLE, rows.shape[1] > 1

    def _read(self, **changes: Any) -> pd.DataFrame:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # pandas warns of mixed types, which we handle, and of its engine
                warnings.filterwarnings("error", "Length of header", pd.errors.ParserWarning)
                return pd.read_csv(self.path, **self.options | changes)
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not UTF-8 text: save it as CSV UTF-8, or pass encoding=, such as 'cp1252'"
            ) from error
        except (pd.errors.ParserError, pd.errors.ParserWarning, pd.errors.EmptyDataError, csv.Error) as error:
            raise ValueError(
                f"{self.path} is empty, or its rows do not fit its first line, which must be the header "
                f"({str(error).strip()}). {TITLE}. {_SEPARATOR}"
            ) from error

    def _check_header(self, given: Collection[str]) -> None:
        names = pd.Index([str(name).strip() for name in self.sample])
        if names.has_duplicates:
            raise ValueError(f"{self.path} has two columns named {names[names.duplicated()][0]!r}")
        if not given and len(names) > 1 and names[:-1].str.fullmatch(r"[-+.,\de]*\d").all():
            raise ValueError(
                f"{self.path} has no header. Add one or pass names=[...]; if those numbers are names, pass header=0"
            )


def is_blank(column: pd.Series, empty: Collection[str] = ("",)) -> np.ndarray:
    if column.dtype.kind in "biufmM":
        return column.isna().to_numpy()
    cells = Cells(column)
    return cells.texts.str.lower().isin(empty).to_numpy()[cells.codes]


def _is_unnamed(name: str) -> bool:
    return not name or (name.startswith("Unnamed: ") and name[9:].isdecimal())
