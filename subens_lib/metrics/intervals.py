"""95% confidence intervals that include the variation between test examples and between training runs.

An `Estimate` is a score together with one sample for each source of its variance. Each sample is built so that its
mean has the variance of that source. For the test set, the sample is the score of each example. For the members, it
comes from the jackknife, which scores the ensemble again with each member left out in turn.

Estimates are added and subtracted source by source, so a difference on the same examples is a paired one. For the
interval, the variances of the sources are added up. Student's t then takes Satterthwaite's degrees of freedom.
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
"""The jackknife leaves out one member at a time. In a larger ensemble, it leaves out one of this many groups."""
MIN_REPEATS = 3
"""Fewer repeats of an experiment say too little about their variance to give an interval."""
SCORES = ("error_pct", "nll", "nll_one_vs_rest", "brier")
_EXAMPLE_SOURCES = ("ID examples", "OOD examples")

Shares = Sequence[Tensor]
"""A score split over the examples: a tensor for the ID set and, for an OOD score, a second one for the OOD set.

Each tensor has one value for each example, and its mean is the score.
"""


class Interval(NamedTuple):
    """A `value` and its 95% confidence interval from `low` to `high`. The ends are NaN if there is no interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A score with its sources of variance. Estimates can be added, subtracted and multiplied by a number.

    Attributes:
        value: The score.
        samples: For each source of variance, a sample whose mean has that variance.
    """

    value: float
    samples: Mapping[Hashable, np.ndarray]

    def __add__(self, other: "Estimate") -> "Estimate":
        samples = dict(self.samples)
        for source, sample in other.samples.items():
            samples[source] = samples[source] + sample if source in samples else sample
        return Estimate(self.value + other.value, samples)

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, {source: sample * factor for source, sample in self.samples.items()})

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def interval(self) -> Interval:
        """Return the value with its 95% confidence interval."""
        from scipy import stats

        samples = [sample for sample in self.samples.values() if len(sample) > 1]
        variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
        if variances.sum() == 0:
            return Interval(self.value, self.value, self.value)
        weights = variances / variances.sum()
        freedom = 1 / sum(weight**2 / (len(sample) - 1) for weight, sample in zip(weights, samples, strict=True))
        half_width = float(stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum()))
        return Interval(self.value, self.value - half_width, self.value + half_width)


def estimate(shares: Shares, reduced: Sequence[float], ensemble: Hashable, members: int) -> Estimate:
    """Build the `Estimate` of one score.

    Args:
        shares: The score of the whole ensemble, split over the examples.
        reduced: The score in each of the jackknife's `rounds`. With none, only the examples count as a source.
        ensemble: A name for these members. Estimates with the same name are paired, round by round.
        members: M.
    """
    samples: dict[Hashable, np.ndarray] = {}
    for source, share in zip(_EXAMPLE_SOURCES, shares, strict=False):
        samples[source] = share.double().numpy()
    groups = min(members, GROUPS)
    # These are the jackknife's pseudo-values, up to a constant. Member 1's group may have no round, and the square root
    # then gives it the same variance as each of the other groups.
    samples[ensemble] = (1 - groups) * math.sqrt(len(reduced) / groups) * np.array(reduced)
    return Estimate(float(shares[0].double().mean()), samples)


def rounds(members: int) -> dict[int, list[int]]:
    """Return the rounds of the jackknife: for each group that is left out, the indices of the members that stay.

    A single member gives no round. From three members on, member 1 (index 0) stays in every round. In a sub-ensemble it
    is the base network, which is trained differently from the later heads, whose NLL can be twice its own. That
    difference is systematic, so it must not count as variance.
    """
    first = 0 if members == 2 else 1
    return {group: [i for i in range(members) if i % GROUPS != group] for group in range(first, min(members, GROUPS))}


def jackknife(
    score: Callable[[list[int]], Mapping[str, Shares]], members: int, ensemble: Hashable
) -> dict[str, Estimate]:
    """Score an ensemble, and score it again in each of the jackknife's `rounds`.

    Args:
        score: Takes the indices of some members, and returns the `Shares` of their ensemble under each score's name.
        members: M.
        ensemble: A name for these members. Estimates with the same name are paired, round by round.

    Returns:
        An `Estimate` under each score's name.
    """
    reduced = [score(kept) for kept in rounds(members).values()]
    return estimates(score(list(range(members))), reduced, ensemble, members)


def estimates(
    whole: Mapping[str, Shares], reduced: Sequence[Mapping[str, Shares]], ensemble: Hashable, members: int
) -> dict[str, Estimate]:
    """Call `estimate` for each score, given its shares for the `whole` ensemble and in each `reduced` one."""
    return {
        name: estimate(shares, [float(one_round[name][0].mean()) for one_round in reduced], ensemble, members)
        for name, shares in whole.items()
    }


def over_seeds(each: Sequence[Estimate]) -> Estimate:
    """Return the mean of one estimate for each seed, all scored on the same examples.

    From `MIN_REPEATS` seeds on, the variance between the seeds replaces that of the jackknife.
    """
    mean = sum(each[1:], each[0]) * (1 / len(each))
    if len(each) < MIN_REPEATS:
        return mean
    samples: dict[Hashable, np.ndarray] = {
        source: sample for source, sample in mean.samples.items() if source in _EXAMPLE_SOURCES
    }
    samples["seeds"] = np.array([one.value for one in each])
    return Estimate(mean.value, samples)


def of_repeats(values: Sequence[float] | np.ndarray) -> Interval:
    """Return the mean of independent `values` with Student's interval, or with none for fewer than `MIN_REPEATS`."""
    mean = float(np.mean(values))
    if len(values) < MIN_REPEATS:
        return Interval(mean, math.nan, math.nan)
    return Estimate(mean, {"repeats": np.asarray(values, dtype=float)}).interval()


def ratio(top: Estimate, bottom: Estimate) -> Interval:
    """Return `top / bottom`, with an interval by the delta method.

    If the interval of `bottom` contains zero, the ratio could have any size, so it gets no interval.
    """
    value = top.value / bottom.value if bottom.value else math.nan
    denominator = bottom.interval()
    if not (denominator.low > 0 or denominator.high < 0):
        return Interval(value, math.nan, math.nan)
    linearised = (top - bottom * value) * (1 / bottom.value)
    return Estimate(value, linearised.samples).interval()


def difference(logits: Any, other_logits: Any, labels: Any, score: str = "nll") -> Interval:
    """Compare two ensembles on the same examples.

    The interval includes the variation between the examples and, by a jackknife, between the members. It leaves out the
    variation of anything that an ensemble's members share, such as their trunk. For an ensemble of one member, it
    includes no variation from training.

    Args:
        logits: (M, N, C), the outputs of the first ensemble's members.
        other_logits: The same for the second ensemble, whose M may differ.
        labels: (N,), the true classes.
        score: "nll", "error_pct", "brier" or "nll_one_vs_rest".

    Returns:
        The named tuple `(value, low, high)`: the first ensemble's score minus the second's, and its 95% interval.
    """
    checks.one_of("score", score, SCORES)

    def estimate_of(values: Any, name: str) -> Estimate:
        members = arrays.logits(values).cpu().double()

        def shares(kept: list[int]) -> dict[str, Shares]:
            return {score: [per_example(classify(members[kept]).probs, labels)[score]]}

        return jackknife(shares, len(members), name)[score]

    return (estimate_of(logits, "first") - estimate_of(other_logits, "second")).interval()
