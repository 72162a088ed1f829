"""Reads the target of a table, and decides which rows can be trained on. `read_csv` and the estimators share it."""

import logging

import numpy as np
import pandas as pd

from . import dates
from .cells import NO_NUMBER, Cells, Notation, first_cell, number_or_text, numbers
from .encoding import holds_quantities

MAX_CLASSES = 20
"""A target with more different numbers than this is a quantity."""
_SUMS = ("total", "totals", "grand total", "sum", "average", "mean")
log = logging.getLogger("subens")


def task_of(target: pd.Series, notation: Notation, source: str) -> str:
    """Return "classification" or "regression". Refuse a target whose values do not show which it is."""
    if target.dtype.kind in "iuf":
        return "regression"  # It was read as numbers because it has many different values.
    cells = Cells(target)
    texts = cells.filled()
    where = f"{source}: the target {target.name!r}"
    if len(texts) > MAX_CLASSES and dates.format_of(texts.iloc[:1000], where):
        raise ValueError(f"{where} holds dates or durations. Convert them to numbers, such as days")
    if len(set(cells.labels()) - {""}) < 2:
        raise ValueError(f"{where} has one value or none. Name another column with target=, or pass like= or task=")
    values = notation.parse(texts)
    is_measured = len(texts) > MAX_CLASSES or texts.str.contains(r"[.,]").any()
    if values.isna().any() and is_measured and holds_quantities(target, cells, notation):
        return "regression"  # Reading the target then refuses the cell that is not a number.
    if values.isna().any() or len(texts) < 2 or (len(texts) <= MAX_CLASSES and texts.str.match(r"0\d").any()):
        if len(texts) > max(MAX_CLASSES, len(target) / 4):
            raise ValueError(
                f"{where} has {len(texts):,} different texts in {len(target):,} rows. Name another column with "
                "target=. If those really are the classes, pass task='classification'"
            )
        return "classification"
    counts = cells.counts[texts.index].groupby(values).sum()
    if len(counts) > MAX_CLASSES or (values != values.round()).any():
        return "regression"
    # Numbered classes start at 0 or 1 and have no gap. So do counts, but the highest counts are rare.
    are_numbered = counts.index[0] in (0, 1) and counts.index[-1] - counts.index[0] == len(counts) - 1
    if len(counts) <= 2 or (are_numbered and len(counts) <= 10 and 3 * counts.min() >= counts.max()):
        return "classification"
    raise ValueError(
        f"{where} has {len(counts)} different whole numbers, which could be classes or quantities such as counts. "
        "Pass task='classification' or task='regression'"
    )


def classes_of(target: pd.Series, exact: bool = False, as_numbers: bool = False) -> list[str]:
    """Return the names of the classes: numbers by value, and then texts in alphabetical order.

    `exact` keeps texts apart that differ only in case. `as_numbers` makes 1 and 1.0 one class, spelt as the shorter.
    """
    cells = Cells(target)
    names = sorted(set(cells.labels(exact)) - {""}, key=lambda name: (-len(name), name))
    if as_numbers:
        names = list({number_or_text(name): name for name in names}.values())
    filled = [name for name in names if name.lower() not in NO_NUMBER]
    if not exact and not any(isinstance(number_or_text(name), str) for name in filled):
        names = filled
    table = pd.DataFrame({"number": pd.to_numeric(pd.Series(names), errors="coerce"), "text": names})
    return table.sort_values(["number", "text"])["text"].tolist()


def split_off(
    frame: pd.DataFrame, target: pd.Series, classes: list[str] | None, notation: Notation, source: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the rows of `frame` that have a target, and their targets: positions in `classes`, or else numbers."""
    if classes is None:
        if target.dtype.kind in "mM":
            raise ValueError(f"{source}: the target holds dates or durations. Convert them to numbers, such as days")
        y = numbers(target, notation, source)
        is_empty = np.isnan(y)
    else:
        cells = Cells(target)
        y = cells.positions(classes, as_numbers=True)
        is_empty = y < 0
        if (unknown := is_empty & np.isin(cells.codes, cells.filled().index)).any():
            raise ValueError(f"{first_cell(target, unknown, source)}, which is not among the classes {classes[:10]}")
    if is_empty.all():
        raise ValueError(f"{source}: the target {target.name!r} is empty or NaN in every row")
    if not is_empty.any():
        return frame, y
    log.info("%s: %d rows have no target, and are left out.", source, is_empty.sum())
    return frame[~is_empty], y[~is_empty]


def refuse_totals(frame: pd.DataFrame, source: str) -> None:
    """Refuse a table whose last row sums up the others. Either its label says so, or its numbers are their sums."""
    last = frame.iloc[-1]
    labelled = [name for name, cell in last.items() if isinstance(cell, str) and cell.strip(": ").lower() in _SUMS]
    is_labelled = any((frame[name] == last[name]).sum() == 1 for name in labelled)
    are_sums = []
    for _, column in frame.select_dtypes("number", exclude="timedelta").items():
        values = column.to_numpy(float, na_value=np.nan)
        if not np.isnan(values[-1]) and np.count_nonzero(others := np.nan_to_num(values[:-1])) >= 4:
            are_sums.append(abs(values[-1]) > np.abs(others).max() and np.isclose(values[-1], others.sum(), rtol=5e-4))
    if is_labelled or sum(are_sums) >= max(1, len(are_sums) / 3):
        raise ValueError(
            f"{source}: the last row looks like the totals of the others. Remove it, or read the file with "
            "skipfooter=1. If it is an ordinary row, move it up"
        )
