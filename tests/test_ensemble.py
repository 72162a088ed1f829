import copy

import pytest
import torch
from conftest import same, snapshot
from torch import nn

from subens_lib import SubEnsemble, metrics, models
from subens_lib.training import dropout

X = torch.rand(20, 1, 8, 8)


def test_the_trunk_stays_frozen_when_a_head_trains(net):
    ensemble = SubEnsemble(net, 2, 3, X)
    trunk, before = snapshot(ensemble.trunk), ensemble(X)
    ensemble.train()
    optimiser = torch.optim.SGD(ensemble.parameters(), lr=0.1)
    ensemble.heads[1](ensemble.trunk(X)).square().mean().backward()
    optimiser.step()
    after = ensemble.eval()(X)
    assert same(snapshot(ensemble.trunk), trunk)
    assert torch.equal(after[0], before[0]) and not torch.equal(after[1], before[1])


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.position = nn.Parameter(torch.randn(4, 8))
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.recur, self.convolve = nn.GRU(8, 8, batch_first=True), nn.ConvTranspose1d(4, 2, 1)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(16, 3))

    def forward(self, x):
        return self.normed(self.convolve(self.recur(self.attend(x + self.position))[0]).flatten(1))


def test_members_start_apart_and_a_seed_repeats_them():
    net, x = nn.Sequential(nn.Embedding(9, 8), Zoo()), torch.randint(9, (2, 4))
    before, state = snapshot(net), torch.get_rng_state()
    ensemble = SubEnsemble(net, 1, 3, x)
    assert same(snapshot(net), before) and net.training and torch.equal(state, torch.get_rng_state())
    heads = [snapshot(head) for head in ensemble.heads]
    for name in (name for name, tensor in heads[0].items() if tensor.std() > 0):
        assert len({head[name].numpy().tobytes() for head in heads}) == 3, name
    assert same(snapshot(SubEnsemble(net, 1, 3, x)), snapshot(ensemble))
    assert not same(snapshot(SubEnsemble(net, 1, 3, x, seed=1)), snapshot(ensemble))


def test_fresh_heads_start_as_their_network_did_or_as_asked(net):
    assert not SubEnsemble(net, 1, 2, X).heads[1].output.bias.any()  # torch's own default is not zero

    def ones(layer):
        if isinstance(layer, nn.Linear):
            nn.init.ones_(layer.bias)

    assert (SubEnsemble(net, 1, 2, X, init=ones).heads[1].output.bias == 1).all()


@pytest.mark.parametrize("members", [1, 7])
def test_the_trunk_runs_once(net, members):
    ensemble, calls = SubEnsemble(net, 2, members, X), []
    ensemble.predict(X)
    ensemble.trunk.register_forward_hook(lambda *_: calls.append(1))
    ensemble(X), ensemble.predict(X)
    assert len(calls) == 2


def test_it_is_an_ordinary_module(net):
    ensemble = SubEnsemble(net, 1, 3, X)
    assert sum(p.numel() for p in ensemble.parameters()) == sum(p.numel() for p in net.parameters()) + 2 * 330
    assert {"trunk.conv1.0.weight", "heads.2.output.bias"} <= set(ensemble.state_dict())
    single = ensemble.predict(X).probs
    double = copy.deepcopy(ensemble).to(torch.float64).predict(X).probs
    assert double.dtype == torch.float64
    torch.testing.assert_close(double.float(), single)


def test_predict_pools_the_members_in_eval_mode(net):
    ensemble = SubEnsemble(net, 3, 4, X)
    logits, before = ensemble(X), snapshot(ensemble)
    found = ensemble.train().predict(X.numpy())
    assert ensemble.training and same(snapshot(ensemble), before)
    torch.testing.assert_close(found.entropy, metrics.entropy(metrics.pool(logits)))
    torch.testing.assert_close(found.mutual_information, metrics.mutual_information(logits))


def test_predict_reads_a_dataset_or_bytes(net):
    ensemble, pixels = SubEnsemble(net, 1, 2, X), (255 * X).byte()
    dataset = torch.utils.data.TensorDataset(pixels / 255, torch.zeros(20))
    torch.testing.assert_close(ensemble.predict(dataset).probs, ensemble.predict(pixels).probs)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (X[0], r"\(N, 1, 8, 8\)"),
        (X.repeat(1, 3, 1, 1), "shape"),
        (X[:0], "empty"),
        (X.index_fill(0, torch.tensor(5), torch.nan), "row 5"),
    ],
)
def test_predict_refuses(net, x, cause):
    with pytest.raises(ValueError, match=cause):
        SubEnsemble(net, 1, 2, X).predict(x)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"members": 0}, "from 1 to 1,000"),
        ({"members": 10**7}, "from 1 to 1,000"),
        ({"members": 2.5}, "whole number"),
        ({"task": "ranking"}, "classification, regression"),
        ({"cut": 1.5}, "submodule"),
        ({"example": None}, "batch of inputs"),
        ({"example": torch.rand(2, 5)}, "cannot take"),
        ({"num_classes": 3, "task": "regression"}, "num_classes"),
    ],
)
def test_bad_arguments(net, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        SubEnsemble(net, **{"cut": 1, "members": 2, "example": X} | arguments)


@pytest.mark.parametrize("method", dropout.METHODS)
def test_monte_carlo_passes_differ_and_leave_batch_norm_alone(net, method):
    random = dropout.make_random(net, method, 0.3)
    before, passes = snapshot(random), dropout.sample(random.train(), X, 3)
    assert not torch.equal(passes[0], passes[1]) and same(snapshot(random), before)
    assert torch.equal(dropout.sample(random, X, 2), passes[:2])


def test_a_network_with_nothing_random_cannot_be_sampled():
    with pytest.raises(ValueError, match="no dropout"):
        dropout.sample(models.digits_cnn(), X, 2)
