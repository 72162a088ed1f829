"""`predict` against the plain forward pass."""

import copy
import multiprocessing
import threading
from functools import partial
from types import SimpleNamespace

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
        lambda e: e.heads[1].output.bias.data[2:3].add_(5),
        lambda e: e.trunk.conv1[0].weight.data[1:].clamp_(-0.01, 0.01),
        lambda e: e.trunk.conv1[2].running_mean.numpy()[1:].fill(3),
        lambda e: setattr(e.trunk.conv1[2], "eps", 5.0),
        lambda e: e.heads[1].output.weight.data[1:].neg_(),
        lambda e: setattr(e.trunk.conv1[0].weight, "data", e.trunk.conv1[0].weight.data.transpose(2, 3)),
    ],
)
def test_prediction_notices_changes(net, change):
    x = torch.rand(4, 1, 8, 8)
    ensemble = SubEnsemble(net, 2, 2, x)
    before = ensemble.predict(x).probs
    change(ensemble)
    assert_predicts_plainly(ensemble.eval(), x)
    assert not torch.allclose(ensemble.predict(x).probs, before, atol=1e-4)


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.config, self.factors, self.mask = SimpleNamespace(scale=1.0), [1.0], torch.ones(6)[::2]

    def forward(self, x):
        return super().forward(x) * self.config.scale * self.factors[0] * self.mask


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer.config, "scale", 9.0),
        lambda layer: layer.factors.insert(0, 9.0),
        lambda layer: layer.mask.data[1:].fill_(9),
        lambda layer: setattr(layer, "mask", torch.full((3,), 9.0)),
    ],
)
def test_prediction_notices_changed_settings(change):
    x = torch.randn(4, 3)
    ensemble = SubEnsemble(Scaled(), "DE", 1, x)
    ensemble.predict(x)
    predictor = ensemble._predictor
    assert ensemble.predict(x) and ensemble._predictor is predictor
    change(ensemble.heads[0])
    assert_predicts_plainly(ensemble, x)


@pytest.mark.parametrize(("task", "huge"), [("classification", 3e38), ("regression", 3e38), ("regression", 1e25)])
def test_a_finite_input_that_overflows_is_refused(task, huge):
    x, net = torch.randn(2000, 50), models.mlp(50, 2)
    ensemble = SubEnsemble(net, 1, 2, x, task=task)
    x[1500] = huge
    for call in (ensemble.predict, lambda x: ensemble.calibrate(x, torch.zeros(2000))):
        with pytest.raises(ValueError, match="overflow in row 1500"):
            call(x)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_that_is_forked_during_a_prediction_can_predict(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)  # The child has none of torch's worker threads either.
    x, entered, forked = torch.randn(1000, 300).tanh(), threading.Event(), threading.Event()
    ensemble = SubEnsemble(nn.Linear(300, 3), "DE", 1, x)

    def linger(*_):
        entered.set()
        forked.wait(0.3)

    ensemble.heads[0].register_forward_hook(linger)
    thread = threading.Thread(target=ensemble.predict, args=(x,))
    thread.start()
    entered.wait()
    child = multiprocessing.get_context("fork").Process(target=ensemble.predict, args=(x,), daemon=True)
    child.start()
    forked.set(), thread.join(), child.join(30)
    assert child.exitcode == 0
