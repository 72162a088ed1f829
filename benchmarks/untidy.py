"""The estimators beside gradient boosting, on generated tables with dates and many categories."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from subens_lib import SubEnsembleClassifier, SubEnsembleRegressor

TEST_ROWS = 5000


def beside_boosting(seeds: tuple[int, ...] = (10, 11, 12), shrink: int = 1, steps: int | None = None) -> pd.DataFrame:
    """The RMSE or the log loss of both, and the seconds that `fit` takes. Each is a mean over the seeds."""
    rows = []
    for seed in seeds:
        for name, frame, y in _tables(np.random.default_rng(seed), shrink):
            for task, truth in (("regression", y), ("classification", y > np.median(y))):
                ours: Any = SubEnsembleRegressor if task == "regression" else SubEnsembleClassifier
                calendar = _with_calendar(frame)
                found = {
                    **_score("our", ours(steps=steps, random_state=seed), frame, truth),
                    **_score("boosting", _boosting(task, calendar, seed), calendar, truth),
                }
                rows.append({"table": name, "rows": len(y) - TEST_ROWS, "task": task, **found})
    means = pd.DataFrame(rows).groupby(["table", "rows", "task"], sort=False).mean()
    return means.assign(ratio=means["our_score"] / means["boosting_score"]).reset_index()


def _tables(random: np.random.Generator, shrink: int) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    def draw(count: int, rows: int, skew: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """A text column with `count` values, and each row's effect. With `skew`, a few values are much commoner."""
        shares = np.arange(1, count + 1) ** -float(skew)
        codes = random.choice(count, rows, p=shares / shares.sum())
        return np.char.add("number ", codes.astype(str)), random.normal(size=count)[codes]

    def times(rows: int, days: int, unit: str) -> pd.Series:
        return pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(random.uniform(0, days, rows), "D")).dt.floor(
            unit
        )

    rows = TEST_ROWS + 1000 // shrink
    day, price = times(rows, 1000, "D"), random.lognormal(0, 0.4, rows)
    y = 2 * (day.dt.day_of_week >= 5) + np.sin(day.dt.day_of_year / 58.1) + 0.7 * day.dt.year - price
    yield "daily sales", pd.DataFrame({"day": day.astype(str), "price": price}), _noisy(y, random)

    rows = TEST_ROWS + 5000 // shrink
    (shop, effect), price = draw(200, rows), random.normal(size=rows)
    yield "200 shops", pd.DataFrame({"shop": shop, "price": price}), _noisy(3 * effect + price, random)

    rows = TEST_ROWS + 2000 // shrink
    frame = pd.DataFrame(random.uniform(size=(rows, 4))).add_prefix("x")
    y = 4 * np.sin(3 * frame["x0"] * frame["x1"]) + 3 * frame["x2"]
    frame = frame.assign(clerk=draw(100, rows)[0], till=draw(30, rows)[0], when=times(rows, 900, "min").astype(str))
    yield "irrelevant columns", frame, _noisy(y, random)

    rows = TEST_ROWS + 20_000 // shrink
    (station, effect), when, rain = draw(100, rows), times(rows, 500, "min"), random.exponential(size=rows)
    is_rush_hour = when.dt.hour.isin([7, 8, 17, 18]) & (when.dt.day_of_week < 5)
    y = (1 + 2 * is_rush_hour) * np.exp(0.4 * effect) / (1 + rain)
    frame = pd.DataFrame({"station": station, "when": when.astype(str), "rain": rain})
    yield "hourly trips", frame, _noisy(y, random)

    rows = TEST_ROWS + 100_000 // shrink
    (product, effect), (town, town_effect), day = draw(5000, rows, skew=0.7), draw(50, rows), times(rows, 700, "D")
    y = 2 * effect + town_effect * (1 + (day.dt.day_of_week == 4)) + (day.dt.day <= 3)
    yield "5,000 products", pd.DataFrame({"product": product, "town": town, "day": day.astype(str)}), _noisy(y, random)


def _noisy(y: Any, random: np.random.Generator) -> np.ndarray:
    """Add noise, so that the best possible R² is about 0.92."""
    return np.asarray(y + random.normal(0, 0.3 * np.std(y), len(y)))


def _with_calendar(frame: pd.DataFrame) -> pd.DataFrame:
    """Boosting takes no dates, so it gets the columns that its user would make of them."""
    frame = frame.copy()
    for name in {"day", "when"} & set(frame):
        dates = pd.to_datetime(frame[name])
        frame[name] = (dates - dates.min()).dt.total_seconds()
        for part in ("day_of_week", "day_of_year", "day", "hour"):
            frame[f"{name} {part}"] = getattr(dates.dt, part)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def _boosting(task: str, frame: pd.DataFrame, seed: int) -> Any:
    """Boosting takes up to 255 categories. A column with more is replaced by the mean target of each category."""
    many = [name for name in frame.select_dtypes("category") if frame[name].nunique() > 255]
    encoder = make_column_transformer((TargetEncoder(), many), remainder="passthrough").set_output(transform="pandas")
    model = HistGradientBoostingRegressor if task == "regression" else HistGradientBoostingClassifier
    return make_pipeline(encoder, model(random_state=seed))


def _score(name: str, model: Any, frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    start = time.perf_counter()
    model.fit(frame[TEST_ROWS:], y[TEST_ROWS:])
    seconds = time.perf_counter() - start
    if y.dtype == bool:
        score = log_loss(y[:TEST_ROWS], model.predict_proba(frame[:TEST_ROWS]))
    else:
        score = root_mean_squared_error(y[:TEST_ROWS], model.predict(frame[:TEST_ROWS]))
    return {f"{name}_score": score, f"{name}_seconds": seconds}
