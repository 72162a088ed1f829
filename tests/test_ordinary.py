"""An ensemble is an ordinary object, takes ordinary types, and warns where its answer could mislead."""

import pickle
import sys
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from subens_lib import Recipe, SubEnsemble, metrics, models

X = torch.rand(20, 1, 8, 8)


class Untraceable(nn.Sequential):
    def forward(self, x):
        return super().forward(x if x.isfinite().all() else -x)


@pytest.mark.parametrize("cut", [1, 3, "conv2.1", "DE"])
@pytest.mark.parametrize("kind", [nn.Sequential, Untraceable])
def test_it_pickles(net, cut, kind):
    net = kind(OrderedDict(net.named_children()))
    ensemble = SubEnsemble(net, cut, 2, X).calibrate(X, torch.arange(20) % 10)
    expected = ensemble.predict(X)
    restored = pickle.loads(pickle.dumps(ensemble))
    assert torch.equal(restored.predict(X).probs, expected.probs)
    assert torch.equal(pickle.loads(pickle.dumps(expected)).sets(0.8), expected.sets(0.8))
    assert restored.fit(X, torch.arange(20) % 10, recipe=Recipe(1)).members == 2


def test_threads_predict_while_others_build_and_run_other_modules(net):
    ensembles = [SubEnsemble(net, cut, 3, X).train() for cut in (1, 3, "DE")]
    expected = [ensemble.eval()(X).softmax(-1).mean(0).detach() for ensemble in ensembles]
    start, done, interval = threading.Barrier(8), threading.Event(), sys.getswitchinterval()

    def predict(i):
        start.wait()
        return [ensembles[i % 3].predict(X).probs for _ in range(3)]

    def other_work(work):
        start.wait()
        while not done.is_set():
            work()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(8) as pool:
        others = [pool.submit(other_work, work) for work in (lambda: net(X), lambda: SubEnsemble(net, 2, 1, X))]
        try:
            found = list(pool.map(predict, range(6)))
        finally:
            done.set()
            sys.setswitchinterval(interval)
    assert [other.result() for other in others] == [None, None]
    for i, own in enumerate(found):
        torch.testing.assert_close(own, [expected[i % 3]] * 3)
    assert nn.Module.__call__ is nn.Module._wrapped_call_impl


def test_an_untrained_member_one_is_noticed_and_can_be_trained(digits, caplog):
    x, y = digits[:2]
    trained = SubEnsemble(models.digits_cnn(), 1, 1, x).fit(x, y, recipe=Recipe(5, 32))
    SubEnsemble.from_parts(trained.trunk, trained.heads[0], 3, x).fit(x, y, recipe=Recipe(5, 32), pretrained=True)
    assert not caplog.text
    ensemble = SubEnsemble.from_parts(trained.trunk, nn.Linear(32, 10), 3, x)
    ensemble.fit(x, y, recipe=Recipe(5, 32), pretrained=True)
    assert 'pretrained="trunk"' in caplog.text
    ensemble.fit(x, y, recipe=Recipe(5, 32), pretrained="trunk")
    assert metrics.error_pct(ensemble(x)[0].softmax(-1), y) < 10
    assert torch.equal(ensemble.trunk(x), trained.trunk(x))


def test_predicting_before_any_training_warns(net, caplog):
    ensemble = SubEnsemble(net, 1, 2, X)
    SubEnsemble(net, 1, 1, X).predict(X)
    assert not caplog.text
    ensemble.predict(X)
    assert "never trained" in caplog.text


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({}, ""),
        ({"shuffle": True}, "not in the order"),
        ({"sampler": SubsetRandomSampler(range(9))}, "not in the order"),
        ({"drop_last": True}, "drop_last"),
    ],
)
def test_a_loader_that_reorders_or_drops_rows_warns(net, caplog, options, warning):
    SubEnsemble(net, 1, 1, X).predict(DataLoader(TensorDataset(X), 8, **options))
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e25), (0, 1e-25)])
def test_targets_keep_their_digits(offset, scale):
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
    y = offset + scale * (100 * x[:, 0] + np.random.default_rng(1).normal(size=1000))
    net = models.mlp(1, 2)
    ensemble = SubEnsemble(net, 2, 2, x, task="regression").fit(x, y, recipe=Recipe(25, 32))
    ensemble.save("e.safetensors")
    again = SubEnsemble(net, 2, 2, x, task="regression")
    again.load_state_dict(ensemble.state_dict())
    for one in (ensemble, again, SubEnsemble.load("e.safetensors", net)):
        found = one.predict(x)
        assert np.std((found.mean.numpy() - y) / scale) < 1.2 and 0.7 < found.variance.sqrt().median() / scale < 2


def test_inputs_that_would_lose_their_digits_warn(caplog):
    x = 1.7e9 + np.random.default_rng(0).uniform(0, 100, (50, 2))
    SubEnsemble(models.mlp(2, 2, standardise=x), 1, 1, x).fit(x, np.arange(50) % 2, recipe=Recipe(1))
    assert "digits that float32 lacks" in caplog.text


def test_a_column_that_is_constant_but_for_rounding_has_no_effect():
    x = torch.randn(200, 2)
    x[:, 1] = torch.tensor(14.62).nextafter(torch.randn(200).sign() * 99)
    net = models.mlp(2, 2, standardise=x)
    torch.testing.assert_close(net(x.index_fill(1, torch.tensor(1), 14.63)), net(x), atol=1e-3, rtol=0)


FRAME = pd.DataFrame({"a": [1, 2, 3, 4], "b": [True, False, True, True], "c": pd.array([5, 6, 7, 9], "Int64")})


@pytest.mark.parametrize(
    "x", [FRAME, FRAME.to_numpy(int), FRAME.to_numpy(int) > 2, FRAME.to_numpy(), FRAME.to_numpy("uint8")]
)
@pytest.mark.parametrize("standardise", [False, True])
def test_ordinary_types_are_cast(x, standardise):
    ensemble = SubEnsemble(models.mlp(3, 2, standardise=x if standardise else None), 1, 2, x)
    ensemble.fit(x, [True, False, True, False], recipe=Recipe(1))
    torch.testing.assert_close(ensemble.predict(x).probs, ensemble.predict(np.asarray(x, float)).probs)


@pytest.mark.parametrize("cut", [1, "hidden1", "DE"])
def test_a_standardised_network_loads_without_its_rows(cut):
    x = 50 + 9 * torch.randn(30, 8)
    ensemble = SubEnsemble(models.mlp(8, 2, standardise=x), cut, 2, x)
    ensemble.save("e.safetensors")
    assert torch.equal(SubEnsemble.load("e.safetensors", models.mlp(8, 2))(x), ensemble(x))
