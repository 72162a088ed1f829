"""Reads dates and durations, and describes a date by its place in the day, the week, the month and the year."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .cells import Cells, first_cell

DURATION = "duration"
DATES = {None: "date", True: "date, day first", False: "date, month first"}
"""The formats of dates, by whether the day comes first in a date such as 01/02/2024."""
ORIGIN = pd.Timestamp("2020-01-01")
"""Dates are counted in days from here. A recent origin leaves more of float32's digits for the time of day."""
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:$|[T ])|(?:19|20)\d\d-\d\d$"
_YEAR_LAST = r"^(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)($|,? .*)"
"""It leaves out versions such as 1.2.10."""
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NAMED_MONTH = rf"(?i)(?:[a-z]+day,? |[a-z]{{3}},? )?(?:\d\d?\w*?\W?{_MONTH}\W*\d\d|{_MONTH}\W+(?:\d.*)?\d{{4}})"
_CLOCK = r"(?i)(?:-?\d+ days?,? \+?)?\d+:\d\d(?::[\d.]+)?(?: ?[ap]m)?$"
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d:?\d\d)$"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
CYCLES = {
    "week": [f"is a {day}" for day in _WEEKDAYS],
    "month": ["day of the month"],
    "year": ["sine of the year", "cosine of the year", *(f"is in month {month}" for month in range(1, 13))],
    "day": ["sine of the day", "cosine of the day", *(f"is in hour {hour}" for hour in range(24))],
}
"""The names of the columns that describe a date's place in each cycle."""


def format_of(texts: pd.Series, dayfirst: bool | None, where: str) -> str | None:
    """Return the format in which most of these distinct texts are dates or durations, or None if there is none."""
    sample = texts.iloc[:200]
    needed = 0.5 if len(texts) > 20 else 0.99  # A few values, such as 8:30 and "all day", are categories.
    if sample.str.match(_CLOCK).mean() > needed:
        return DURATION
    if not (_parse(sample, DATES[True]).notna() | _parse(sample, DATES[False]).notna()).mean() > needed:
        return None
    parts = texts.str.extract(_YEAR_LAST).dropna()
    if dayfirst is None and len(parts):
        highest = parts[[0, 1]].astype(int).max()
        if highest.max() <= 12:
            raise ValueError(
                f"{where} has dates such as {texts[parts.index[0]]!r}, in which the day or the month could come first. "
                "Pass dayfirst=True or False to read_csv, or convert the column with pandas.to_datetime"
            )
        dayfirst = bool(highest[0] > 12)
    return DATES[dayfirst]


def has_zone(column: pd.Series) -> bool:
    """Whether the dates of a column say in which time zone they are."""
    return bool(Cells(column.dropna().iloc[:20]).texts.str.contains(_ZONE).any())


def days(column: pd.Series, time_format: str, dayfirst: bool | None, source: str) -> np.ndarray:
    """Return durations in days, or dates in days since `ORIGIN`. An empty cell gives NaN, and a bad one is refused."""
    if column.dtype.kind == ("m" if time_format == DURATION else "M"):
        return _in_days(column).to_numpy()
    cells = Cells(column)
    texts = cells.filled()
    if time_format != DURATION and dayfirst is not None:
        time_format = DATES[dayfirst]
    elif time_format == DATES[None] and texts.str.match(_YEAR_LAST).any():  # Training did not show the order.
        time_format = format_of(texts, None, f"{source}: column {column.name!r}") or time_format
    parsed = _parse(texts.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", regex=True), time_format)
    bad = np.isin(cells.codes, texts.index[parsed.isna()])
    if bad.any():
        raise ValueError(
            f"{first_cell(column, bad, source)}, which is not a {time_format}. Correct the cell, or empty it. "
            "If the column is text, give it the dtype 'category'"
        )
    return parsed.reindex(cells.texts.index).to_numpy()[cells.codes]


def cycles_of(values: np.ndarray) -> tuple[str, ...]:
    """Choose the cycles for dates, given in days: those that the dates pass through more than once."""
    span = np.ptp(values)
    has_times = np.ptp(values % 1) > 1.01 / 24  # Local midnight moves by an hour in summer.
    is_used = {"week": span > 7, "month": span > 62, "year": span > 366, "day": span > 1 and has_times}
    return tuple(name for name in CYCLES if is_used[name])


def places_in_cycles(values: np.ndarray, cycles: Sequence[str]) -> np.ndarray:
    """Return the columns of `CYCLES` for dates that are given in days. An empty date gets zeros."""
    seconds = (np.nan_to_num(values) * 86400).round().astype("timedelta64[s]")
    dates = pd.DatetimeIndex(ORIGIN.to_datetime64().astype("datetime64[s]") + seconds)
    columns = []
    if "week" in cycles:
        columns.append(np.eye(7)[dates.day_of_week])
    if "month" in cycles:
        columns.append((dates.day - 16) / 8)
    if "year" in cycles:
        columns += [*_on_a_circle(values / 365.2425), np.eye(12)[dates.month - 1]]
    if "day" in cycles:
        columns += [*_on_a_circle(values), np.eye(24)[dates.hour]]
    return np.where(np.isnan(values)[:, None], 0.0, np.column_stack(columns))


def _on_a_circle(turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)


def _parse(texts: pd.Series, time_format: str) -> pd.Series:
    """Return the days that each text stands for, or NaN."""
    if time_format == DURATION:
        texts = texts.where(texts.str.match(_CLOCK), "")
        with_seconds = texts.mask(texts.str.count(":") == 1, texts + ":00")
        is_clock = texts.str.contains("m", case=False)  # As in 3:04 PM.
        spans = _in_days(pd.to_timedelta(with_seconds.mask(is_clock, ""), errors="coerce"))
        return spans.fillna(_parse(f"{ORIGIN.date()} " + texts[is_clock], DATES[None]))

    def year_first(found: Any) -> str:
        first, second, year, clock = found.groups()
        century = "" if len(year) == 4 else "20" if year < "40" else "19"
        day, month = (first, second) if time_format == DATES[True] else (second, first)
        return f"{century}{year}-{month:0>2}-{day:0>2}{clock.lstrip(',')}"

    if time_format != DATES[None]:
        texts = texts.str.replace(_YEAR_LAST, year_first, regex=True)
    is_year_first = texts.str.match(_YEAR_FIRST)
    parsed = _in_days(pd.to_datetime(texts.where(is_year_first), format="ISO8601", errors="coerce", utc=True))
    # The slow parser reads the names of months, and AM and PM. It would swap an impossible month with the day.
    rest = texts[parsed.isna()]
    rest = rest[rest.str.match(_NAMED_MONTH) | rest.str.match(r"\d{4}\W(?:0?\d|1[0-2])\W\d+ ")]
    return parsed.fillna(_in_days(pd.to_datetime(rest, format="mixed", errors="coerce", utc=True)))


def _in_days(times: pd.Series) -> pd.Series:
    if times.dtype.kind == "M":
        times = pd.to_datetime(times, utc=True).dt.tz_localize(None) - ORIGIN
    return times.dt.total_seconds().astype(float) / 86400
