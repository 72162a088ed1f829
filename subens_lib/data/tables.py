"""Reads a CSV file as a table of numeric inputs and a target."""

import logging
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..support import checks
from . import schema
from .cells import EMPTY, Cells, Notation, identity
from .csv_files import TITLE, CsvFile, is_blank
from .encoding import Encoding, numbers, where
from .inputs import warn_of_lost_digits
from .schema import Schema

log = logging.getLogger("subens")

MOST_NUMBERED_CLASSES = 20
_CARRIED = ("sep", "delimiter", "encoding", "na_values", "keep_default_na", "quotechar", "comment")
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

    def __post_init__(self) -> None:
        replace(self._schema, classes=None).attach(self.x)
        if self.y is not None:
            Schema(classes=self.classes).attach(self.y)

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

    Text columns are one-hot encoded. An empty numeric cell gets the column's median, and an added column marks it.
    Rows without a target are left out. A warning reports each such change, and docs/files.md has the rules.

    Args:
        path: The file. Its separator is detected.
        target: The name of the column to predict. The default is the last column.
        task: "classification" or "regression". By default, a target of text or of up to 20 different whole numbers
            means classification, and any other means regression.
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
    notation = Notation(options.get("decimal", "."), options.get("thousands"))
    file = CsvFile(path, options, least_columns=2)
    named = [name for name in file.names if name and not name.startswith("Unnamed: ")] or list(file.names)
    target = named[-1] if target is None else target
    if target not in file.names:
        raise ValueError(f"{path} has no column {target!r}, only {', '.join(map(repr, named))}. {TITLE}")
    if task is None and target in file.declared_text:
        task = "classification"
    seen = Cells(file.sample[file.names[target]])
    is_measured = task == "regression" or (task is None and len(seen.texts) > 2 * MOST_NUMBERED_CLASSES)
    frame = file.frame([] if is_measured else [target], notation)
    is_numeric = task == "regression" or (task is None and _is_numeric(frame[target], notation))
    frame = _with_targets(frame, target, source, is_numeric)
    labels = frame.pop(target)
    if task == "regression" or (is_numeric and not _are_classes(labels, notation)):
        classes = None
        y = numbers(labels, notation, source)
    else:
        classes = _classes(labels, source, as_text=target in file.declared_text)
        y = _labels(labels, classes, source)
    _warn_if_unlearnable(y, classes, f"{path}: the target {target!r}")
    encoding = Encoding.learn(frame, notation, source, file.declared_text)
    warn_of_lost_digits(frame, source)
    carried = {key: value for key, value in options.items() if key in _CARRIED and isinstance(value, str | bool | list)}
    known = Schema(encoding.names, encoding, {"target": target, "options": carried}, classes)
    return _table(frame, y, known, file)


def _read_like(path: Path, like: Any, target: str | None, task: str | None, options: dict[str, Any]) -> Table:
    source = str(path)
    known = schema.of(like)
    if known.encoding is None or known.reading is None:
        raise TypeError("like must be a table from read_csv, or an ensemble that was fitted on one")
    if task not in (None, "classification" if known.classes else "regression"):
        raise ValueError(f"task={task!r} differs from the task of the table passed as like")
    options = {**vars(known.encoding.notation), **known.reading["options"], **options}
    notation = Notation(options["decimal"], options["thousands"])
    file = CsvFile(path, options, least_columns=min(2, len(known.encoding.needs)))
    if target is not None and target not in file.names:
        raise ValueError(f"{path} has no column {target!r}, only {', '.join(map(repr, file.names))}")
    target = target or known.reading["target"]
    texts = [column.name for column in known.encoding.columns if column.fill is None]
    frame = file.frame([*texts, target] if known.classes else texts, notation)
    y = None
    if target in frame and not is_blank(frame[target]).all():
        frame = _with_targets(frame, target, source, is_numeric=not known.classes)
        y = _labels(frame[target], known.classes, source) if known.classes else numbers(frame[target], notation, source)
    return _table(frame.drop(columns=target, errors="ignore"), y, known, file, notation)


def _table(
    frame: pd.DataFrame, y: np.ndarray | None, known: Schema, file: CsvFile, notation: Notation | None = None
) -> Table:
    assert known.encoding is not None
    encoding = replace(known.encoding, notation=notation or known.encoding.notation)
    x = torch.from_numpy(encoding.apply(frame, str(file.path), np.float32))
    return Table(x, None if y is None else torch.tensor(y), encoding.names, known.classes, frame, known, file)


def _with_targets(frame: pd.DataFrame, target: str, source: str, is_numeric: bool) -> pd.DataFrame:
    empty = is_blank(frame[target], EMPTY if is_numeric else [""])
    if empty.all():
        raise ValueError(f"{source}: the target {target!r} is empty. Name another with target=, or pass like=")
    if empty.any():
        first = where(frame[target], empty, source)
        log.warning("%s is empty. The rows without a target, %d in all, are left out.", first, empty.sum())
    return frame[~empty] if empty.any() else frame


def _is_numeric(labels: pd.Series, notation: Notation) -> bool:
    return labels.dtype.kind in "iuf" or Cells(labels).are_mostly_numbers(notation, empty=[""])


def _are_classes(labels: pd.Series, notation: Notation) -> bool:
    """Whether a numeric target holds classes. With a bad cell it does not, so that regression reports that cell."""
    if labels.dtype.kind in "iuf":
        return False  # it was read as numbers because it has many different values
    cells = Cells(labels)
    values, is_text = cells.numbers(notation)
    if is_text.all():  # grades such as 10% and 20%
        are_few = len(values) <= min(MOST_NUMBERED_CLASSES, len(labels) / 2)
        return are_few and not cells.texts.str.contains(r"[.,]").any()
    return (values == values.round()).all() and len(set(values)) <= MOST_NUMBERED_CLASSES


def _classes(labels: pd.Series, source: str, as_text: bool) -> list[str]:
    """Return the class names: numbers by value, then texts. A number with several spellings keeps the shortest."""
    texts = sorted(Cells(labels).texts, key=len, reverse=True)
    names = pd.Series(texts if as_text else list({identity(text): text for text in texts}.values()))
    if len(names) < len(texts):
        log.warning(
            "%s: the labels %s count as the same numbers spelt more briefly.", source, sorted({*texts} - {*names})[:6]
        )
    alike = names[names.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
    if len(alike):
        log.warning("%s: the labels %s look alike, but count as different classes.", source, sorted(alike)[:6])
    order = pd.DataFrame({"number": pd.to_numeric(names, errors="coerce"), "text": names})
    return order.sort_values(["number", "text"])["text"].tolist()


def _labels(labels: pd.Series, classes: list[str], source: str) -> np.ndarray:
    cells = Cells(labels)
    y = schema.labels_of(cells.texts, classes)[cells.codes]
    if (y < 0).any():
        cell = str(labels[y < 0].iloc[0])
        raise ValueError(
            f"{where(labels, y < 0, source)} holds {cell!r}, which is not among the classes {classes[:10]}"
        )
    return y


def _warn_if_unlearnable(y: np.ndarray, classes: list[str] | None, target: str) -> None:
    if y.min() == y.max():
        log.warning("%s has one value, so nothing can be learnt. Name another with target=, or pass like=.", target)
    elif classes and len(classes) > max(MOST_NUMBERED_CLASSES, len(y) / 4):
        log.warning(
            "%s has %d classes in %d rows, too many to learn. Name another with target=, or pass task='regression'.",
            *(target, len(classes), len(y)),
        )
