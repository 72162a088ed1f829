"""Validation, a loss of one's own, frozen layers and warm starts."""

import pytest
import torch
from conftest import same, snapshot
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from subens_lib import Recipe, SubEnsemble, models


@pytest.fixture
def noisy():
    """So few and so noisy rows that long training overfits them."""
    x = torch.randn(260, 8)
    return x, (x[:, 0] + torch.randn(260) > 0).long()


@pytest.mark.parametrize("cut", [2, "DE"])
@pytest.mark.parametrize("form", [lambda x, y: (x, y), TensorDataset])
def test_each_member_stops_and_keeps_its_best_epoch(noisy, cut, form):
    x, y = noisy
    ensemble = SubEnsemble(models.mlp(8, 2), cut, 3, x)
    history = ensemble.fit(x[:60], y[:60], recipe=Recipe(99, 16), validation=form(x[60:], y[60:]), patience=4).history
    for logits, (_, own) in zip(ensemble(x[60:]), history.groupby("member"), strict=True):
        (best,) = own[own["kept"]].itertuples()
        assert best.validation_loss == own["validation_loss"].min() and len(own) == best.epoch + 4 < 99
        assert F.cross_entropy(logits, y[60:]).item() == pytest.approx(best.validation_loss, abs=1e-5)


@pytest.mark.parametrize("joint", [False, True])
def test_the_history_has_every_member_and_epoch(noisy, joint):
    history = SubEnsemble(models.mlp(8, 2), 1, 3, noisy[0]).fit(*noisy, recipe=Recipe(4, 32), joint=joint).history
    assert history[["member", "epoch"]].to_numpy().tolist() == [[m, e] for m in (1, 2, 3) for e in (1, 2, 3, 4)]
    assert (history.groupby("member")["loss"].last() < history.groupby("member")["loss"].first()).all()


@pytest.mark.parametrize("joint", [False, True])
def test_class_weights_move_every_member_to_the_weighted_answer(joint):
    x, y = torch.zeros(400, 2), (torch.arange(400) % 10 == 0).long()
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))
    ensemble = SubEnsemble(nn.Sequential(nn.Linear(2, 8), nn.Linear(8, 2)), 1, 3, x)
    ensemble.fit(x, y, recipe=Recipe(20, 100, lr=0.05), loss=loss, joint=joint)
    assert ensemble(x[:1]).softmax(-1)[:, 0, 1].tolist() == pytest.approx([0.5] * 3, abs=0.05)


@pytest.mark.parametrize("joint", [False, True])
def test_frozen_layers_keep_their_weights_and_statistics(net, digits, joint):
    x, y = digits[:2]
    net.conv1.requires_grad_(False), net.dense.requires_grad_(False)
    ensemble = SubEnsemble(net, 3, 3, x).fit(x, y, recipe=Recipe(1), joint=joint)
    assert same(snapshot(ensemble.trunk.conv1), snapshot(net.conv1))
    assert not same(snapshot(ensemble.trunk.conv2), snapshot(net.conv2))
    ensemble.train()(x)
    for head in ensemble.heads:
        assert same(snapshot(head.dense), snapshot(net.dense)) and not same(snapshot(head.output), snapshot(net.output))


def test_a_wholly_frozen_network_stays_member_one(net, digits):
    x, y = digits[:2]
    ensemble = SubEnsemble(net.requires_grad_(False), 3, 2, x).fit(x, y, recipe=Recipe(1))
    assert torch.equal(ensemble(x)[0], net(x)) and set(ensemble.history["member"]) == {2}


def test_a_warm_start_draws_only_a_new_last_layer(net, digits):
    x, y = digits[0], digits[1] % 3
    ensemble = SubEnsemble(net, 2, 3, x, num_classes=3).fit(x, y, recipe=Recipe(1, lr=1e-9), warm_start=True)
    for head in ensemble.heads:
        torch.testing.assert_close(head.dense[1].weight, net.dense[1].weight)
    assert not torch.allclose(ensemble.heads[1].output.weight, ensemble.heads[2].output.weight, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"patience": 3}, "patience needs validation"),
        ({"validation": (torch.zeros(3, 8), [0, 1, 2])}, "validation: y has the label 2 in row 2"),
        ({"loss": "mse"}, "function of"),
        ({"loss": lambda outputs, y: outputs}, "one per example"),
        ({"pretrained": "yes"}, '"trunk"'),
    ],
)
def test_bad_options(noisy, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        SubEnsemble(models.mlp(8, 2), 1, 2, noisy[0]).fit(*noisy, **options)


def test_what_is_not_supported_is_refused(noisy):
    with pytest.raises(ValueError, match="multi-label"):
        SubEnsemble(models.mlp(8, 2), 1, 2, noisy[0]).fit(noisy[0], F.one_hot(noisy[1]))
    with pytest.raises(ValueError, match="Segmentation"):
        SubEnsemble(nn.Conv2d(1, 3, 1), "DE", 2, torch.rand(2, 1, 4, 4))
