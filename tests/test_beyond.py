"""Joint training, repulsion, calibration, early exit and conformal sets, in the library and in the study."""

import numpy as np
import pytest
import torch
from conftest import run, same, snapshot
from torch import nn
from torch.utils.data import TensorDataset

from subens_lib import Recipe, SubEnsemble, joint, metrics, models, repulsion
from subens_lib.calibration import Calibration
from subens_lib.study import shifts
from subens_lib.study.tables import intervals, trust
from subens_lib.training import cross_entropy


@pytest.fixture(scope="module")
def trained(digits):
    torch.manual_seed(0)
    return SubEnsemble(models.digits_cnn(), 4, 3, digits[0]).fit(*digits[:2], recipe=Recipe(3, 32))


def test_the_joint_loss_is_the_mean_of_the_heads_own():
    outputs, y = torch.randn(6, 3, 4), torch.randint(4, (6,))
    expected = sum(cross_entropy(outputs[:, i], y) for i in range(3)) / 3
    torch.testing.assert_close(joint.mean_over_heads(cross_entropy)(outputs, y), expected)


def test_every_head_shapes_a_joint_trunk(net, digits):
    def fitted(members, **options):
        return SubEnsemble(net, 2, members, digits[0]).fit(*digits[:2], recipe=Recipe(4, 32), **options)

    assert same(snapshot(fitted(1, joint=True).trunk), snapshot(fitted(1).trunk))
    three = fitted(3, joint=True)
    assert not same(snapshot(three.trunk), snapshot(fitted(2, joint=True).trunk))
    assert ((three(digits[0]).argmax(-1) == digits[1]).float().mean(1) > 0.9).all()
    assert not any(p.requires_grad for p in three.trunk.parameters())


@pytest.mark.parametrize(("cut", "streamed"), [(2, False), (3, False), (2, True)])
def test_repelled_heads_disagree_on_scrambled_images(net, digits, cut, streamed):
    x, y, x_test, y_test = digits
    data = [TensorDataset(x, y)] if streamed else [x, y]
    plain, repelled = (
        SubEnsemble(net, cut, 3, x).fit(*data, recipe=Recipe(5, 32), repel=repel) for repel in (False, True)
    )
    scrambled = repulsion.with_scrambled(x_test, y_test)[0][len(x_test) :]
    assert repelled(scrambled).argmax(-1).mode().values[1:].tolist() == [1, 2]
    assert (
        repelled.predict(scrambled).mutual_information.mean() > 2 * plain.predict(scrambled).mutual_information.mean()
    )
    assert same(snapshot(repelled.heads[0]), snapshot(plain.heads[0]))
    assert metrics.error_pct(repelled.predict(x).probs, y) < 5


def test_options_that_cannot_work_are_refused(net, digits, trained):
    x, y = digits[:2]
    with pytest.raises(ValueError, match="cannot go with"):
        SubEnsemble(net, 1, 2, x).fit(x, y, joint=True, pretrained=True)
    with pytest.raises(ValueError, match="images"):
        SubEnsemble(models.mlp(64, 10), 1, 2, x.flatten(1)).fit(x.flatten(1), y, repel=True)
    with pytest.raises(ValueError, match="up to 1"):
        trained.calibrate(x, y, onward=20)


def test_each_exit_gets_its_own_temperature():
    sure, unsure = torch.tensor([0.99, 0.01]).log(), torch.tensor([0.6, 0.4]).log()
    logits = torch.stack([sure] * 100 + [unsure] * 100).expand(2, -1, -1)
    labels = torch.tensor([0] * 90 + [1] * 10 + [0] * 75 + [1] * 25)
    found = Calibration.fit(logits, labels, onward=0.5).apply(logits)
    assert found.exited.tolist() == [True] * 100 + [False] * 100
    assert found.probs[[0, -1], 0].tolist() == pytest.approx([0.9, 0.75], abs=1e-3)
    assert Calibration.fit(logits, torch.zeros(200, dtype=torch.long)).temperature == 1


def test_early_exit_skips_heads_and_equals_running_them_all(trained, digits):
    x, y = digits[2:]
    whole = trained.calibrate(x, y).predict(x)
    assert metrics.nll(whole.probs, y) < metrics.nll(metrics.pool(trained(x).detach()), y)
    trained.calibrate(TensorDataset(x, y), onward=0.2)
    seen = []
    hook = trained._predictor.heads[1].register_forward_hook(lambda _, inputs, out: seen.append(len(out)))
    found = trained.predict(x)
    hook.remove()
    assert sum(seen) == (~found.exited).sum() == 100
    with torch.no_grad():
        torch.testing.assert_close(vars(found), vars(trained._pool(trained(x))), atol=1e-4, rtol=0)
    assert not found.mutual_information[found.exited].any() and found.mutual_information[~found.exited].all()
    torch.testing.assert_close(trained.predict(x[7:8]).probs, found.probs[7:8], atol=1e-4, rtol=0)


def test_calibration_is_saved_and_exported_and_ends_with_a_new_fit(trained, digits):
    x, y = digits[2:]
    expected = vars(trained.calibrate(x, y, onward=0.3).predict(x[:50]))
    trained.save("e.safetensors"), trained.export("e.pt2")
    loaded = SubEnsemble.load("e.safetensors", models.digits_cnn())
    torch.testing.assert_close(vars(loaded.predict(x[:50])), expected)
    torch.testing.assert_close(torch.export.load("e.pt2").module()(x[:50]), tuple(expected.values()), atol=1e-4, rtol=0)
    assert not hasattr(loaded.fit(x, y, recipe=Recipe(1)).predict(x), "exited")


def test_conformal_sets_cover_at_their_level():
    truth = np.arange(1, 20) / 20
    probs, labels = np.stack([truth, 1 - truth], axis=1), np.zeros(19)
    assert [metrics.conformal_threshold(probs, labels, level) for level in (0.8, 0.95, 0.96)] == [0.2, 0.05, 0]


def test_the_deep_ensemble_equivalent_is_read_off_the_curve():
    curve = [np.full(3, nll) for nll in (1.0, 0.6, 0.5)]
    assert trust.equivalent([1, 2, 4], np.array([0.55, 2, 0.1]), *curve).tolist() == pytest.approx([3, 1, 4])


def test_an_interval_is_paired_and_as_wide_as_theory_says():
    a = torch.randn(2500)
    value, low, high = intervals.interval(lambda mean: mean, [[a]])
    assert low < value < high and high - low == pytest.approx(2 * 1.96 / 50, rel=0.15)
    assert intervals.interval(lambda x, y: x - y, [[a + 1]], [[a]]) == pytest.approx((1, 1, 1), abs=1e-4)


def test_shifts_grow_with_severity():
    x = nn.functional.interpolate(torch.rand(8, 3, 4, 4), 32, mode="bilinear")
    sets = shifts.shifted(x)
    for kind in shifts.AMOUNTS:
        gaps = [float((sets[shifts.name(kind, severity)] / 255 - x).abs().mean()) for severity in (1, 2, 3, 4)]
        assert gaps == sorted(set(gaps)) and gaps[0] > 0


def test_the_study_stores_a_joint_ensemble_as_one_job_whose_key_has_m(tmp_path):
    def better(members):
        (tmp_path / "base.yaml").write_text("dataset: digits\n")
        options = {"held_out_classes": [9], "cuts": ["SE-2", "DE"], "joint_cuts": ["SE-2"], "width": 2}
        table = run(tmp_path, "11_better", experiments=["base"], members=members, **options)
        return table.query("split == 'test'"), len(list(tmp_path.glob("store/weights/*")))

    (_, before), (table, after) = better(2), better(3)
    assert (before, after) == (5, 8)
    assert set(table.query("training == 'joint'")["members"]) == {3}
    early = table.query("onward == 0.2 and method == 'DE'")
    assert (table["flops"].min() < early["flops"]).all() and (early["flops"] < early["worst_flops"]).all()
    assert table.query("method == 'Wider'")["flops"].min() > 3 * table["flops"].min()
    with pytest.raises(ValueError, match=r"joint_cuts must be among .*SE-1"):
        run(tmp_path, "11_better", experiments=["base"], held_out_classes=[9], joint_cuts=["SE-2"])
