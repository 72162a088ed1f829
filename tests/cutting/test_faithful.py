"""A transformed network gives the same outputs as the original, or an error says why it cannot."""

import random

import pytest
import torch
import torchvision
from conftest import with_statistics
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

from subens_lib import Recipe, SubEnsemble, cut_points, metrics, models
from subens_lib.cutting import folding, replaying
from subens_lib.inference import predictor

BRIEF = Recipe(2, 32)


class Network(nn.Module):
    """Layers by name, and any function of them as `forward`."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.compute = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.compute(self, x)


def separable(classes=10, rows=400):
    y = torch.arange(rows) % classes
    return 3 * F.one_hot(y).float() + 0.1 * torch.randn(rows, classes), y


def assert_faithful(ensemble, net, x):
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(ensemble(x)[0], net(x.clone()), atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(ensemble.predict(x).probs, ensemble(x).softmax(-1).mean(0), atol=1e-4, rtol=0)


def _add_in_place(h, layer):
    kept = h
    h += layer(h)
    return h * kept.tanh()


def _add_to_a_view(h, layer):
    view = h[:, :3]
    view += layer(h)[:, :3]
    return h


def _assign(h, layer):
    out = layer(h)
    out[:, 0] = h[:, 1]
    return out


STEPS = [
    lambda h, layer: layer(h),
    lambda h, layer: h + layer(h),
    lambda h, layer: layer(h) + h,
    lambda h, layer: layer(h).relu_(),
    lambda h, layer: layer(h) if h.shape[1] > 2 and h.isfinite().all() else h,
    lambda h, layer: layer(h) + nn.functional.linear(h, torch.ones(6, 6) / 6),
    _add_in_place,
    _add_to_a_view,
    _assign,
]
LAYERS = [
    lambda: nn.Linear(6, 6),
    lambda: nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True)),
    lambda: nn.Sequential(nn.LeakyReLU(0.3, inplace=True), nn.Linear(6, 6), nn.Dropout()),
    lambda: nn.Identity(),
]


def random_block(dice, depth):
    layers = [
        random_block(dice, depth - 1) if depth and dice.random() < 0.3 else dice.choice(LAYERS)() for _ in range(3)
    ]
    calls = [(dice.choice(STEPS), i) for i in [0, 1, 2, *([dice.randrange(3)] if dice.random() < 0.3 else [])]]

    def forward(self, h):
        for step, i in calls:
            h = step(h, self.layers[i])
        return h

    block = Network(forward, layers=nn.ModuleList(layers))
    hooked = dice.choice([block, *layers, None, None, None])
    if hooked is not None and dice.random() < 0.5:
        hooked.register_forward_hook(lambda _, __, out: out.clamp(max=0.7))
    elif hooked is not None:
        hooked.register_forward_pre_hook(lambda _, args: (0.5 * args[0],))
    return block


@pytest.mark.parametrize("seed", range(25))
def test_every_listed_cut_of_a_random_network_is_the_network(seed):
    dice, x = random.Random(seed), torch.randn(11, 6)
    net = with_statistics(nn.Sequential(nn.Linear(6, 6), random_block(dice, 1), nn.Linear(6, 3)))
    if seed % 3 == 0:
        net.register_forward_pre_hook(lambda _, args: (args[0] + 1,))
    before, cuts = x.clone(), cut_points(net, x)["cut"]
    assert len(cuts) >= 2
    for cut in cuts:
        assert_faithful(SubEnsemble(net, cut, 2, x), net, x)
    assert torch.equal(x, before)


def test_a_hook_on_the_network_stays_even_if_the_example_hides_it():
    net, x = models.mlp(4, 3), 9 * torch.randn(20, 4)
    net.register_forward_pre_hook(lambda _, args: (args[0].clamp(-2, 2),))
    assert_faithful(SubEnsemble(net, 1, 1, torch.zeros(2, 4)), net, x)


@pytest.mark.parametrize("cut", ["b", "fc"])
def test_a_sum_in_place_is_seen_by_every_name_and_can_be_trained(cut):
    def forward(self, x):
        h = kept = self.a(x)
        h += self.b(h)
        return self.fc(torch.cat([h, kept], 1))

    net, (x, y) = Network(forward, a=nn.Linear(10, 8), b=nn.Linear(8, 8), fc=nn.Linear(16, 10)), separable()
    ensemble = SubEnsemble(net, cut, 2, x)
    assert_faithful(ensemble, net, x)
    assert metrics.error_pct(ensemble.fit(x, y, recipe=Recipe(6, 32)).predict(x).probs, y) < 5


def test_an_update_through_a_view_counts_even_if_the_example_hides_it():
    def forward(self, x):
        h = self.a(x)
        view = h[:, :2]
        view += (x[:, :2] - 5).relu()
        return self.b(h)

    net, x = Network(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3)), torch.rand(9, 4)
    for cut in ("b", "DE"):
        ensemble = SubEnsemble(net, cut, 2, x)
        ensemble.predict(x)
        assert_faithful(ensemble, net, 20 * x)


def test_a_change_in_place_on_a_branch_that_the_example_does_not_take():
    def forward(self, x):
        h = self.a(x)
        return self.b(h.mul_(2) if x.max() > 5 else h)

    net, x = Network(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3)), torch.rand(9, 4)
    ensemble = SubEnsemble(net, "b", 2, x)
    ensemble.heads[1].load_state_dict(ensemble.heads[0].state_dict())
    torch.testing.assert_close(ensemble(20 * x), net(20 * x).expand(2, -1, -1))


def test_a_value_left_in_an_attribute_crosses_the_cut_or_is_refused():
    class Leaves(nn.Linear):
        def forward(self, x):
            self.left = x * (2 if x.sum() > 0 else 3)
            return super().forward(x)

    net = Network(lambda self, x: self.b(self.a(x) + self.a.left), a=Leaves(4, 4), b=nn.Linear(4, 3))
    x = torch.randn(9, 4)
    assert_faithful(SubEnsemble(net, "b", 2, x), net, x)

    box = []
    net = Network(lambda self, x: self.b(self.a(x) + (box.pop() if box else 0)), a=Leaves(4, 4), b=nn.Linear(4, 3))
    net.a.register_forward_hook(lambda _, args, out: box.append(args[0]) if args[0].sum() != 0 else None)
    with pytest.raises(ValueError, match="do not give what the network gives"):
        SubEnsemble(net, "b", 2, x)


def test_a_mask_and_a_skip_cross_the_cut_of_an_untraceable_network():
    def forward(self, x):
        mask = (x > -1).float() if x.sum() != 0 else 1
        h = self.a(x)
        return self.c(self.b(h.relu()) * mask + h)

    net, (x, y) = Network(forward, a=nn.Linear(10, 10), b=nn.Linear(10, 10), c=nn.Linear(10, 10)), separable()
    points = cut_points(net, x)
    assert points[["cut", "method", "head_flops"]].to_numpy().tolist() == [
        ["a", "DE", 600],
        ["b", "SE-2", 400],
        ["c", "SE-1", 200],
    ]
    ensemble, calls = SubEnsemble(net, 2, 3, x), []
    assert isinstance(ensemble.trunk, replaying.Trunk) and ensemble.flops == 200 + 3 * 400
    assert {name.rsplit(".", 1)[0] for name in ensemble.state_dict()} == {
        "trunk.a",
        *(f"heads.{i}.{n}" for i in range(3) for n in "bc"),
    }
    assert_faithful(ensemble, net, x)
    ensemble.fit(x, y, recipe=Recipe(6, 32)).save("e.safetensors")
    assert max(metrics.error_pct(logits.softmax(-1), y) for logits in ensemble(x)) < 5
    assert not torch.equal(ensemble.trunk.a.weight, net.a.weight)
    torch.testing.assert_close(SubEnsemble.load("e.safetensors", net)(x), ensemble(x))
    ensemble.trunk.a.register_forward_hook(lambda *_: calls.append(1))
    ensemble.predict(x)
    assert calls == [1]


@pytest.mark.parametrize("cut", [1, "DE", "by hand"])
@pytest.mark.parametrize(
    "ending",
    [
        lambda: nn.Softmax(1),
        nn.Sigmoid,
        lambda: Network(lambda self, h: h if self.training else h.exp() / h.exp().sum(1, True)),
    ],
)
def test_probabilities_are_not_taken_for_logits(cut, ending):
    net, (x, y) = nn.Sequential(nn.Linear(10, 16), nn.Linear(16, 10), ending()), separable()
    ensemble = SubEnsemble.from_parts(net[0], net[1:], 2, x) if cut == "by hand" else SubEnsemble(net, cut, 2, x)
    assert ensemble.fit(x, y, recipe=Recipe(10, 32)).predict(x).probs.amax(1).mean() > 0.9


def test_a_trained_softmax_network_keeps_its_probabilities():
    net, x = nn.Sequential(models.mlp(4, 3), nn.Softmax(1)), 5 * torch.randn(9, 4)
    torch.testing.assert_close(SubEnsemble(net, "0.output", 1, x).predict(x).probs, net(x))


@pytest.mark.parametrize("ending", [nn.ReLU, nn.Sigmoid, nn.Softplus])
def test_a_bounded_regression_network_is_refused(ending):
    x = torch.randn(20, 4)
    with pytest.raises(ValueError, match=f"ends in {ending.__name__.lower()}"):
        SubEnsemble(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1), ending()), 1, 2, x, task="regression").fit(
            x, x[:, 0]
        )


def test_a_sum_that_broadcasts_is_not_stacked():
    net = Network(lambda self, x: self.a(x) + self.b(x), a=nn.Linear(6, 1), b=nn.Linear(6, 3))
    assert_faithful(SubEnsemble(net, "DE", 3, torch.randn(2, 6)), net, torch.randn(5, 6))


@pytest.mark.parametrize(("module", "route"), [(folding, "fold"), (predictor, "_stack")], ids=["fold", "stack"])
def test_a_fast_route_that_is_wrong_on_real_inputs_is_not_taken(monkeypatch, module, route):
    real = getattr(module, route)

    def wrong_beyond_the_example(*arguments, **options):
        made = real(*arguments, **options)
        made.register_forward_pre_hook(lambda _, args: (args[0].clamp(max=3),))
        return made

    monkeypatch.setattr(module, route, wrong_beyond_the_example)
    net = models.mlp(4, 3)
    assert_faithful(SubEnsemble(net, 2, 3, torch.zeros(2, 4)), net, 30 * torch.randn(7, 4))


@pytest.mark.parametrize("rows", [1, 257, 1025])
def test_a_network_that_squeezes_takes_any_number_of_rows(rows):
    net = Network(lambda self, x: self.b(self.a(x).squeeze().relu()).flatten(1), a=nn.Linear(10, 8), b=nn.Linear(8, 10))
    x, y = separable(rows=1026)
    ensemble = SubEnsemble(net, "b", 2, x[:1]).fit(x[:257], y[:257], recipe=BRIEF)
    torch.testing.assert_close(ensemble.predict(x[:rows]).probs, ensemble(x).softmax(-1).mean(0)[:rows])
    ensemble.calibrate(x[-100:], y[-100:], onward=0.01)
    assert (~ensemble.predict(x[-100:]).exited).sum() == 1


def test_a_network_that_mixes_its_rows_gets_the_whole_batch():
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8, track_running_stats=False), nn.Linear(8, 3)).eval()
    x = torch.randn(3000, 4) + torch.linspace(0, 5, 3000)[:, None]
    assert_faithful(SubEnsemble(net, 1, 2, x), net, x)


@pytest.mark.parametrize("cut", [1, 2, "DE"])
@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.3)])
def test_a_layer_that_computes_its_weight_fits(wrap, cut):
    net, (x, y) = nn.Sequential(wrap(nn.Linear(10, 32)), wrap(nn.Linear(32, 32)), nn.Linear(32, 10)), separable()
    net(x)
    assert metrics.error_pct(SubEnsemble(net, cut, 2, x).fit(x, y, recipe=Recipe(8, 32)).predict(x).probs, y) < 5


@pytest.mark.parametrize("cut", ["b", "c", "DE"])
def test_the_side_outputs_of_training_are_left_out(cut):
    def forward(self, x):
        h = self.a(x)
        return (self.side(h), self.c(self.b(h))) if self.training else self.c(self.b(h))

    net, (x, y) = Network(forward, **{name: nn.Linear(10, 10) for name in ("a", "side", "b", "c")}), separable()
    assert metrics.error_pct(SubEnsemble(net, cut, 2, x).fit(x, y, recipe=Recipe(6, 32)).predict(x).probs, y) < 5


def test_googlenet_trains_at_a_cut_beyond_its_side_branches():
    net, x = torchvision.models.googlenet(num_classes=3, init_weights=False).eval(), torch.rand(4, 3, 32, 32)
    ensemble = SubEnsemble(net, "inception5b", 2, x)
    assert_faithful(ensemble, net, x)
    assert len(ensemble.fit(x, torch.arange(4) % 3, recipe=Recipe(1)).history) == 2


@pytest.mark.parametrize(
    ("layer", "call", "expected"),
    [
        (nn.LSTM(8, 16, batch_first=True), lambda layer, x: layer(x)[0][:, -1], 5 * 2 * 4 * 16 * (8 + 16)),
        (nn.GRU(8, 16, batch_first=True), lambda layer, x: layer(x)[0][:, -1], 5 * 2 * 3 * 16 * (8 + 16)),
        (nn.Bilinear(8, 8, 16), lambda layer, x: layer(x[:, 0], x[:, 1]), 2 * 16 * 8 * 8),
    ],
)
def test_the_products_of_fused_layers_count(layer, call, expected):
    net = Network(lambda self, x: self.out(call(self.layer, x)), layer=layer, out=nn.Linear(16, 3))
    assert SubEnsemble(net, "out", 1, torch.randn(2, 5, 8)).flops == expected + 2 * 16 * 3
    assert torch.backends.mkldnn.enabled
