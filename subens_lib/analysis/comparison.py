"""`differences.csv`: each ensemble's scores minus those of its references, with 95% intervals."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from ..metrics.intervals import LEAST_REPEATS, Estimate, over_seeds
from ..study.outputs import Outputs
from . import pools

COLUMNS = ["method", "members", "score", "against", "difference", "low", "high"]


class Comparison:
    """Collects estimates, one seed after another."""

    def __init__(self, outputs: Outputs, least: int = 1) -> None:
        self._outputs, self._least = outputs, least
        self._found: dict[tuple[str, int, str], list[Estimate]] = defaultdict(list)

    def add(self, method: str, m: int, scores: Mapping[str, Estimate]) -> None:
        for score, estimate in scores.items():
            self._found[method, m, score].append(estimate)

    def table(self) -> pd.DataFrame:
        rows = []
        for (method, m, score), own in self._found.items():
            for against, other, size in self._references(method, m):
                if (other, size) != (method, m) and (theirs := self._found.get((other, size, score))):
                    gaps = [a - b for a, b in zip(own, theirs, strict=True)]
                    rows.append((method, m, score, against, *over_seeds(gaps).interval()))
        seeds = self._outputs.seeds
        training = f"{seeds} seeds" if seeds >= LEAST_REPEATS else "members"
        return pd.DataFrame(rows, columns=COLUMNS).assign(interval=f"95% over examples and {training}")

    def _references(self, method: str, m: int) -> Iterator[tuple[str, str, int]]:
        """(name, method, M): DE, every other cut at the largest M that both have, and the smallest ensemble."""
        largest = {ensemble.method: most for ensemble, most in self._outputs.largest.items()}
        cuts = list(pools.cuts(self._outputs))
        for cut in cuts:
            if cut == "DE" or m == min(largest[method], largest[cut]):
                yield cut, cut, m
        # One Monte Carlo sample is worse than one plain network, and would flatter the gain from more.
        yield f"M = {self._least}", method if method in cuts else cuts[0], self._least
