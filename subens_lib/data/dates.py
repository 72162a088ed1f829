"""Reads dates and durations, and describes a date by its place in the day, the week, the month and the year."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .cells import Cells, first_cell

ISO = "ISO8601"
DURATION = "duration"
ORIGIN = pd.Timestamp("2020-01-01")
"""Dates are counted in days from here. A recent origin leaves more of float32's digits for the time of day."""
_SHORT_YEARS = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
CYCLES = {
    "week": [f"is a {day}" for day in _WEEKDAYS],
    "month": ["day of the month"],
    "year": ["sine of the year", "cosine of the year", *(f"is in month {month}" for month in range(1, 13))],
    "day": ["sine of the day", "cosine of the day", *(f"is in hour {hour}" for hour in range(24))],
}
"""The names of the columns that describe a date's place in each cycle."""


def format_of(texts: pd.Series, where: str) -> str | None:
    """Return the format in which most of these distinct texts are dates or durations, or None if there is none."""
    if texts.str.match(r"\d{4}-\d\d(-\d\d|$)").mean() > 0.5 and _parse(texts, ISO).notna().mean() > 0.5:
        return ISO
    if texts.str.fullmatch(r"(-?\d+ days?,? \+?)?\d+:\d\d(:[\d.]+)?").mean() > 0.5:
        return DURATION
    examples = texts[texts.str.contains(r"\d[-/., ]+\w+[-/., ]+\d|^[A-Za-z]+ (?:\d+,? )?\d{4}")]
    if len(examples) <= len(texts) / 2:
        return None
    with warnings.catch_warnings(action="ignore"):  # pandas warns if the text contradicts `dayfirst`.
        guesses = [guess_datetime_format(examples.iloc[0], dayfirst) for dayfirst in (False, True)]
    formats = [guess for guess in guesses if guess and "%Y" in guess and not guess.startswith("%Y/%d")]
    if not formats and len(texts) > 12:  # A few texts such as 1.2.10 are more likely to be versions.
        clock = ("", " %H:%M", " %H:%M:%S")[min(2, examples.iloc[0].count(":"))]
        formats = [day + clock for day in _SHORT_YEARS]
    if not formats:
        return None
    readings = {one: _parse(texts, one) for one in formats}
    best, *others = sorted(readings, key=lambda one: -readings[one].count())
    if readings[best].count() <= len(texts) / 2:
        return None
    if others and readings[others[0]].count() == readings[best].count():
        raise ValueError(
            f"{where} has dates such as {examples.iloc[0]!r}, in which the day or the month could come first. Pass "
            "parse_dates=[its name] and dayfirst=True or False to read_csv or pandas.read_csv"
        )
    return best


def days(column: pd.Series, time_format: str, source: str) -> np.ndarray:
    """Return durations in days, or dates in days since `ORIGIN`. An empty cell gives NaN, and a bad one is refused."""
    if column.dtype.kind == ("m" if time_format == DURATION else "M"):
        return _in_days(column).to_numpy()
    cells = Cells(column)
    texts = cells.filled()
    parsed = _parse(texts, time_format)
    if time_format != DURATION and len(texts) and parsed.isna().all():  # A second file may have another format.
        parsed = _parse(texts, format_of(texts.iloc[:1000], f"{source}: column {column.name!r}") or time_format)
    bad = np.isin(cells.codes, texts.index[parsed.isna()])
    if bad.any():
        kind = "a duration" if time_format == DURATION else f"a date in the format {time_format}"
        raise ValueError(f"{first_cell(column, bad, source)}, which is not {kind}. Convert it to one, or empty it")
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
    if time_format == DURATION:
        with_seconds = texts.mask(texts.str.count(":") == 1, texts + ":00")
        return _in_days(pd.to_timedelta(with_seconds.where(texts.str.contains(":")), errors="coerce"))
    if time_format == ISO:
        texts = texts.where(texts.str.contains("-"))  # ISO 8601 would take a bare number for a year.
    return _in_days(pd.to_datetime(texts, format=time_format, errors="coerce", utc=True))


def _in_days(times: pd.Series) -> pd.Series:
    if times.dtype.kind == "M":
        times = pd.to_datetime(times, utc=True).dt.tz_localize(None) - ORIGIN
    return times.dt.total_seconds().astype(float) / 86400
