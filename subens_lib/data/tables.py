"""A CSV file as rows of numbers and a target."""

import csv
import io
import logging
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..support import checks

log = logging.getLogger("subens")

MOST_NUMBERED_CLASSES = 20
_TITLE = "If a title stands above the header, pass skiprows=1, or as many lines as it has"


@dataclass(frozen=True)
class Table:
    x: Tensor
    y: Tensor
    columns: list[str]
    """The names of the columns of `x`."""
    classes: list[str] | None
    """The label that each value of `y` stands for. None in regression."""

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"


def read_csv(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    task: str | None = None,
    decimal: str = ".",
    **options: Any,
) -> Table:
    """`target` is the column to predict, by default the last. `options`, such as `skiprows`, go to pandas.

    Without `task`, text or up to 20 different whole numbers mean classification, and other numbers regression.
    """
    if task is not None:
        checks.one_of("task", task, ("classification", "regression"))
    checks.one_of("decimal", decimal, (".", ","))
    cells = _cells(path, options)
    target = cells.columns[-1] if target is None else target
    if target not in cells:
        raise ValueError(f"{path} has no column {target!r}, only {', '.join(map(repr, cells.columns))}. {_TITLE}")
    labels = cells.pop(target)
    x = np.stack([_numbers(cells[name], decimal, path) for name in cells], axis=1)
    if (labels == "").any():
        raise ValueError(f"{_where(labels, labels == '', path)} is empty")
    if task is None:
        # A column that is mostly numbers has a bad cell, which must not turn every number into a class.
        numeric = pd.to_numeric(labels.str.replace(",", "."), errors="coerce").notna().mean() > 0.5
        values = _numbers(labels, decimal, path) if numeric else np.zeros(1)
        few = (values == values.round()).all() and len(set(values)) <= MOST_NUMBERED_CLASSES
        task = "classification" if few else "regression"
    if task == "regression":
        return Table(torch.tensor(x).float(), torch.tensor(_numbers(labels, decimal, path)), list(cells), None)
    order = pd.DataFrame({"number": pd.to_numeric(labels, errors="coerce"), "text": labels})
    classes = order.sort_values(["number", "text"])["text"].unique().tolist()
    names = pd.Series(classes)
    alike = names[names.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
    if len(alike):
        log.warning("%s: the labels %s look alike, but count as different classes.", path, alike.head(6).tolist())
    return Table(torch.tensor(x).float(), torch.tensor(pd.Index(classes).get_indexer(labels)), list(cells), classes)


def _cells(path: str | os.PathLike[str], options: dict[str, Any]) -> pd.DataFrame:
    """Every cell as text, so that a label such as "NA" or "007" stays what it is."""
    settings: dict[str, Any] = {"engine": "python", "index_col": False} | options
    try:
        text = Path(path).expanduser().read_text(settings.pop("encoding", "utf-8-sig"))
        if not {"sep", "delimiter"} & set(options):
            # Left to itself, pandas may take a space or a letter of the header for the separator.
            header = pd.read_fwf(io.StringIO(text), colspecs=[(0, None)], nrows=0, skiprows=options.get("skiprows"))
            settings["sep"] = csv.Sniffer().sniff(header.columns[0], ",;\t|").delimiter
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, **settings)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text: save it as CSV UTF-8, or pass encoding=, such as 'cp1252'"
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(
            f"{path} is empty, or its rows do not fit its first line, which must be the header ({error}). {_TITLE}"
        ) from error
    cells = cells.fillna("").map(str.strip).rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
    filled = cells != ""
    unnamed = cells.columns.str.fullmatch(r"Unnamed: \d+|")
    cells = cells.loc[filled.any(axis=1), filled.any().to_numpy() | ~unnamed]
    if cells.empty or cells.shape[1] < 2:
        raise ValueError(f"{path} needs a header and rows, with an input column and a target column. {_TITLE}")
    if (unnamed & filled.any().to_numpy()).any():
        raise ValueError(f"a column of {path} has no name. {_TITLE}. If the first numbers the rows, pass index_col=0")
    if cells.columns.has_duplicates:
        raise ValueError(f"{path} has two columns named {cells.columns[cells.columns.duplicated()][0]!r}")
    if not {"names", "header"} & set(options) and cells.columns[:-1].str.fullmatch(r"[-+.,\de]*\d").all():
        raise ValueError(
            f"{path} has no header. Add one or pass names=[...]; if those numbers are names, pass header=0"
        )
    return cells


def _numbers(column: pd.Series, decimal: str, path: object) -> np.ndarray:
    text = column.str.translate(str.maketrans(",.", ".,")) if decimal == "," else column
    values = pd.to_numeric(text, errors="coerce").to_numpy(float)
    bad = ~(np.abs(values) <= np.finfo(np.float32).max)
    if not bad.any():
        return values
    cell = column[bad].iloc[0]
    if not cell:
        raise ValueError(f"{_where(column, bad, path)} is empty")
    if "," in text[bad].iloc[0] and any(map(str.isdigit, cell)):
        hint = f"For decimal {'points' if decimal == ',' else 'commas'}, pass decimal={'.,'[decimal == '.']!r}"
    else:
        hint = f"If it is the column to predict, pass target=; to leave it out, usecols=[the others]. {_TITLE}"
    raise ValueError(f"{_where(column, bad, path)} holds {cell[:40]!r}, which is not a finite number. {hint}")


def _where(column: pd.Series, bad: Any, path: object) -> str:
    return f"{path}: row {column.index[bad][0] + 1} below the header, column {column.name!r},"
