"""Sets and intervals hold their level, whatever the network is like."""

import pytest
import torch
from torch import nn

from subens_lib import SubEnsemble, metrics


def constant(outputs, task="classification", scale=0.0):
    """A network that gives its input times `scale`, plus `outputs`."""
    net = nn.Linear(len(outputs), len(outputs))
    net.load_state_dict({"weight": scale * torch.eye(len(outputs)), "bias": torch.tensor(outputs)})
    return SubEnsemble(net, "DE", 1, torch.zeros(2, len(outputs)), task=task), net


def test_an_interval_reaches_the_conformal_rank_and_survives_saving():
    (ensemble, net), x = constant([0.0, -9.0], "regression"), torch.zeros(19, 2)
    with pytest.raises(ValueError, match="call calibrate"):
        ensemble.predict(x).interval(0.9)
    ensemble.calibrate(x, torch.arange(1.0, 20)).save("e.safetensors")
    found = SubEnsemble.load("e.safetensors", net).predict(x[:1])
    assert [float(end) for level in (0.5, 0.9, 0.95) for end in found.interval(level)] == pytest.approx(
        [-10, 10, -18, 18, -19, 19]
    )
    assert float(found.variance) == pytest.approx(torch.arange(1.0, 20).square().mean())
    with pytest.raises(ValueError, match="at least 24 calibration rows, not 19"):
        found.interval(0.96)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.7, 0.9, 0.95])
def test_sets_agree_with_the_metrics(level):
    (ensemble, _), x, y = constant([0.0] * 3, scale=1.0), torch.randn(57, 3), torch.arange(57) % 3
    probs = metrics.pool(x[None])
    sets = ensemble.calibrate(x, y).predict(x).sets(level)
    assert torch.equal(sets, metrics.conformal_sets(probs, y, probs, level))
    for label in range(3):
        threshold = metrics.conformal_threshold(probs[y == label], y[y == label], level)
        assert (probs[y == label, label] >= threshold).sum() == max(1, round(20 * level))
        assert torch.equal(sets[:, label], (probs[:, label] >= threshold) | (probs.argmax(1) == label))


def drawn(counts, signal=2.0):
    """The logits of the best possible classifier, and the labels, for classes with these numbers of rows."""
    counts = torch.tensor(counts)
    y = torch.arange(len(counts)).repeat_interleave(counts)
    evidence = signal * nn.functional.one_hot(y, len(counts)) + torch.randn(len(y), len(counts))
    return signal * evidence, y


def sets_and_coverage(calibration_counts, test_counts, signal=2.0):
    prior = (torch.tensor(calibration_counts) + 0.5).log().tolist()
    ensemble = constant(prior, scale=1.0)[0].calibrate(*drawn(calibration_counts, signal))
    x, y = drawn(test_counts, signal)
    sets = ensemble.predict(x).sets(0.9)
    return sets, y.bincount(sets[torch.arange(len(y)), y].double()) / y.bincount()


def test_a_class_with_one_row_in_a_hundred_is_covered():
    sets, coverage = sets_and_coverage([19800, 200], [2000, 2000])
    assert coverage[0] > 0.88 and 0.85 < coverage[1] < 0.95
    assert sets[:2000].sum(1).double().mean() < 1.2


def test_rare_classes_share_a_threshold():
    sets, coverage = sets_and_coverage([2000] + [4] * 50 + [0], [100] * 52, signal=4.0)
    assert 0.84 < coverage[1:].mean() < 0.97 and coverage[-1] > 0.5 and sets.sum(1).double().mean() < 3


@pytest.mark.parametrize("rows", [0, 3])
def test_a_class_with_hardly_a_row_is_in_every_set(rows):
    sets, _ = sets_and_coverage([500, 500, rows], [100] * 3)
    assert sets[:, 2].all() and not sets[:, :2].all(0).any()


def test_hundreds_of_classes_without_a_row_do_not_fill_the_sets():
    sets, coverage = sets_and_coverage([20] * 100 + [0] * 900, [2] * 1000, signal=5.0)
    assert sets.sum(1).double().mean() < 10 and coverage[100:].mean() > 0.85


def test_no_set_is_empty_though_the_classifier_is_better_than_the_level():
    sets, coverage = sets_and_coverage([500] * 3, [500] * 3, signal=4.0)
    assert (sets.sum(1) == 1).all() and coverage.min() > 0.98


def test_an_overconfident_regression_is_repaired():
    (ensemble, _), x, y = constant([0.0, -5.0], "regression"), torch.zeros(8000, 2), torch.randn(8000)
    before = ensemble.predict(x)
    after = ensemble.calibrate(x[:4000], y[:4000]).predict(x)
    low, high = after.interval(0.9)
    assert metrics.coverage(before.mean, before.variance, y) < 0.2
    assert metrics.coverage(after.mean, after.variance, y) == pytest.approx(0.95, abs=0.015)
    assert ((low <= y) & (y <= high))[4000:].float().mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(("scale", "signal"), [(0.1, 1.0), (1, 1.0), (200, 1.0)])
def test_sets_cover_at_their_level_even_where_probabilities_round_to_one(scale, signal):
    y = torch.randint(4, (8000,))
    x = signal * nn.functional.one_hot(y) + torch.randn(8000, 4)
    ensemble, net = constant([0.0] * 4, scale=scale)
    ensemble.calibrate(x[:4000], y[:4000]).save("e.safetensors")
    sets = SubEnsemble.load("e.safetensors", net).predict(x[4000:]).sets(0.9)
    assert sets.dtype == torch.bool and 0.88 < sets[torch.arange(4000), y[4000:]].float().mean() < 0.92
