"""Splits an estimator's rows into those for training, for validation and for calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .copies import copy_groups

MIN_ROWS = 30
"""A table with fewer different rows is used for training alone."""
MAX_HELD_OUT = 5000
MIN_GROUPS = 9
"""A promise of 90% needs nine independent groups for calibration, however many rows they have."""


class Split(NamedTuple):
    """The row numbers of each part. `calibration_groups` is None if every row is a group by itself."""

    calibration: np.ndarray
    validation: np.ndarray
    training: np.ndarray
    calibration_groups: int | None


def split(x: np.ndarray, y: np.ndarray, groups: np.ndarray | None, fractions: Sequence[float], seed: int) -> Split:
    """Hold out the two `fractions` of the rows at random, for calibration and for validation.

    Copies of a row stay together, and so do the rows of each of the user's `groups`. If `y` holds whole numbers, they
    are classes. Each class is then divided in the same proportions, and is always among the training rows.
    """
    units = copy_groups(x, y)  # A unit is a set of rows that must stay together.
    is_large_enough = units.max() + 1 >= MIN_ROWS
    if groups is not None:
        if pd.isna(groups).any():
            raise ValueError(f"groups is empty at position {pd.isna(groups).argmax()}: give every row a group")
        links = coo_array((np.ones(len(y)), (units, len(y) + pd.factorize(groups)[0])), shape=(2 * len(y),) * 2)
        units = pd.factorize(connected_components(links, directed=False)[1][units])[0]
    count = units.max() + 1
    is_grouped = count < len(y)

    # The units of each class are spread evenly, in random order, along one line. The held-out parts are its start.
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"unit": units, "class": y if y.dtype.kind == "i" else 0})
    by_class = (
        rows.drop_duplicates("unit").sample(frac=1, random_state=random).set_index("unit").groupby("class")["class"]
    )
    places = (by_class.cumcount() + random.random(count)) / by_class.transform("size")
    always_trained = rows.assign(place=rows["unit"].map(places)).sort_values("place").groupby("class")["unit"].last()
    line = places.drop(always_trained.unique()).sort_values().index.to_numpy()

    most = int(MAX_HELD_OUT * count / len(y))
    sizes = [min(most, int(fraction * count)) if is_large_enough else 0 for fraction in fractions]
    if is_grouped and is_large_enough and count >= 3:
        least = (min(MIN_GROUPS, count // 3), 1)
        sizes = [max(size, low) if fraction else 0 for size, low, fraction in zip(sizes, least, fractions, strict=True)]
    calibration, validation, _ = np.split(line, np.cumsum(sizes))
    part = np.select([np.isin(units, calibration), np.isin(units, validation)], [0, 1], default=2)
    own_rows = [np.flatnonzero(part == number) for number in range(3)]
    return Split(own_rows[0], own_rows[1], own_rows[2], len(calibration) if is_grouped else None)
