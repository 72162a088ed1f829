"""`predict` against the plain forward pass."""

import copy

import pytest
import torch
from conftest import DEVICES, with_statistics
from torch import nn

from subens_lib import SubEnsemble, models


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
