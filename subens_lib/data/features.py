"""Prepares a table for the estimators' networks. It scales the encoded columns, and summarises large text columns."""

import numpy as np
import pandas as pd

from .cells import Cells, Notation
from .encoding import Encoding, repeated_values
from .inputs import is_constant

MAX_VALUES = 255
"""The most values of a text column that get a column each. A text column with more is called large."""
MAX_MEANS = 32
FOLDS = 10
MUTED = 1e-3


class Features:
    """Turns a table into the inputs of a network. `learn` uses no targets, so it may see every row."""

    def __init__(self) -> None:
        self.means: dict[str, pd.DataFrame] = {}
        """For each large text column, the mean target of each of its values."""
        self.muted: list[int] = []
        """The inputs that are made too small to matter. They still show whether a category is known."""

    def learn(self, frame: pd.DataFrame) -> np.ndarray:
        """Choose the encoding and the scaling, and return the inputs for `frame`."""
        self.exact = [
            name
            for name, column in frame.select_dtypes("category").items()
            if not column.cat.categories.astype(str).str.match(r"\d{4}-\d\d-\d\d").all()  # Dates stay dates.
        ]
        self.encoding = Encoding.learn(frame, Notation(), "X", self.exact, MAX_VALUES)
        encoded = self.encoding.apply(frame, "X")
        quantities = encoded[:, self.encoding.numeric]
        is_empty = quantities == self.encoding.empty_row()[:, self.encoding.numeric]
        self.centre, self.scale = _centre_and_scale(np.where(is_empty, np.nan, quantities))
        return self.scaled(encoded)

    def learn_means(self, frame: pd.DataFrame, y: np.ndarray, training: np.ndarray) -> np.ndarray | None:
        """Give each large text column an added one, with the mean target of its value among the `training` rows.

        This is known as target encoding. A training row gets the mean of rows in other folds, since its own target
        would give the answer away. Return the new inputs for `frame`, or None if no column is large.
        """
        added: dict[str, np.ndarray] = {}
        for column in (column for column in self.encoding.columns if len(column.values) >= 64):
            cells = Cells(frame[column.name])
            values = repeated_values(cells, column.name in self.exact)
            if len(values) == len(column.values):
                continue
            targets = pd.get_dummies(y, dtype=float).iloc[:, 1:MAX_MEANS] if y.dtype.kind == "i" else pd.DataFrame(y)
            targets = targets.add_prefix(f"{column.name}, mean target ") - targets.iloc[training].mean().to_numpy()
            codes = cells.positions(values)
            folds = np.full(len(y), -1)
            folds[training] = np.arange(len(training)) % FOLDS
            means = np.empty(targets.shape)
            for fold in (*range(FOLDS), -1):  # The last round uses all training rows, for every other row.
                others = (folds >= 0) & (folds != fold)
                groups = targets[others].groupby(codes[others])
                # One more row with the overall mean, which is 0, keeps a small group from getting an extreme one.
                by_value = groups.sum().div(groups.size() + 1, axis=0).reindex(range(len(values)), fill_value=0.0)
                means[folds == fold] = by_value.reindex(codes[folds == fold])
            self.means[column.name] = by_value.set_axis(values)
            added |= dict(zip(targets, means.T, strict=True))
        return self.learn(frame.assign(**added)) if added else None

    def apply(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the inputs for new rows."""
        for name, means in self.means.items():
            rows = means.reset_index(drop=True).reindex(Cells(frame[name]).positions(list(means.index)))
            frame = frame.assign(**{label: column.to_numpy() for label, column in rows.items()})
        return self.scaled(self.encoding.apply(frame, "X"))

    def scaled(self, encoded: np.ndarray) -> np.ndarray:
        """Standardise the quantities in place. arcsinh shrinks far values, so that they do not dominate training."""
        numeric = self.encoding.numeric
        encoded[:, numeric] = 3 * np.arcsinh((encoded[:, numeric] - self.centre) / self.scale / 3)
        encoded[:, self.muted] *= MUTED
        return encoded


def _centre_and_scale(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and a scale that outliers do not affect. NaN does not count.

    The scale comes from the quartiles, or from the range if the quartiles coincide. A constant column gets a huge
    scale, so that a change in it hardly reaches the network.
    """
    lowest, lower_quartile, median, upper_quartile, highest = (
        np.nanquantile(x, [0, 0.25, 0.5, 0.75, 1], axis=0).reshape(5, -1) if x.size else np.empty((5, 0))
    )
    full_range = highest - lowest
    quartile_range = upper_quartile - lower_quartile
    # The quartiles of a Gaussian lie 1.35 standard deviations apart.
    scale = np.where(quartile_range > 1e-6 * full_range, quartile_range / 1.35, full_range / 2)
    return median, np.where(is_constant(full_range, median), 1e6 * (np.abs(median) + 1), scale)
