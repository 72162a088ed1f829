"""Intervals, on data whose answer is known."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from subens_lib import Recipe, SubEnsemble, metrics
from subens_lib.metrics import intervals


def of_examples(shares):
    return intervals.estimate([shares], [], "one network", 1)


def test_ensembles_that_differ_only_in_seed_are_seldom_told_apart(digits):
    x, y, x_test, y_test = digits
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
    ensembles = SubEnsemble(net, "DE", 101, x).fit(x, y, recipe=Recipe(3, 32))(x_test).detach()[1:].split(5)

    def told_apart(ensembles):
        found = [metrics.difference(a, b, y_test) for a, b in combinations(ensembles, 2)]
        return np.mean([not low <= 0 <= high for _, low, high in found])

    assert told_apart(ensembles) <= 0.1
    # Pooled beforehand, each looks like one network, whose interval covers the examples alone.
    assert told_apart([metrics.pool(logits).log()[None] for logits in ensembles]) > 0.4


def test_a_real_difference_is_found():
    labels = torch.randint(3, (500,))
    noise, truth = torch.randn(2, 5, 500, 3), nn.functional.one_hot(labels)
    value, low, high = metrics.difference(noise[0] + 2 * truth, noise[1] + truth, labels)
    expected = metrics.nll(metrics.pool(noise[0] + 2 * truth), labels) - metrics.nll(
        metrics.pool(noise[1] + truth), labels
    )
    assert value == approx(expected, abs=1e-6) and low < value < high < 0
    with pytest.raises(ValueError, match="score must be one of"):
        metrics.difference(noise[0], noise[1], labels, "auroc")


def test_a_difference_is_paired_and_as_wide_as_theory_says():
    shared, own = 100 * torch.randn(2500), torch.randn(2500)
    _, low, high = (of_examples(shared + own) - of_examples(shared)).interval()
    assert high - low == approx(2 * 1.96 / 50, rel=0.05)


@pytest.mark.parametrize(
    ("values", "half"),
    [
        ([1, 3], 12.706),  # t with 1 degree of freedom, times a deviation of root 2 over root 2
        ([2, 1, 2, 3], 4.303 / 2),  # t with 2, times the later members' deviation of 1 over root 4
        ([-50, 1, 2, 3], 4.303 / 2),  # member 1's distance from the others does not count as variance
    ],
)
def test_the_jackknife_of_a_mean_is_students_interval(values, half):
    members = torch.tensor(values, dtype=torch.float64)
    found = intervals.jackknife(lambda kept: {"mean": [members[kept].mean().expand(4)]}, len(values), "an ensemble")
    mean = np.mean(values)
    assert found["mean"].interval() == approx((mean, mean - half, mean + half), abs=1e-3)


def test_heads_that_are_surer_than_their_base_are_found_to_cost_nll():
    base = 2 * torch.randn(2000, 5)
    labels = torch.multinomial(base.softmax(-1), 1)[:, 0]
    heads = 4 * (base + 0.1 * torch.randn(20, 4, 2000, 5))
    ensembles = [torch.cat([base[None], own]) for own in heads]
    assert all(metrics.difference(logits, base[None], labels).low > 0 for logits in ensembles)
    alike = [metrics.difference(a, b, labels) for a, b in combinations(ensembles, 2)]
    assert np.mean([not low <= 0 <= high for _, low, high in alike]) <= 0.1


def test_seeds_give_students_interval_and_two_repeats_none():
    seeds = [of_examples(torch.full((4,), value)) for value in (1.0, 2.0, 3.0)]
    assert intervals.over_seeds(seeds).interval() == approx((2, -0.484, 4.484), abs=1e-3)
    assert intervals.of_repeats([1, 2, 3]) == approx((2, -0.484, 4.484), abs=1e-3)
    assert intervals.of_repeats([5, 67]) == approx((36, math.nan, math.nan), nan_ok=True)


def test_a_share_of_no_gain_has_no_interval():
    noise = torch.randn(400)
    gain, none = of_examples(noise + 5), of_examples(noise - noise.mean() + 0.01)
    assert intervals.ratio(gain * 0.5, gain) == approx((0.5, 0.5, 0.5))
    assert math.isnan(intervals.ratio(gain, none).low)
