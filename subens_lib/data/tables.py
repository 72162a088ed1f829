"""Reads a CSV file as a table of numeric inputs and a target."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..support import checks
from . import schema, targets
from .cells import Cells, numbers
from .csv_files import CsvFile
from .encoding import Encoding
from .schema import Schema

_CARRIED = (
    "sep",
    "delimiter",
    "encoding",
    "na_values",
    "quotechar",
    "comment",
    "parse_dates",
    "dayfirst",
    "date_format",
)
"""The pandas options that `like` reuses. Options that select rows or columns apply to one file only."""


@dataclass(frozen=True)
class Table:
    """The result of `read_csv`. `fit`, `calibrate`, `predict` and `advise` accept it in place of `x` and `y`.

    Attributes:
        x: The encoded inputs, (N, len(columns)), in float32.
        y: The targets, (N,): int64 positions in `classes`, or float64 in regression. It is None if the file was read
            with `like` and has no target.
        columns: The names of the columns of `x`.
        classes: The name of each class, or None in regression.
        frame: The input columns before encoding, as a DataFrame.
    """

    x: Tensor
    y: Tensor | None
    columns: list[str]
    classes: list[str] | None
    frame: pd.DataFrame = field(repr=False, compare=False)
    _schema: Schema = field(repr=False, compare=False)
    _file: CsvFile = field(repr=False, compare=False)

    @property
    def task(self) -> str:
        """Either "classification" or "regression", as `SubEnsemble` takes it."""
        return "regression" if self.classes is None else "classification"

    @property
    def lines(self) -> np.ndarray:
        """The line of the file on which each row starts, (N,), counted from 1. This reads the file again."""
        return self._file.lines(self.frame.index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.x.numpy(), dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> Self:
        """Select rows by a slice, positions or a mask. The result is a table with the same columns and classes."""
        rows = np.atleast_1d(np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)])
        return replace(self, x=self.x[rows], y=None if self.y is None else self.y[rows], frame=self.frame.iloc[rows])


def read_csv(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    task: str | None = None,
    decimal: str | None = None,
    like: Any = None,
    **options: Any,
) -> Table:
    """Read a CSV file as numeric inputs and a target.

    A text column becomes one column of 0 and 1 for each of its values. A date becomes a number of days, with its place
    in the week, the year and the day. An empty numeric cell gets the column's median, and an added column marks it.
    Rows without a target are left out. docs/files.md has the rules.

    Args:
        path: The file. Its separator, its header and its decimal mark are detected.
        target: The name of the column to predict. The default is the last column.
        task: "classification" or "regression". By default, it follows from the target's values. It must be given for
            whole numbers that could be either classes or counts.
        decimal: The decimal mark, "." or ",".
        like: An earlier table, or an ensemble that was fitted on one. The file is then read with the same columns,
            medians, text values and classes, and it may lack the target.
        **options: Arguments for `pandas.read_csv`, such as `skiprows`, `na_values` or `dtype`.

    Returns:
        A `Table` with the inputs `x`, (N, columns), the targets `y`, (N,), and their names `columns` and `classes`.

    Example:
        >>> train = read_csv("train.csv", target="species")
        >>> new = read_csv("new.csv", like=train)
    """
    if task is not None:
        checks.one_of("task", task, ("classification", "regression"))
    if decimal is not None:
        checks.one_of("decimal", decimal, (".", ","))
        options["decimal"] = decimal
    path = Path(path).expanduser()
    return _read_first(path, target, task, options) if like is None else _read_like(path, like, target, task, options)


def _read_first(path: Path, target: str | None, task: str | None, options: dict[str, Any]) -> Table:
    source = str(path)
    file = CsvFile(path, options)
    named = [name for name in file.names if name and not name.startswith("Unnamed: ")]
    if len(named) < 2 and len(file.names) < 2:
        raise ValueError(
            f"{path} needs an input column and a target column. If it has both, pass their separator as sep="
        )
    target = _target(file, target or (named or list(file.names))[-1])
    is_exact = target in file.declared_text
    task = task or ("classification" if is_exact else None)
    # Classes keep their spelling, such as 007. Reading a measured target as text would only be slow.
    is_measured = task != "classification" and len(file.sample[target]) > 2 * targets.MAX_CLASSES
    frame = file.frame([] if is_measured else [target])
    if "skipfooter" not in options:
        targets.refuse_totals(frame, source)
    if not is_measured:
        frame = frame.astype({target: "category"})  # Each of the next steps then parses only the distinct labels.
    if task is None:
        task = targets.task_of(frame[target], file.notation, source)
    classes = None
    if task == "classification":
        classes = targets.classes_of(frame[target], is_exact, as_numbers=not is_exact)
    rows = len(frame)
    frame, y = targets.split_off(frame, frame.pop(target), classes, file.notation, source)
    if len(frame) < rows:  # A row without a target, such as one of units, may be all that made a column text.
        for name in frame.select_dtypes(["object", "string"]).columns.difference(file.declared_text):
            with suppress(ValueError):
                frame = frame.assign(**{name: numbers(frame[name], file.notation, source)})
    encoding = Encoding.learn(frame, file.notation, source, file.declared_text)
    carried = {key: value for key, value in options.items() if key in _CARRIED and isinstance(value, str | bool | list)}
    if "date_format" not in carried:  # pandas would guess the order of day and month anew for each file.
        carried.pop("parse_dates", None)
    known = Schema(encoding.names, encoding, {"target": target, "options": carried}, classes)
    return _table(frame, y, known, file)


def _read_like(path: Path, like: Any, target: str | None, task: str | None, options: dict[str, Any]) -> Table:
    known = schema.of(like)
    if known.encoding is None or known.reading is None:
        raise TypeError("like must be a table from read_csv, or an ensemble that was fitted on one")
    if task not in (None, "classification" if known.classes else "regression"):
        raise ValueError(f"task={task!r} differs from the task of the table passed as like")
    notation = known.encoding.notation
    file = CsvFile(path, {"thousands": notation.thousands, **known.reading["options"], **options}, notation.decimal)
    target = known.reading["target"] if target is None else _target(file, target)
    texts = [column.name for column in known.encoding.columns if column.fill is None]
    frame = file.frame([*texts, target] if known.classes else texts)
    y = None
    if target in frame and len(Cells(frame[target]).filled()):
        if "skipfooter" not in options:
            targets.refuse_totals(frame, str(path))
        frame, y = targets.split_off(frame, frame[target], known.classes, file.notation, str(path))
    return _table(frame.drop(columns=target, errors="ignore"), y, known, file)


def _target(file: CsvFile, name: str) -> str:
    if str(name) not in file.names:
        raise ValueError(f"{file.path} has no column {name!r}, only {', '.join(map(repr, file.names))}")
    return str(name)


def _table(frame: pd.DataFrame, y: np.ndarray | None, known: Schema, file: CsvFile) -> Table:
    assert known.encoding is not None
    encoded = replace(known.encoding, notation=file.notation).apply(frame, str(file.path), np.float32)
    x = replace(known, classes=None).named(torch.from_numpy(encoded))
    labels = None if y is None else Schema(classes=known.classes).named(torch.tensor(y))
    return Table(x, labels, known.encoding.names, known.classes, frame, known, file)
