"""Reads a CSV file into a DataFrame. It finds the separator, header and decimal mark, and pandas does the rest."""

import csv
import re
import statistics
import warnings
from collections.abc import Collection, Iterable, Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .cells import NO_NUMBER, Notation

SEPARATORS = ("\t", ";", "|", ",")
"""If two fit equally well, the earlier one is used. The comma is last, because it also occurs in names and numbers."""
SAMPLE = 100
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_VALUE = re.compile(rf"{_NUMBER.pattern}|\d+[-/]\d+[-/]\d+([T ].*)?", re.IGNORECASE)
"""A number or a date."""
_FRACTION = re.compile(r"[-+]?(?![1-9]\d{0,2}[.,]\d{3}$)\d+([.,])\d+(e[-+]?\d+)?", re.IGNORECASE)
_EMPTY_NUMBERS = ["NaN", *NO_NUMBER, *(mark.upper() for mark in NO_NUMBER)]
_LAYOUT = (
    "If the separator is not a comma, semicolon or tab, pass sep=. If lines stand above the header, pass skiprows="
)


class CsvFile:
    """A CSV file and the pandas options that read it. `decimal` is the mark to assume if the file does not show one."""

    def __init__(self, path: Path, options: Mapping[str, Any], decimal: str = ".") -> None:
        self.path = path
        self.options = {"index_col": False, "keep_default_na": False, **options}
        self._types = self.options.pop("dtype", None)
        self._find_layout()
        sample = self._read(
            nrows=min(SAMPLE, options.get("nrows") or SAMPLE), skipfooter=0, dtype=object, parse_dates=False
        )
        self.names = {str(name).strip(): name for name in sample}
        """Maps each column's name, without surrounding spaces, to its name in pandas."""
        if len(self.names) < len(sample.columns):
            raise ValueError(f"{path} has two columns with the same name, apart from spaces")
        self.sample = dict(zip(self.names, map(_filled, sample.to_numpy().T.tolist()), strict=True))
        """The different texts in the first rows of each column, apart from those that mean empty."""
        if "decimal" not in options:
            self.options["decimal"] = self._decimal_mark() or decimal
        self.notation = Notation(self.options["decimal"], options.get("thousands"), options.get("dayfirst"))

    @property
    def declared_text(self) -> list[str]:
        """The columns that the user's `dtype` names as text."""
        types = self._types if isinstance(self._types, Mapping) else {}
        texts = [key for key, kind in types.items() if pd.api.types.pandas_dtype(kind).kind in "OUS"]
        return [name for name, own in self.names.items() if own in texts or name in texts]

    def frame(self, texts: Collection[str]) -> pd.DataFrame:
        """Return the rows that are not blank, numbered from 1. `texts` keep their spelling, even as numbers."""
        types = (
            dict(self._types) if isinstance(self._types, Mapping) else dict.fromkeys(self.names.values(), self._types)
        )
        texts = {*texts, *self.declared_text}
        empty = {}
        for name, own in self.names.items():
            given = self.options.get("na_values", [])
            given = given.get(own, []) if isinstance(given, Mapping) else given
            empty[own] = ["", *(given if pd.api.types.is_list_like(given) else [given])]
            if name in texts:
                types[own] = object
            elif self.sample[name] and all(map(_NUMBER.fullmatch, self.sample[name])):
                empty[own] += _EMPTY_NUMBERS  # pandas can then parse the column itself, which is quick.
        frame = self._read(dtype={own: kind for own, kind in types.items() if kind}, na_values=empty)
        frame = frame.set_axis(list(self.names), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
        if any(
            "\n" in "".join(map(str, cells.unique())) for _, cells in frame.select_dtypes(["object", "string"]).items()
        ):
            self._records(strict=True)
        frame = frame.dropna(how="all")
        if frame.empty:
            raise ValueError(f"{self.path} needs a header and rows. {_LAYOUT}")
        # A column without a name is either empty, or the row numbers that `DataFrame.to_csv` writes by default.
        unnamed = frame.filter(regex=r"^(Unnamed: \d+(\.\d+)?)?$")
        useless = [name for name, cells in unnamed.items() if cells.isna().all() or cells.dtype.kind == "i"]
        return frame.drop(columns=useless)

    def lines(self, rows: pd.Index) -> np.ndarray:
        """Return the line of the file on which each of these rows of `frame` starts."""
        header = self.options.get("header", None if "names" in self.options else 0)
        skipped = self.options.get("skiprows") or 0
        if not isinstance(skipped, int) or not isinstance(header, int | None) or "on_bad_lines" in self.options:
            raise ValueError("lines is not available with on_bad_lines, or with a list for skiprows or header")
        starts = [line for line, _ in self._records()]
        return np.array(starts[0 if header is None else header + 1 :])[rows - 1]

    def _find_layout(self) -> None:
        """Set the separator and the number of lines above the header, unless the user has."""
        given = self.options.pop("delimiter", None) or self.options.get("sep")
        candidates = {}
        for separator in [given] if given else SEPARATORS:
            self.options["sep"] = separator
            records = [(line, cells) for line, cells in self._records(SAMPLE) if any(cells)]
            rows = [cells for _, cells in records]
            width = statistics.mode(map(len, rows[len(rows) // 2 :])) if rows else 1
            count = sum(len(row) == width for row in rows)
            header = _header_among(rows) if width > 1 else None
            score = (width > 1, count >= len(rows) / 4, header is not None, count)
            candidates[separator] = score, None if header is None else records[header][0] - 1
        self.options["sep"] = max(candidates, key=lambda separator: candidates[separator][0])
        (is_split, *_), lines_above = candidates[self.options["sep"]]
        if is_split and not {"names", "header"} & set(self.options):
            if lines_above is None:
                raise ValueError(
                    f"{self.path} has no header, or no single line that names every column. Add one, or pass "
                    "names=[...]. If its first line is the header, pass header=0, with skiprows=[1] for a row of units"
                )
            self.options.setdefault("skiprows", lines_above)

    def _decimal_mark(self) -> str | None:
        """Return the decimal mark if the first rows show exactly one. 1,234 shows none, as it may be a whole number."""
        fractions = (_FRACTION.fullmatch(text) for texts in islice(self.sample.values(), 100) for text in texts)
        marks = {found[1] for found in fractions if found} - {self.options["sep"], self.options.get("thousands")}
        return marks.pop() if len(marks) == 1 else None

    def _records(self, most: int | None = None, strict: bool = False) -> list[tuple[int, list[str]]]:
        """Split the file, or its first `most` lines, into records that each have a line number and cells.

        With `strict`, a stray quotation mark is refused. pandas would make one cell of all lines up to the next one.
        """
        options = self.options
        decoding = {key: options[key] for key in ("encoding", "encoding_errors", "compression") if key in options}
        whole_lines = {"sep": "\x1f", "names": ["line"], "quoting": csv.QUOTE_NONE, "skip_blank_lines": False}
        lines = self._parse(**whole_lines, **decoding, dtype=str, na_filter=False, nrows=most)["line"].tolist()
        skipped = options["skiprows"] if isinstance(options.get("skiprows"), int) else 0
        separator = options["sep"]
        if len(separator) > 1:  # pandas takes it as a regular expression.
            lines = [re.sub(separator, "\x1f", line.strip()) for line in lines]
            separator = "\x1f"
        quoting = {key: options[key] for key in ("quotechar", "quoting", "escapechar") if key in options}
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader((f"{line}\n" for line in lines[skipped:]), delimiter=separator, strict=strict, **quoting)
        records, line = [], skipped + 1
        try:
            for cells in reader:
                inner_lines = [inner for cell in cells for inner in cell.split("\n")[1:-1]] if strict else []
                if len(inner_lines) * (len(cells) - 1) > 2 and all(
                    inner.count(separator) == len(cells) - 1 for inner in inner_lines
                ):
                    raise csv.Error("one cell holds whole rows")
                is_blank = len(cells) < 2 and not "".join(cells).strip() and options.get("skip_blank_lines", True)
                if not is_blank and not "".join(cells[:1]).startswith(options.get("comment") or ()):
                    records.append((line, [cell.strip() for cell in cells]))
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.path}: line {line} opens a quotation mark that it does not close") from error
        return records

    def _read(self, **changes: Any) -> pd.DataFrame:
        return self._parse(**self.options | changes)

    def _parse(self, **options: Any) -> pd.DataFrame:
        try:
            with warnings.catch_warnings(action="ignore"):  # pandas warns of mixed types, and of its engine.
                warnings.filterwarnings("error", "Length of header", pd.errors.ParserWarning)
                return pd.read_csv(self.path, **options)
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not UTF-8 text: save it as CSV UTF-8, or pass encoding=, such as 'cp1252'"
            ) from error
        except (pd.errors.ParserError, pd.errors.ParserWarning, pd.errors.EmptyDataError, csv.Error) as error:
            if "EOF inside string" in str(error):
                self._records(strict=True)
            raise ValueError(
                f"{self.path} is empty, or its rows do not fit its header ({str(error).strip()}). {_LAYOUT}"
            ) from error


def _filled(cells: Iterable[Any]) -> set[str]:
    return {cell.strip() for cell in set(cells) if isinstance(cell, str) and cell.strip().lower() not in NO_NUMBER}


def _header_among(rows: list[list[str]]) -> int | None:
    """Return the position of the first row that names every column, or None if the rows of data come first.

    The second half of `rows` shows which columns are in use, and which of them hold numbers.
    """
    if len(rows) == 1:
        return 0
    columns = list(zip_longest(*rows[len(rows) // 2 :][:30], fillvalue=""))
    used = [place for place, cells in enumerate(columns) if 2 * cells.count("") < len(cells)]
    filled = {place: _filled(columns[place]) for place in used}
    numeric = [place for place, texts in filled.items() if 2 * len(list(filter(_VALUE.fullmatch, texts))) > len(texts)]
    candidates: list[int] = []
    for position, cells in enumerate(rows):
        row = cells + [""] * len(columns)
        values = [row[place] for place in numeric]
        # A title or a detail of the export does not fill every column. Only the first column may lack a name.
        is_full = all(row[place] for place in used if place) and len(cells) > 1
        if not candidates and is_full and _are_numbered(values):
            return position
        if len(values) > 1 and all(map(_VALUE.fullmatch, values)):
            break
        if not is_full:
            continue
        later = list(zip_longest(*rows[position + 1 :], columns))
        recurs = [row[place] in later[place] for place in numeric or used]
        if values and all(_VALUE.fullmatch(value) or value.lower() in NO_NUMBER for value in values):
            break
        if 2 * sum(recurs) > len(recurs) or (candidates and (not numeric or any(map(_VALUE.fullmatch, values)))):
            break
        candidates.append(position)
    if len(candidates) > 1:  # A detail such as "Exported,2024-01-01" can fill the width of a narrow table.
        candidates = [one for one in candidates if not any(re.search(r":$|\d\W\d|^\d+$", cell) for cell in rows[one])]
    return candidates[0] if len(candidates) == 1 else None


def _are_numbered(texts: list[str]) -> bool:
    """Whether these are consecutive years, or the column numbers that pandas writes after an unnamed index."""
    names = texts[1:] if texts[:2] == ["", "0"] else texts
    if len(names) < 2 or not re.fullmatch(r"(19|20)\d\d" if names is texts else "0", names[0]):
        return False
    return names == [str(int(names[0]) + step) for step in range(len(names))]
