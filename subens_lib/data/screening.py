"""Finds the text columns and the cycles of dates that seem to say nothing about the target.

Each of them becomes many inputs. With few rows, a network uses those to memorise its training rows, and learns less.
"""

import numpy as np
import pandas as pd
from scipy import stats

from . import dates
from .encoding import Encoding

MIN_WIDTH = 7
"""A column that becomes fewer inputs than this does little harm."""
MAX_ROWS = 20_000
SIGNIFICANCE = 0.002


def unrelated_inputs(x: np.ndarray, y: np.ndarray, encoding: Encoding) -> list[int]:
    """Return the positions of the inputs `x` whose categories do not differ in their mean target `y`.

    This is an analysis of variance. The effects of the other columns are removed first, so that they hide no weak one.
    """
    blocks = []  # Each has its inputs, and those among them that are one-hot.
    for column, place in encoding.places():
        inputs = list(range(place.start, place.stop))
        if column.fill is None:
            blocks.append((inputs, inputs))
        start = 1 + column.marks_empty
        for names in (dates.CYCLES[cycle] for cycle in column.cycles):
            own = inputs[start : start + len(names)]
            blocks.append((own, [one for one, name in zip(own, names, strict=True) if name.startswith("is ")]))
            start += len(names)
    blocks = [(inputs, one_hot) for inputs, one_hot in blocks if one_hot]
    if all(len(inputs) < MIN_WIDTH for inputs, _ in blocks):
        return []

    groupings = [x[:, one_hot] @ np.arange(1, len(one_hot) + 1) for _, one_hot in blocks]
    groupings += [pd.Series(x[:, one]).rank(pct=True).to_numpy() // 0.1001 for one in encoding.numeric[:100]]
    residuals = pd.get_dummies(y, dtype=float).iloc[:, :32] if y.dtype.kind == "i" else pd.DataFrame(y)
    residuals = residuals - residuals.mean()
    is_related = np.zeros(len(groupings), dtype=bool)
    for _ in range(3):
        for number in np.flatnonzero(~is_related):
            means = residuals.groupby(groupings[number]).transform("mean")
            groups = len(np.unique(groupings[number]))
            if 1 < groups < len(y):
                ratio = (means.pow(2).sum() / (groups - 1)) / ((residuals - means).pow(2).sum() / (len(y) - groups))
                is_related[number] = stats.f.sf(ratio.max(), groups - 1, len(y) - groups) * len(ratio) < SIGNIFICANCE
            if is_related[number]:
                residuals = residuals - means
    unrelated = (inputs for (inputs, _), related in zip(blocks, is_related, strict=False) if not related)
    return [one for inputs in unrelated if len(inputs) >= MIN_WIDTH for one in inputs]
