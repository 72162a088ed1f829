"""An ensemble is an ordinary object, takes ordinary types, and refuses what would give a misleading answer."""

import pickle
import sys
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)

from subens_lib import Recipe, SubEnsemble, advise, metrics, models, read_images
from subens_lib.data.schema import Schema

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


def test_an_untrained_member_one_is_refused_and_can_be_trained(digits):
    x, y = digits[:2]
    trained = SubEnsemble(models.digits_cnn(), 1, 1, x).fit(x, y, recipe=Recipe(5, 32))
    SubEnsemble.from_parts(trained.trunk, trained.heads[0], 3, x).fit(x, y, recipe=Recipe(5, 32), pretrained=True)
    ensemble = SubEnsemble.from_parts(trained.trunk, nn.Linear(32, 10), 3, x)
    with pytest.raises(ValueError, match='pretrained="trunk"'):
        ensemble.fit(x, y, recipe=Recipe(5, 32), pretrained=True)
    ensemble.fit(x, y, recipe=Recipe(5, 32), pretrained="trunk")
    assert metrics.error_pct(ensemble(x)[0].softmax(-1), y) < 10
    assert torch.equal(ensemble.trunk(x), trained.trunk(x))


def test_predicting_before_any_training_warns(net, caplog):
    ensemble = SubEnsemble(net, 1, 2, X)
    SubEnsemble(net, 1, 1, X).predict(X)
    assert not caplog.text
    ensemble.predict(X)
    assert "never trained" in caplog.text


class Rows(IterableDataset):
    def __iter__(self):
        return iter(X)


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(TensorDataset(X), 8, shuffle=True),
        DataLoader(TensorDataset(X), 8, drop_last=True),
        DataLoader(TensorDataset(X), 8, sampler=WeightedRandomSampler([1] * 20, 9)),
        DataLoader(TensorDataset(X.repeat(2, 1, 1, 1)), 8, sampler=SubsetRandomSampler(range(20, 40))),
        DataLoader(TensorDataset(X), None, sampler=BatchSampler(RandomSampler(X), 8, drop_last=True)),
        DataLoader(TensorDataset(-X), 8, shuffle=True, collate_fn=lambda rows: -default_collate(rows)[0]),
        DataLoader(Rows(), 8, drop_last=True),
    ],
)
def test_a_loader_gives_every_row_in_order(net, loader):
    ensemble = SubEnsemble(net, 1, 1, X)
    torch.testing.assert_close(ensemble.predict(loader).probs, ensemble.predict(X).probs)


def test_a_sampler_of_unknown_order_is_refused(net):
    with pytest.raises(ValueError, match="DistributedSampler may move or drop rows"):
        SubEnsemble(net, 1, 1, X).predict(DataLoader(X, 8, sampler=DistributedSampler(X, 2, 0)))


@pytest.mark.parametrize("form", [lambda *own: DataLoader(TensorDataset(*own), 8), TensorDataset, lambda *own: [own]])
def test_a_batch_with_a_second_input_is_refused(form):
    ids = torch.randint(9, (20, 4))
    ensemble = SubEnsemble(nn.Sequential(nn.EmbeddingBag(9, 4), nn.Linear(4, 2)), 1, 1, ids)
    assert len(ensemble.predict(form(ids, ids[:, 0])).probs) == 20
    with pytest.raises(TypeError, match="into a mapping"):
        ensemble.predict(form(ids, torch.ones_like(ids), ids[:, 0]))
    with pytest.raises(TypeError, match="into a mapping"):
        ensemble.predict(TensorDataset(ids, torch.ones_like(ids)))


PIXELS = (255 * X).byte()


@pytest.mark.parametrize(
    ("trained_on", "right", "wrong"),
    [
        (PIXELS, PIXELS / 255, [PIXELS.long(), PIXELS.float(), PIXELS.tolist(), 255 * X, PIXELS.numpy() // 64 * 1.0]),
        (PIXELS / 255, PIXELS, [PIXELS.long(), PIXELS.float()]),
        (PIXELS.float(), PIXELS.long(), [PIXELS]),
    ],
)
def test_images_on_another_scale_are_refused(net, trained_on, right, wrong):
    y = torch.arange(20) % 10
    SubEnsemble(net, 1, 1, X).fit(trained_on, y, recipe=Recipe(1)).save("e.safetensors")
    ensemble = SubEnsemble.load("e.safetensors", net)
    torch.testing.assert_close(ensemble.predict(right).probs, ensemble.predict(trained_on).probs)
    for x in wrong:
        with pytest.raises(ValueError, match="255"):
            ensemble.predict(x)
        with pytest.raises(ValueError, match="255"):
            ensemble.fit(trained_on, y, validation=(x, y))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_trains_where_gradients_are_off(net, mode):
    y = torch.arange(20) % 10
    expected = SubEnsemble(net, 1, 2, X).fit(X, y, recipe=Recipe(2)).predict(X).probs
    with mode():
        found = SubEnsemble(net, 1, 2, X.clone()).fit(X.clone(), y.clone(), recipe=Recipe(2)).predict(X).probs
        assert not torch.is_grad_enabled()
    assert torch.equal(found, expected)


def test_numpy_integers_are_whole_numbers():
    one, two, x, y = np.int64(1), np.uint8(2), torch.randn(40, 2), torch.arange(40) % 2
    net = models.mlp(two, two, np.array([4, 4]))
    ensemble = SubEnsemble(net, two, two, x, seed=one, num_classes=two)
    ensemble.fit(x, y, recipe=Recipe(one, np.int32(8)), validation=(-x, y), patience=one)
    ensemble.calibrate(2 * x, y, onward=one).save("e.safetensors")
    expected = SubEnsemble(net, 2, 2, x, seed=1, num_classes=2)
    expected.fit(x, y, recipe=Recipe(1, 8), validation=(-x, y), patience=1)
    assert torch.equal(SubEnsemble.load("e.safetensors", net)(x), expected(x))
    assert advise(net, x, y, flops=np.int64(999), cuts=np.array([1, 2]), max_members=two, batch=one).members <= 2


def test_a_target_that_was_read_as_classes_keeps_its_values_in_regression():
    x, y = torch.randn(40, 2), Schema(classes=["100", "300"]).named(torch.arange(40) % 2)
    ensemble = SubEnsemble(models.mlp(2, 2), 1, 1, x, task="regression").fit(x, y, recipe=Recipe(1))
    assert float(ensemble.units[0, 0]) == 200
    with pytest.raises(ValueError, match="regression needs numbers"):
        ensemble.fit(x, Schema(classes=["cat", "dog"]).named(torch.arange(40) % 2))


def test_a_second_folder_must_be_read_alike_but_may_number_its_classes_otherwise():
    for number, name in enumerate(["first/a", "first/b", "first/c", "second/b", "second/c"]):
        Path(name).mkdir(parents=True)
        Image.new("L", (4, 4), 100 * "abc".index(name[-1]) + number).save(f"{name}/0.png")
    ensemble = SubEnsemble(models.digits_cnn(3), 1, 1, X).fit(read_images("first", 8, 1), recipe=Recipe(1))
    second = read_images("second", 8, 1)
    probs = ensemble.predict(second).probs
    assert metrics.nll(probs, second.targets) == metrics.nll(probs, [1, 2]) != metrics.nll(probs, [0, 1])
    with pytest.raises(ValueError, match="read them in the same way"):
        ensemble.predict(read_images("second", 16, 1))
    Path("first").rename("train"), Path("second").rename("test")
    with pytest.raises(ValueError, match="look like splits"):
        read_images(".")
    assert read_images(".", classes=["test", "train"]).targets == [0, 0, 1, 1, 1]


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


def test_inputs_that_would_lose_their_digits_are_refused():
    x = 1.7e9 + np.random.default_rng(0).uniform(0, 100, (50, 2))
    with pytest.raises(ValueError, match="digits that float32 lacks"):
        SubEnsemble(models.mlp(2, 2, standardise=x), 1, 1, x).fit(x, np.arange(50) % 2, recipe=Recipe(1))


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
