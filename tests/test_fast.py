"""Each fast path against the plain loop that it replaces."""

import copy

import pytest
import torch
from conftest import same, snapshot, with_statistics
from torch import nn

from subens_lib import Recipe, SubEnsemble, cutting, heads, models
from subens_lib.batches import TensorBatches
from subens_lib.fast import graphs, head_training
from subens_lib.fast.head_training import HeadTrainer, Trainee
from subens_lib.runtime import Frozen
from subens_lib.training import cross_entropy, train

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def assert_predicts_plainly(ensemble, x):
    with torch.no_grad():
        torch.testing.assert_close(
            ensemble.predict(x).probs, ensemble(x).softmax(-1).mean(0), atol=2e-3 if x.is_cuda else 2e-5, rtol=0
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("build", "cut"),
    [
        (models.svhn_vgg, 1),
        (models.svhn_vgg, 3),
        (models.resnet20, 1),
        (models.resnet20, "stack3.1"),
        (models.resnet20, "DE"),
    ],
)
def test_prediction_by_stack_and_by_loop(build, cut, device):
    x = torch.rand(35, 3, 32, 32, device=device)
    ensemble = with_statistics(SubEnsemble(build(), cut, 3, x)).to(device)
    for batch in (1, 35):
        assert_predicts_plainly(ensemble, x[:batch])
    assert ensemble._predictor.stacked is not None


def test_negative_batch_norm_scales_keep_their_place_before_pooling(net):
    x = torch.rand(4, 1, 8, 8)
    ensemble = with_statistics(SubEnsemble(net, 4, 3, x))
    ensemble.heads[1].conv2[2].weight.data[::2] *= -1
    assert_predicts_plainly(ensemble, x)


def test_heads_with_dropout_and_in_place_layers():
    head = nn.Sequential(
        nn.LeakyReLU(0.5, inplace=True), nn.Linear(6, 64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 3)
    )
    x = torch.randn(9, 6)
    ensemble, before = with_statistics(SubEnsemble.from_parts(nn.Identity(), head, 3, x)), x.clone()
    assert_predicts_plainly(ensemble, x)
    assert torch.equal(x, before)
    ensemble.heads[1].load_state_dict(ensemble.heads[0].state_dict())
    assert torch.equal(*ensemble(x)[:2]) and not torch.equal(*ensemble.train()(x)[:2])


@pytest.mark.parametrize(
    "change",
    [
        lambda e: e.heads[1].output.weight.detach()[3].add_(1),
        lambda e: e.trunk.conv1[0].weight.data.mul_(2),
        lambda e: setattr(e.heads[1].output.weight, "data", torch.randn(10, 32)),
        lambda e: e.heads.append(copy.deepcopy(e.heads[0])),
        lambda e: e.load_state_dict({name: t * 2 for name, t in e.state_dict().items()}),
        lambda e: e.train()(5 * torch.rand(64, 1, 8, 8)),
        lambda e: e.heads[0].register_forward_hook(lambda _, __, out: -out),
    ],
)
def test_prediction_notices_changes(net, change):
    x = torch.rand(4, 1, 8, 8)
    ensemble = SubEnsemble(net, 2, 2, x)
    before = ensemble.predict(x).probs
    change(ensemble)
    assert_predicts_plainly(ensemble.eval(), x)
    assert not torch.allclose(ensemble.predict(x).probs, before, atol=1e-4)


@pytest.mark.parametrize(
    ("cut", "limit", "augment", "route"),
    [
        (2, 2**30, {}, (True, True)),
        (3, 2**30, {}, (True, False)),
        (3, 100, {}, (False, False)),
        (2, 2**30, {"flip": True}, (True, False)),
        (3, 2**30, {"flip": True}, (True, False)),
        (3, 2**30, {"flip": True, "shift": 1}, (False, False)),
    ],
)
def test_head_training_equals_the_plain_loop(net, digits, monkeypatch, cut, limit, augment, route):
    monkeypatch.setattr(head_training, "FEATURE_BYTES", limit)
    # A bias before batch norm can have a gradient of zero, whose float32 rounding Adam would turn into full steps.
    x, y, recipe = digits[0][:96].double(), digits[1][:96], Recipe(2, 32, name="paper", **augment)
    trunk, head = cutting.split(net.double(), cut, x)
    trainer = HeadTrainer(trunk, head, x, y, recipe, CPU)
    assert (trainer.caches, trainer.stacks) == route
    group = [Trainee(heads.fresh(head, i, None), i, i, "a head") for i in (1, 2)]
    trainer.train(group, cross_entropy)
    for trainee in group:
        plain = heads.fresh(head, trainee.seed, None)
        train(plain, TensorBatches(x, y, recipe, Frozen(trunk, x, CPU)), recipe, cross_entropy, trainee.seed, ["plain"])
        features = trunk.eval()(x)
        torch.testing.assert_close(trainee.head.eval()(features), plain(features), atol=1e-5, rtol=0)
        assert not torch.allclose(heads.fresh(head, trainee.seed, None).eval()(features), plain(features), atol=0.05)


@pytest.mark.parametrize("device", DEVICES)
def test_the_graph_step_equals_the_plain_loop(digits, device):
    recipe = Recipe(2, 32, lr=1e-3, flip=True, shift=1)
    batches = TensorBatches(digits[0][:80].to(device), digits[1][:80].to(device), recipe)
    runs = [graphs.Run(models.digits_cnn().to(device), seed, "a member") for seed in (1, 2)]
    plain = [copy.deepcopy(run.model) for run in runs]
    assert graphs.train_together(runs, batches, cross_entropy)
    for run, model in zip(runs, plain, strict=True):
        train(model, batches, recipe, cross_entropy, run.seed, ["plain"])
        torch.testing.assert_close(
            run.model(batches.x), model(batches.x), atol=1e-2 if device == "cuda" else 1e-4, rtol=0
        )


def test_a_random_network_is_left_to_the_ordinary_way(digits):
    model = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 10))
    before = snapshot(model)
    assert not graphs.train_together([graphs.Run(model, 0, "a")], TensorBatches(*digits[:2], Recipe(1)), cross_entropy)
    assert same(snapshot(model), before)


@pytest.mark.gpu
def test_fit_on_a_gpu_leaves_the_ensemble_where_it_was(net, digits):
    x, y = digits[:2]
    ensemble = SubEnsemble(net, 2, 3, x).fit(x, y, recipe=Recipe(5, 32), device="cuda")
    assert all(p.is_cpu for p in ensemble.parameters())
    assert (ensemble.predict(x).probs.argmax(1) == y).float().mean() > 0.9
