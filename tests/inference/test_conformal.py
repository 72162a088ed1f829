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
def test_sets_and_the_conformal_threshold_keep_the_same_calibration_rows(level):
    (ensemble, _), x, y = constant([0.0] * 3, scale=1.0), torch.randn(19, 3), torch.arange(19) % 3
    probs = metrics.pool(x[None])
    by_threshold = probs >= metrics.conformal_threshold(probs, y, level)
    by_sets = ensemble.calibrate(x, y).predict(x).sets(level)
    assert torch.equal(by_sets, by_threshold)
    assert by_sets[torch.arange(19), y].sum() == max(1, round(20 * level))


def test_an_overconfident_regression_is_repaired():
    (ensemble, _), x, y = constant([0.0, -5.0], "regression"), torch.zeros(8000, 2), torch.randn(8000)
    before = ensemble.predict(x)
    after = ensemble.calibrate(x[:4000], y[:4000]).predict(x)
    low, high = after.interval(0.9)
    assert metrics.coverage(before.mean, before.variance, y) < 0.2
    assert metrics.coverage(after.mean, after.variance, y) == pytest.approx(0.95, abs=0.015)
    assert ((low <= y) & (y <= high))[4000:].float().mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(("scale", "signal"), [(0.1, 1.0), (1, 1.0), (200, 1.0), (200, 4.0)])
def test_sets_cover_at_their_level_even_where_probabilities_round_to_one(scale, signal):
    y = torch.randint(4, (8000,))
    x = signal * nn.functional.one_hot(y) + torch.randn(8000, 4)
    ensemble, net = constant([0.0] * 4, scale=scale)
    ensemble.calibrate(x[:4000], y[:4000]).save("e.safetensors")
    sets = SubEnsemble.load("e.safetensors", net).predict(x[4000:]).sets(0.9)
    assert sets.dtype == torch.bool and sets[torch.arange(4000), y[4000:]].float().mean() == pytest.approx(
        0.9, abs=0.02
    )
