"""95% intervals that cover both the luck of the test examples and the luck of training.

An estimate carries each source of its luck as a sample whose mean would have that source's variance: for the test set,
the examples' shares of the score; for the members, the jackknife's pseudo-values. Estimates add and subtract, source by
source, so a difference on the same examples is paired. The sources' variances then add up, and Student's t takes
Satterthwaite's degrees of freedom.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..support import checks
from . import arrays
from .pooling import classify
from .scores import per_example

GROUPS = 15
"""The jackknife leaves out one member at a time, or of a larger ensemble one of this many groups."""
LEAST_REPEATS = 3
"""Two repeats say next to nothing about their own spread."""
SCORES = ("error_pct", "nll", "nll_one_vs_rest", "brier")
_SETS = ("ID examples", "OOD examples")

Shares = Sequence[Tensor]
"""Each example's share of a score. There is a tensor for the ID set, and maybe one for OOD. Each has it as its mean."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    value: float
    luck: Mapping[Hashable, np.ndarray]

    def __add__(self, other: "Estimate") -> "Estimate":
        luck = dict(self.luck)
        for source, sample in other.luck.items():
            luck[source] = luck[source] + sample if source in luck else sample
        return Estimate(self.value + other.value, luck)

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, {source: sample * factor for source, sample in self.luck.items()})

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def interval(self) -> Interval:
        from scipy import stats

        samples = [sample for sample in self.luck.values() if len(sample) > 1]
        variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
        if variances.sum() == 0:
            return Interval(self.value, self.value, self.value)
        weights = variances / variances.sum()
        freedom = 1 / sum(weight**2 / (len(sample) - 1) for weight, sample in zip(weights, samples, strict=True))
        half = float(stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum()))
        return Interval(self.value, self.value - half, self.value + half)


def estimate(shares: Shares, reduced: Sequence[float], ensemble: Hashable, members: int) -> Estimate:
    """A score, from its shares and from its value in each round of the jackknife of the ensemble so named."""
    luck: dict[Hashable, np.ndarray] = {
        name: share.double().numpy() for name, share in zip(_SETS, shares, strict=False)
    }
    groups = min(members, GROUPS)
    # The root gives a group that has no round as much luck as each of those that have one.
    luck[ensemble] = (1 - groups) * math.sqrt(len(reduced) / groups) * np.array(reduced)
    return Estimate(float(shares[0].double().mean()), luck)


def rounds(members: int) -> dict[int, list[int]]:
    """For each group that the jackknife leaves out, the members that stay. A single member has no round.

    Member 1 always stays, if two others are there to show the spread. In a sub-ensemble it is the base network, which
    differs from the later heads by its training and not by luck: their NLL can be twice its own.
    """
    first = 0 if members == 2 else 1
    return {group: [i for i in range(members) if i % GROUPS != group] for group in range(first, min(members, GROUPS))}


def jackknife(
    score: Callable[[list[int]], Mapping[str, Shares]], members: int, ensemble: Hashable
) -> dict[str, Estimate]:
    """`score` gives the shares of some scores, for the ensemble of the members whose numbers it is passed."""
    reduced = [score(kept) for kept in rounds(members).values()]
    return estimates(score(list(range(members))), reduced, ensemble, members)


def estimates(
    whole: Mapping[str, Shares], reduced: Sequence[Mapping[str, Shares]], ensemble: Hashable, members: int
) -> dict[str, Estimate]:
    return {
        name: estimate(shares, [float(own[name][0].mean()) for own in reduced], ensemble, members)
        for name, shares in whole.items()
    }


def over_seeds(each: Sequence[Estimate]) -> Estimate:
    """The mean of repeats on the same examples. With enough of them, their spread stands for all luck of training."""
    mean = sum(each[1:], each[0]) * (1 / len(each))
    if len(each) < LEAST_REPEATS:
        return mean
    examples = {source: sample for source, sample in mean.luck.items() if source in _SETS}
    return Estimate(mean.value, examples | {"seeds": np.array([one.value for one in each])})


def of_repeats(values: Sequence[float] | np.ndarray) -> Interval:
    """Student's interval for a mean. Too few values give no interval."""
    found = Estimate(float(np.mean(values)), {"repeats": np.asarray(values, dtype=float)})
    return found.interval() if len(values) >= LEAST_REPEATS else Interval(found.value, math.nan, math.nan)


def ratio(top: Estimate, bottom: Estimate) -> Interval:
    """By the delta method. If `bottom` cannot be told from zero, the ratio could be anything, and has no interval."""
    value = top.value / bottom.value if bottom.value else math.nan
    below = bottom.interval()
    if not (below.low > 0 or below.high < 0):
        return Interval(value, math.nan, math.nan)
    return Estimate(value, ((top - bottom * value) * (1 / bottom.value)).luck).interval()


def difference(logits: Any, other_logits: Any, labels: Any, score: str = "nll") -> Interval:
    """One ensemble's score minus another's on the same examples, as (value, low, high) with a 95% interval.

    It covers the luck of the examples, and by a jackknife that of the members. It leaves out what a side's members
    share, such as their trunk, and the luck of a side that has only one.
    """
    checks.one_of("score", score, SCORES)

    def scored(values: Any, side: str) -> Estimate:
        own = arrays.logits(values).cpu().double()

        def shares(kept: list[int]) -> dict[str, Shares]:
            return {score: [per_example(classify(own[kept]).probs, labels)[score]]}

        return jackknife(shares, len(own), side)[score]

    return (scored(logits, "first") - scored(other_logits, "second")).interval()
