"""Reads the target of a table, and decides which rows can be trained on. `read_csv` and the estimators share it."""

import logging
import re

import numpy as np
import pandas as pd

from . import dates
from .cells import COMMON, NO_NUMBER, Cells, Notation, first_cell, number_or_text, numbers
from .encoding import holds_quantities

MAX_CLASSES = 20
"""A target with more different numbers than this is a quantity."""
_TOTAL = re.compile(r"\W*((grand )?totals?|sum)\W*(\d+\W*)?", re.IGNORECASE)
log = logging.getLogger("subens")


def task_of(target: pd.Series, notation: Notation, source: str) -> str:
    """Return "classification" or "regression". Refuse a target whose values do not show which it is."""
    if target.dtype.kind in "iuf":
        return "regression"  # It was read as numbers because it has many different values.
    cells = Cells(target)
    texts = cells.filled()
    where = f"{source}: the target {target.name!r}"
    if len(texts) > MAX_CLASSES and dates.format_of(texts, True, where):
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
    if not exact and not any(isinstance(number_or_text(name), str) for name in names if name.lower() not in NO_NUMBER):
        common = set(cells.texts[cells.counts >= COMMON * len(target)])
        names = [name for name in names if name.lower() not in NO_NUMBER or (name in common and name.lower() == "none")]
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
    """Refuse a table in which one of the last rows sums up those above it, as its label or its numbers show."""
    last_rows = frame.iloc[-4:]
    found = []
    for name, column in frame.select_dtypes(["object", "string"]).items():
        for row, cell in enumerate(last_rows[name], start=len(frame) - len(last_rows)):
            if isinstance(cell, str) and _TOTAL.fullmatch(cell) and (column == cell).sum() == 1:
                found.append(row)
        if pd.to_numeric(last_rows[name], errors="coerce").notna().any():  # A target is often read as text.
            cells = Cells(column)
            frame = frame.assign(**{str(name): Notation().parse(cells.texts).to_numpy()[cells.codes]})
    values = np.nan_to_num(frame.select_dtypes("number", exclude="timedelta").to_numpy(float, na_value=np.nan))
    for row in range(max(4, len(frame) - 4), len(frame)):
        is_sum = np.isclose(values[row], values[:row].sum(0), rtol=5e-4, atol=0)
        # A sum of many rows is far larger than each of them, which the next number of a series is not.
        if (np.abs(values[row, is_sum]) > 2.5 * np.abs(values[:row, is_sum]).max(0)).any():
            found.append(row)
    if found:
        raise ValueError(
            f"{source}: row {frame.index[min(found)]} looks like the totals of the rows above it. Remove it, or "
            f"read the file with skipfooter={len(frame) - min(found)}. If it is an ordinary row, move it up"
        )
