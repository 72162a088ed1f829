"""Temperature, early exit and conformal sets."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from subens_lib import Recipe, SubEnsemble, metrics, models
from subens_lib.inference.calibration import Calibration


@pytest.fixture(scope="module")
def trained(digits):
    torch.manual_seed(0)
    return SubEnsemble(models.digits_cnn(), 4, 3, digits[0]).fit(*digits[:2], recipe=Recipe(3, 32))


def test_each_exit_gets_its_own_temperature():
    sure, unsure = torch.tensor([0.99, 0.01]).log(), torch.tensor([0.6, 0.4]).log()
    logits = torch.stack([sure] * 100 + [unsure] * 100).expand(2, -1, -1)
    labels = torch.tensor([0] * 90 + [1] * 10 + [0] * 75 + [1] * 25)
    found = Calibration.fit(logits, labels, onward=0.5).apply(logits)
    assert found.exited.tolist() == [True] * 100 + [False] * 100
    assert found.probs[[0, -1], 0].tolist() == pytest.approx([0.9, 0.75], abs=1e-3)
    assert Calibration.fit(logits, torch.zeros(200, dtype=torch.long)).temperature == 1


def test_early_exit_skips_heads_and_equals_running_them_all(trained, digits):
    x, y = digits[2:]
    whole = trained.calibrate(x, y).predict(x)
    assert metrics.nll(whole.probs, y) < metrics.nll(metrics.pool(trained(x).detach()), y)
    trained.calibrate(TensorDataset(x, y), onward=0.2)
    seen = []
    hook = trained._predictor.heads[1].register_forward_hook(lambda _, inputs, out: seen.append(len(out)))
    found = trained.predict(x)
    hook.remove()
    assert sum(seen) == (~found.exited).sum() == 100
    with torch.no_grad():
        torch.testing.assert_close(vars(found), vars(trained._pool(trained(x))), atol=1e-4, rtol=0)
    assert not found.mutual_information[found.exited].any() and found.mutual_information[~found.exited].all()
    torch.testing.assert_close(trained.predict(x[7:8]).probs, found.probs[7:8], atol=1e-4, rtol=0)


def test_calibration_is_saved_and_exported_and_ends_with_a_new_fit(trained, digits):
    x, y = digits[2:]
    expected = vars(trained.calibrate(x, y, onward=0.3).predict(x[:50]))
    trained.save("e.safetensors"), trained.export("e.pt2")
    loaded = SubEnsemble.load("e.safetensors", models.digits_cnn())
    torch.testing.assert_close(vars(loaded.predict(x[:50])), expected)
    torch.testing.assert_close(torch.export.load("e.pt2").module()(x[:50]), tuple(expected.values()), atol=1e-4, rtol=0)
    assert not hasattr(loaded.fit(x, y, recipe=Recipe(1)).predict(x), "exited")


def test_conformal_sets_cover_at_their_level():
    truth = np.arange(1, 20) / 20
    probs, labels = np.stack([truth, 1 - truth], axis=1), np.zeros(19)
    assert [metrics.conformal_threshold(probs, labels, level) for level in (0.8, 0.95, 0.96)] == [0.2, 0.05, 0]
