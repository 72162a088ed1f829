import numpy as np
import pytest
import torch
from conftest import same, snapshot
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from subens_lib import Recipe, SubEnsemble, metrics, models
from subens_lib.training.batches import augment

BRIEF = Recipe(1, 32)


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


FORMS = {
    "tensors": lambda x, y: (x, y),
    "numpy": lambda x, y: (x.double().numpy(), y.numpy().astype(np.uint8)),
    "dataset": lambda x, y: (TensorDataset(x, y),),
    "loader": lambda x, y: (DataLoader(TensorDataset(x, y), 32, shuffle=True),),
    "stream": lambda x, y: (Stream(x, y),),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_member_learns(digits, form, tmp_path):
    x, y, x_test, y_test = digits
    net = models.digits_cnn()
    before = snapshot(net)
    # 385 is twelve batches and one example, on which batch norm would fail.
    ensemble = SubEnsemble(net, 2, 3, x).fit(*FORMS[form](x[:385], y[:385]), recipe=Recipe(5, 32))
    assert max(metrics.error_pct(logits.softmax(-1), y_test) for logits in ensemble(x_test)) < 20
    assert same(snapshot(net), before) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["tensors", "loader"])
def test_a_seed_repeats_the_training(net, digits, form):
    data = FORMS[form](*digits[:2])
    assert same(*(snapshot(SubEnsemble(net, 3, 2, digits[0]).fit(*data, recipe=BRIEF)) for _ in range(2)))


@pytest.mark.parametrize("cut", [1, 3, "DE"])
def test_pretrained_weights_stay_member_one(net, digits, cut):
    x, y = digits[:2]
    ensemble = SubEnsemble(net, cut, 2, x)
    before = ensemble(x)
    after = ensemble.fit(x, y, recipe=Recipe(1, 32, flip=True, shift=1), pretrained=True)(x)
    assert torch.equal(after[0], net(x)) and not torch.equal(after[1], before[1])


def test_new_classes_train_member_one_but_not_the_trunk(net, digits):
    x, y = digits[0], digits[1] % 3
    ensemble = SubEnsemble(net, 3, 2, x, num_classes=3)
    trunk = snapshot(ensemble.trunk)
    logits = ensemble.fit(x, y, recipe=Recipe(5, 32), pretrained=True)(x)
    assert logits.shape == (2, 400, 3) and same(snapshot(ensemble.trunk), trunk)
    assert metrics.error_pct(logits[0].softmax(-1), y) < 15


@pytest.mark.parametrize(("scale", "offset", "form"), [(1, 0, "tensors"), (1e6, 5e7, "dataset"), (1e-6, 0, "tensors")])
def test_regression_answers_in_the_targets_units(scale, offset, form):
    x = torch.linspace(-2, 2, 500)[:, None]
    y = offset + scale * (x[:, 0].sin() + 0.1 * torch.randn(500))
    ensemble = SubEnsemble(models.mlp(1, 1), 2, 3, x, task="regression").fit(*FORMS[form](x, y), recipe=Recipe(15, 32))
    found = ensemble.predict(x)
    assert (found.mean - y).std() / scale < 0.13
    assert 0.08 < found.variance.sqrt().mean() / scale < 0.13
    if scale >= 1:
        mean, variance = metrics.pool_gaussians(*metrics.mean_and_variance(ensemble(x)))
        torch.testing.assert_close((mean, variance), (found.mean, found.variance), rtol=1e-3, atol=1e-5)


def spoil(tensor, row, value):
    return tensor.index_fill(0, torch.tensor(row), value)


@pytest.mark.parametrize("form", ["tensors", "dataset"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: (spoil(x, 333, torch.nan), y), "NaN or infinity in row 333"),
        (lambda x, y: (x, spoil(y, 77, 10)), "label 10 in row 77"),
        (lambda x, y: (x, y + 0.5), "whole numbers"),
        (lambda x, y: (x[:0], y[:0]), "empty"),
    ],
)
def test_bad_data_is_refused_and_changes_nothing(net, digits, form, change, cause):
    ensemble = SubEnsemble(net, 1, 2, digits[0])
    before = snapshot(ensemble)
    with pytest.raises(ValueError, match=cause):
        ensemble.fit(*FORMS[form](*change(*digits[:2])))
    assert same(snapshot(ensemble), before)


def test_wrong_kinds_of_data(net, digits):
    x, y = digits[:2]
    ensemble = SubEnsemble(net, 1, 2, x)
    with pytest.raises(ValueError, match="400 examples, but y has 399"):
        ensemble.fit(x, y[1:])
    with pytest.raises(TypeError, match="pass x and y"):
        ensemble.fit(x)
    with pytest.raises(TypeError, match="only once"):
        ensemble.fit(iter([(x, y)]))


def test_divergence_names_the_member_and_changes_nothing():
    x = torch.randn(64, 3)
    ensemble = SubEnsemble(nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 2)), 1, 2, x)
    before = snapshot(ensemble)
    with pytest.raises(FloatingPointError, match=r"member 1 .* lr=1e\+30"):
        ensemble.fit(x, torch.arange(64) % 2, recipe=Recipe(2, 16, lr=1e30))
    assert same(snapshot(ensemble), before)


def test_augmentation_flips_and_fills_with_the_edge():
    images = torch.arange(3.0).expand(2, 1, 1, 3)
    moved = augment(images, torch.tensor([0, 1]), torch.tensor([[0, 1], [0, 0]]))
    assert moved.flatten(1).tolist() == [[1, 2, 2], [2, 1, 0]]


def test_schedules():
    rates = [Recipe().rate(step, 100) for step in range(100)]
    assert rates.index(max(rates)) == 15 and max(rates[0], rates[-1]) < 0.05 * max(rates)
    assert {Recipe(name="paper").rate(step, 100) for step in range(100)} == {1e-3}
