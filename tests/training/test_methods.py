"""Joint training and repulsion, in the library and in the study."""

import pytest
import torch
from conftest import run, same, snapshot
from torch import nn
from torch.utils.data import TensorDataset

from subens_lib import Recipe, SubEnsemble, metrics, models
from subens_lib.training import methods
from subens_lib.training.loop import cross_entropy


def test_the_joint_loss_is_the_mean_of_the_heads_own():
    outputs, y = torch.randn(6, 3, 4), torch.randint(4, (6,))
    expected = sum(cross_entropy(outputs[:, i], y) for i in range(3)) / 3
    torch.testing.assert_close(methods.Joint(3).loss(cross_entropy, [0])(outputs, y), expected)


def test_every_head_shapes_a_joint_trunk(net, digits):
    def fitted(members, **options):
        return SubEnsemble(net, 2, members, digits[0]).fit(*digits[:2], recipe=Recipe(4, 32), **options)

    assert same(snapshot(fitted(1, joint=True).trunk), snapshot(fitted(1).trunk))
    three = fitted(3, joint=True)
    assert not same(snapshot(three.trunk), snapshot(fitted(2, joint=True).trunk))
    assert ((three(digits[0]).argmax(-1) == digits[1]).float().mean(1) > 0.9).all()
    assert not any(p.requires_grad for p in three.trunk.parameters())


def test_joint_training_takes_a_network_that_starts_without_weights(digits):
    x, y = digits[:2]
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    ensemble = SubEnsemble(net, 1, 2, x).fit(x, y, recipe=Recipe(10, 32), joint=True)
    assert metrics.error_pct(ensemble.predict(x).probs, y) < 15


@pytest.mark.parametrize(("cut", "streamed"), [(2, False), (3, False), (2, True)])
def test_repelled_heads_disagree_on_scrambled_images(net, digits, cut, streamed):
    x, y, x_test, y_test = digits
    data = [TensorDataset(x, y)] if streamed else [x, y]
    plain, repelled = (
        SubEnsemble(net, cut, 3, x).fit(*data, recipe=Recipe(5, 32), repel=repel) for repel in (False, True)
    )
    scrambled = methods.Repel().examples(x_test, y_test)[0][len(x_test) :]
    assert repelled(scrambled).argmax(-1).mode().values[1:].tolist() == [1, 2]
    assert (
        repelled.predict(scrambled).mutual_information.mean() > 2 * plain.predict(scrambled).mutual_information.mean()
    )
    assert same(snapshot(repelled.heads[0]), snapshot(plain.heads[0]))
    assert metrics.error_pct(repelled.predict(x).probs, y) < 5


def test_options_that_cannot_work_are_refused(net, digits):
    x, y = digits[:2]
    with pytest.raises(ValueError, match="cannot go with"):
        SubEnsemble(net, 1, 2, x).fit(x, y, joint=True, pretrained=True)
    with pytest.raises(ValueError, match="images"):
        SubEnsemble(models.mlp(64, 10), 1, 2, x.flatten(1)).fit(x.flatten(1), y, repel=True)
    with pytest.raises(ValueError, match="up to 1"):
        SubEnsemble(net, 1, 2, x).calibrate(x, y, onward=20)


def test_the_study_stores_a_joint_ensemble_as_one_job_whose_key_has_m(tmp_path):
    def better(members):
        (tmp_path / "base.yaml").write_text("dataset: digits\n")
        options = {"held_out_classes": [9], "cuts": ["SE-2", "DE"], "joint_cuts": ["SE-2"], "width": 2}
        table = run(tmp_path, "11_better", experiments=["base"], members=members, **options)
        return table.query("split == 'test'"), len(list(tmp_path.glob("store/weights/*")))

    (_, before), (table, after) = better(2), better(3)
    assert (before, after) == (5, 8)
    assert table.query("variant == 'joint'")["members"].max() == 3
    assert table.query("method == 'Wider'")["flops"].min() > 3 * table["flops"].min()
    with pytest.raises(ValueError, match=r"joint_cuts must be among .*SE-1"):
        run(tmp_path, "11_better", experiments=["base"], held_out_classes=[9], joint_cuts=["SE-2"])
