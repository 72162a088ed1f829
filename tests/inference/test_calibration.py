"""Temperature, early exit and conformal sets."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn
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
    found = Calibration.fit([(logits, labels)], onward=0.5).apply(logits)
    assert found.exited.tolist() == [True] * 100 + [False] * 100
    assert found.probs[[0, -1], 0].tolist() == pytest.approx([0.9, 0.75], abs=1e-3)
    assert Calibration.fit([(logits, torch.zeros(200, dtype=torch.long))]).temperature == 1


def test_early_exit_skips_heads_and_equals_running_them_all(trained, digits):
    x, y = digits[2:]
    whole = trained.calibrate(x, y).predict(x)
    assert metrics.nll(whole.probs, y) < metrics.nll(metrics.pool(trained(x).detach()), y)
    trained.calibrate(TensorDataset(x, y), onward=0.2).predict(x[:2])
    seen = []
    hook = trained._predictor.heads[1].register_forward_hook(lambda _, inputs, out: seen.append(len(out)))
    found = trained.predict(x)
    hook.remove()
    assert sum(seen) == (~found.exited).sum() == 100
    with torch.no_grad():
        torch.testing.assert_close(
            vars(found), vars(trained._calibration.apply(trained(x))), equal_nan=True, atol=1e-4, rtol=0
        )
    assert torch.equal(found.mutual_information.isnan(), found.exited)
    torch.testing.assert_close(trained.predict(x[7:8]).probs, found.probs[7:8], atol=1e-4, rtol=0)


def test_calibration_is_saved_and_exported_and_ends_with_a_new_fit(trained, digits):
    x, y = digits[2:]
    expected = vars(trained.calibrate(x, y, onward=0.3).predict(x[:50]))
    trained.save("e.safetensors"), trained.export("e.pt2")
    loaded = SubEnsemble.load("e.safetensors", models.digits_cnn())
    torch.testing.assert_close(vars(loaded.predict(x[:50])), expected, equal_nan=True)
    torch.testing.assert_close(
        torch.export.load("e.pt2").module()(x[:50]), tuple(expected.values()), equal_nan=True, atol=1e-4, rtol=0
    )
    assert not hasattr(loaded.fit(x, y, recipe=Recipe(1)).predict(x), "exited")


def test_conformal_sets_cover_at_their_level():
    truth = np.arange(1, 20) / 20
    probs, labels = np.stack([truth, 1 - truth], axis=1), np.zeros(19)
    assert [metrics.conformal_threshold(probs, labels, level) for level in (0.8, 0.95, 0.96)] == [0.2, 0.05, 0]


X = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))


def calibrated(hooked=False):
    """An ensemble with a hook has no fast copy, so it is watched only for the sake of its calibration."""
    ensemble = SubEnsemble(models.mlp(4, 2, (8, 8)), 2, 2, X)
    if hooked:
        ensemble.trunk.register_forward_hook(lambda *_: None)
    return ensemble.calibrate(X, torch.arange(60) % 2)


def one_step(ensemble):
    ensemble(X).sum().backward()
    torch.optim.Adam(ensemble.heads.parameters(), fused=True).step()


def swap_classes(ensemble):
    weight = ensemble.heads[1].output.weight
    weight.data.copy_(weight.data.flip(0))


CHANGES = {
    "state_dict": lambda e: e.load_state_dict(calibrated().state_dict()),
    "optimiser": one_step,
    "data": lambda e: e.heads[1].output.bias.data[1:].add_(1e-6),
    "swap": swap_classes,
    "head": lambda e: e.heads.__setitem__(1, copy.deepcopy(e.heads[0])),
    "fewer": lambda e: setattr(e, "heads", e.heads[:1]),
    "activation": lambda e: e.heads[1].hidden2.__setitem__(1, nn.Tanh()),
}


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_calibration_ends_when_the_weights_change(change, hooked):
    ensemble = calibrated(hooked)
    ensemble.predict(X).sets()
    CHANGES[change](ensemble)
    for changed in (copy.deepcopy(ensemble).double(), ensemble):
        torch.testing.assert_close(changed.predict(X).probs.float(), metrics.pool(ensemble(X)))
        with pytest.raises(ValueError, match="calibration is missing"):
            changed.predict(X).sets()


@pytest.mark.parametrize("path", ["e.safetensors", "e.pt2"])
def test_an_old_calibration_is_not_written(path):
    ensemble = calibrated()
    swap_classes(ensemble)
    if path == "e.pt2":
        ensemble.export(path)
        probs = torch.export.load(path).module()(X)[0]
    else:
        ensemble.save(path)
        probs = SubEnsemble.load(path, models.mlp(4, 2, (8, 8))).predict(X).probs
    torch.testing.assert_close(probs, metrics.pool(ensemble(X)))


@pytest.mark.parametrize(
    "keep",
    [
        lambda e: e.to("cpu").double(),
        lambda e: nn.Sequential(e).double().float()[0],
        lambda e: e.train().share_memory(),
        copy.deepcopy,
        lambda e: pickle.loads(pickle.dumps(e)),
        lambda e: e.load_state_dict(copy.deepcopy(e.state_dict()), assign=True) and e,
    ],
)
def test_a_calibration_lasts_while_the_weights_do(keep):
    ensemble = calibrated()
    expected = ensemble.predict(X)
    found = keep(ensemble).predict(X)
    torch.testing.assert_close(found.probs.float(), expected.probs)
    assert torch.equal(found.sets(0.01), expected.sets(0.01))


def test_a_state_dict_says_that_its_calibration_is_missing():
    other = calibrated()
    other.load_state_dict(calibrated().state_dict())
    with pytest.raises(ValueError, match="state_dict does not hold it"):
        other.predict(X).sets()


@pytest.mark.parametrize("onward", [1.0, 0.5])
def test_the_outputs_of_all_rows_are_never_held_together(onward):
    alive = weakref.WeakValueDictionary()

    def chunks():
        for number in range(10):
            assert len(alive) <= 1
            logits = torch.randn(5, 20, 3)
            alive[number] = logits.untyped_storage()
            yield logits, torch.arange(20) % 3

    assert len(Calibration.fit(chunks(), onward).scores) == 200
