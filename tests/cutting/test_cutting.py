import pytest
import torch
import torchvision
from conftest import same, snapshot, with_statistics
from torch import nn

from subens_lib import SubEnsemble, cut_points, models
from subens_lib.analysis import paper

ZOO = ["resnet18", "mobilenet_v3_small", "efficientnet_b0", "densenet121", "convnext_tiny", "vit_b_32", "swin_t"]


@pytest.mark.parametrize(
    ("build", "shape", "blocks"),
    [
        (models.mnist_cnn, (1, 28, 28), [389_376, 21_233_664, 2_361_856]),
        (models.svhn_vgg, (3, 32, 32), [20_643_840, 28_311_552, 28_311_552, 14_155_776, 133_632]),
        (models.resnet20, (3, 32, 32), [884_736, 28_311_552, 26_214_400, 26_215_680]),
    ],
)
def test_the_papers_flops(build, shape, blocks):
    points = cut_points(build(), torch.rand(3, *shape)).query("method != ''")
    assert list(points["head_flops"]) == [sum(blocks[i:]) for i in range(len(blocks))]
    assert set(points["trunk_flops"] + points["head_flops"]) == {sum(blocks)}


@pytest.mark.parametrize(("dataset", "build"), [("svhn", models.svhn_vgg), ("cifar10", models.resnet20)])
def test_the_papers_speedups(dataset, build):
    net, x = build(), torch.rand(1, 3, 32, 32)
    deep = SubEnsemble(net, "DE", 5, x).flops
    rows = paper.classification({"dataset": dataset, "network": build.__name__}).query("members == 5")
    assert len(rows) >= 3
    for row in rows.itertuples():
        assert deep / SubEnsemble(net, row.method, 5, x).flops == pytest.approx(row.speedup, abs=0.02)


@pytest.mark.parametrize("name", ZOO)
def test_torchvision_networks(name):
    net = with_statistics(
        torchvision.models.get_model(name, num_classes=7, **({"image_size": 64} if "vit" in name else {}))
    )
    for parameter in net.parameters():  # imitate training, since some last layers start at zero
        parameter.data.add_(0.01 * torch.randn_like(parameter))
    x = torch.rand(2, 3, 64, 64)
    points = cut_points(net, x)
    cut = points[points["head_flops"] > 0.1 * points["head_flops"].max()]["cut"].iloc[-1]
    ensemble = SubEnsemble(net, cut, 2, x)
    with torch.no_grad():
        torch.testing.assert_close(ensemble(x)[0], net(x))
        torch.testing.assert_close(ensemble.predict(x).probs, ensemble(x).softmax(-1).mean(0), atol=1e-4, rtol=1e-3)
        first, second = (dict(head.named_parameters()) for head in ensemble.heads)
        assert set(first) <= set(net.state_dict())
        assert not any(torch.equal(first[key], second[key]) for key in first)
        random = any(getattr(layer, "p", 0) for layer in ensemble.heads[0].modules()) or name in (
            "convnext_tiny",
            "swin_t",
        )
        ensemble.train()
        many = x.repeat(16, 1, 1, 1)
        assert torch.equal(ensemble(many), ensemble(many)) != random


def test_a_cut_inside_a_residual_block_names_its_neighbours():
    with pytest.raises(ValueError, match=r"nearest valid cuts: 'layer4' and 'layer4.1'"):
        SubEnsemble(torchvision.models.resnet18(), "layer4.0.conv2", 2, torch.rand(1, 3, 32, 32))


@pytest.mark.parametrize("cut", [0, 5, "conv9"])
def test_a_missing_cut_lists_the_valid_ones(net, cut):
    with pytest.raises(ValueError, match="conv2"):
        SubEnsemble(net, cut, 2, torch.rand(1, 1, 8, 8))


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(4, 32), nn.Linear(32, 32), nn.Linear(32, 3)

    def forward(self, x):
        return self.c(nn.functional.dropout(self.b(self.a(x)), 0.5, self.training))


def test_functional_dropout_follows_the_mode():
    x = torch.rand(8, 4)
    ensemble = SubEnsemble(Functional(), "b", 2, x)
    assert torch.equal(ensemble(x), ensemble(x))
    assert not torch.equal(ensemble.train()(x), ensemble(x))


class Branching(Functional):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def test_an_untraceable_network_can_be_cut_by_hand():
    x, trunk, head = torch.rand(8, 4), Branching().eval(), nn.Linear(3, 2)
    before = snapshot(trunk)
    ensemble = SubEnsemble.from_parts(trunk, head, members=3, example=x)
    torch.testing.assert_close(ensemble(x)[0], head(trunk(x)))
    ensemble.fit(x, torch.arange(8) % 2).save("parts.safetensors")
    assert same(snapshot(trunk), before)
    loaded = SubEnsemble.load("parts.safetensors", (trunk, head))
    torch.testing.assert_close(loaded.predict(-x).probs, ensemble(-x).softmax(-1).mean(0))
