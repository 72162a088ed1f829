"""95% intervals: Student's over the seeds, or with one seed a paired bootstrap over the test examples."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from ..plan import Method

RESAMPLES = 1000
_ENDS = (0.025, 0.975)
COLUMNS = ["method", "members", "score", "against", "difference", "low", "high", "interval"]

Shares = list[Tensor]
"""Each example's share of a score: a tensor per sample of examples (ID and OOD are two), whose mean is the score."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def interval(statistic: Callable[..., np.ndarray], *scores: Sequence[Shares]) -> Interval:
    """For a function of several scores, each given by its shares for each seed. It gets an array per score."""
    seeds = [
        [np.stack(sample, axis=1).astype(np.float32) for sample in zip(*seed, strict=True)]
        for seed in zip(*scores, strict=True)
    ]
    means = np.array([samples[0].mean(0, dtype=np.float64) for samples in seeds])
    with np.errstate(divide="ignore", invalid="ignore"):  # a share of no gain at all is not a number
        values = statistic(*means.T)
        value = float(values.mean())
        if len(values) > 1:
            return Interval(value, value - float(half_width(values)), value + float(half_width(values)))
        return Interval(value, *np.quantile(statistic(*(means + _moves(seeds[0])).T), _ENDS).tolist())


class Comparison:
    """Collects each example's share of a score, and compares each ensemble with DE and with its own smallest size.

    At the largest size, it is also compared with every other cut.
    """

    def __init__(self) -> None:
        self._shares: dict[tuple[str, int, str], list[list[np.ndarray]]] = defaultdict(list)

    def add(self, method: Method, m: int, score: str, *shares: Tensor) -> None:
        self._shares[method.method, m, score].append([share.float().numpy() for share in shares])

    def table(self) -> pd.DataFrame:
        rows, gaps = [], []
        sizes = sorted({m for _, m, _ in self._shares})
        cuts = list(dict.fromkeys(method for method, _, _ in self._shares if not method.startswith("MC-")))
        for (method, m, score), own in self._shares.items():
            references = {cut: (cut, m, score) for cut in (cuts if m == sizes[-1] else ["DE"])}
            for against, other in (references | {f"M = {sizes[0]}": (method, sizes[0], score)}).items():
                if other != (method, m, score) and other in self._shares:
                    rows.append((method, m, score, against))
                    pairs = zip(own, self._shares[other], strict=True)
                    gaps.append([[a - b for a, b in zip(*pair, strict=True)] for pair in pairs])
        if not rows:
            return pd.DataFrame(columns=COLUMNS)
        means = np.array([[seed[0].mean(dtype=np.float64) for seed in gap] for gap in gaps])
        difference, seeds = means.mean(1), means.shape[1]
        if seeds > 1:
            half = half_width(means)
            low, high, kind = difference - half, difference + half, f"95% over {seeds} seeds"
        else:
            samples = zip(*(gap[0] for gap in gaps), strict=True)
            low, high = difference + np.quantile(_moves([np.stack(s, axis=1) for s in samples]), _ENDS, axis=0)
            kind = "95% paired bootstrap"
        table = pd.DataFrame(rows, columns=COLUMNS[:4])
        return table.assign(difference=difference, low=low, high=high, interval=kind)


def half_width(values: np.ndarray) -> np.ndarray:
    """Half of Student's 95% interval for the mean over the last axis."""
    n = values.shape[-1]
    return stats.t.ppf(0.975, n - 1) * values.std(-1, ddof=1) / np.sqrt(n)


def _moves(samples: list[np.ndarray]) -> np.ndarray:
    """How far the column means of (N, K) samples move, each time that the examples are redrawn."""
    random, moves = np.random.default_rng(0), np.zeros((RESAMPLES, samples[0].shape[1]))
    for sample in samples:
        n, centred = len(sample), sample - sample.mean(0)
        for start in range(0, RESAMPLES, 50):
            counts = np.stack([np.bincount(random.integers(n, size=n), minlength=n) for _ in range(50)])
            moves[start : start + 50] += counts.astype(np.float32) @ centred / n
    return moves
