"""Each fast route of training against the plain loop that it replaces."""

import copy

import pytest
import torch
from conftest import DEVICES, same, snapshot, with_statistics
from torch import nn

from subens_lib import Recipe, SubEnsemble, models
from subens_lib.cutting import cuts, heads
from subens_lib.support.runtime import FrozenModule
from subens_lib.training import graphs
from subens_lib.training.batches import TensorBatches
from subens_lib.training.loop import cross_entropy, train
from subens_lib.training.trainer import MemberToTrain, Trainer

CPU = torch.device("cpu")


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
    monkeypatch.setattr("subens_lib.training.trainer.FEATURE_BYTES", limit)
    # A bias before batch norm can have a gradient of zero, whose float32 rounding Adam would turn into full steps.
    x, y, recipe = digits[0][:96].double(), digits[1][:96], Recipe(2, 32, name="paper", **augment)
    trunk, head = cuts.split(net.double(), cut, x)
    trainer = Trainer(trunk, head, x, y, recipe, CPU)
    assert (trainer.caches, trainer.stacks) == route
    group = [MemberToTrain(heads.fresh(head, i, None), i, i, "a head") for i in (1, 2)]
    trainer.train(group, cross_entropy)
    for trainee in group:
        plain = heads.fresh(head, trainee.seed, None)
        train(
            plain,
            TensorBatches(x, y, recipe, FrozenModule(trunk, x, CPU)),
            recipe,
            cross_entropy,
            trainee.seed,
            ["plain"],
        )
        features = trunk.eval()(x)
        torch.testing.assert_close(trainee.head.eval()(features), plain(features), atol=1e-5, rtol=0)
        assert not torch.allclose(heads.fresh(head, trainee.seed, None).eval()(features), plain(features), atol=0.05)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_a_trunk_that_runs_for_each_batch_is_folded_and_has_the_recipes_precision(precision, tolerance):
    x, y = torch.rand(8, 3, 32, 32), torch.arange(8)
    trunk, head = cuts.split(with_statistics(models.resnet20()), 1, x)
    batches = Trainer(trunk, head, x, y, Recipe(1, 8, shift=2, precision=precision), CPU).batches
    assert not [layer for layer in batches.trunk.module.modules() if isinstance(layer, nn.BatchNorm2d)]
    features, _ = next(batches.epoch(0, 0))
    images, _ = next(TensorBatches(x, y, batches.recipe).epoch(0, 0))
    expected = trunk.eval()(images).detach()
    assert features.dtype == getattr(torch, precision)
    torch.testing.assert_close(features.float(), expected, rtol=0, atol=tolerance * float(expected.max()))


def test_a_hook_on_the_trunks_batch_norm_sees_every_batch():
    x, y, seen = torch.rand(12, 3, 8, 8), torch.arange(12) % 2, []
    trunk = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2))
    trunk[1].register_forward_hook(lambda layer, inputs, outputs: seen.append(len(outputs)))
    head = nn.Sequential(nn.Flatten(), nn.Linear(72, 2))
    assert len(list(Trainer(trunk, head, x, y, Recipe(1, 4, shift=1), CPU).batches.epoch(0, 0))) == seen.count(4) == 3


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


def test_the_graph_step_leaves_a_frozen_batch_norm_alone(net, digits):
    frozen, free = net.conv1[2].requires_grad_(False), net.conv2[2]
    before = snapshot(frozen), snapshot(free)
    assert graphs.train_together([graphs.Run(net, 0, "a")], TensorBatches(*digits[:2], Recipe(1)), cross_entropy)
    assert same(snapshot(frozen), before[0]) and not torch.equal(free.running_mean, before[1]["running_mean"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_random_network_that_trains_alone_draws_what_the_plain_loop_draws(digits, device):
    model = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 10)).to(device)
    plain, recipe = copy.deepcopy(model), Recipe(3, 32)
    batches = TensorBatches(digits[0][:80].to(device), digits[1][:80].to(device), recipe)
    assert graphs.train_together([graphs.Run(model, 7, "a")], batches, cross_entropy)
    train(plain, batches, recipe, cross_entropy, 7, ["plain"])
    torch.testing.assert_close(model[2].weight, plain[2].weight, atol=1e-4, rtol=0)


def test_several_random_networks_are_left_to_the_ordinary_way(digits):
    model = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 10))
    before = snapshot(model)
    runs = [graphs.Run(model, seed, "a member") for seed in (0, 1)]
    assert not graphs.train_together(runs, TensorBatches(*digits[:2], Recipe(1)), cross_entropy)
    assert same(snapshot(model), before)


@pytest.mark.gpu
def test_fit_on_a_gpu_leaves_the_ensemble_where_it_was(net, digits):
    x, y = digits[:2]
    ensemble = SubEnsemble(net, 2, 3, x).fit(x, y, recipe=Recipe(5, 32), device="cuda")
    assert all(p.is_cpu for p in ensemble.parameters())
    assert (ensemble.predict(x).probs.argmax(1) == y).float().mean() > 0.9
