import pytest
import torch
from conftest import same, snapshot
from torch.utils.data import TensorDataset

from subens_lib import Recipe, SubEnsemble, advise, models
from subens_lib.data import streams

ONE = 312_960  # the FLOPs of digits_cnn
BRIEF = Recipe(3, 32)


def test_advice_is_the_best_row_within_the_budget(digits):
    net, (x, y) = models.digits_cnn(), digits[:2]
    before = snapshot(net)
    advice = advise(net, x, y, flops=2 * ONE, recipe=BRIEF, max_members=6)
    table = advice.table
    assert same(snapshot(net), before)
    assert table.groupby("method")["members"].max().to_dict() == {"DE": 2, "SE-4": 2, "SE-3": 3, "SE-2": 6, "SE-1": 6}
    assert SubEnsemble(net, advice.cut, advice.members, x).flops == table["flops"][table["nll"].idxmin()] <= 2 * ONE

    (ax,) = advice.plot().axes
    assert ax.get_ylabel() == "validation NLL"
    lines = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    for method, rows in table[table["members"] > 1].groupby("method"):
        assert lines[method] == [[ONE, table["nll"][0]], *rows[["flops", "nll"]].to_numpy().tolist()]
    hollow = [cost for line in ax.lines if line.get_markerfacecolor() == "white" for cost in line.get_xdata()]
    assert sorted(hollow) == sorted(table["flops"][table["members"] > 4])
    (star,) = ax.collections
    assert star.get_offsets().tolist() == [[table["flops"][table["nll"].idxmin()], table["nll"].min()]]


def test_advice_in_milliseconds_for_regression_is_in_the_targets_units():
    x = torch.randn(300, 2)
    y = x.sum(1) + 0.3 * torch.randn(300)
    net, options = models.mlp(2, 1), {"ms": 1e4, "task": "regression", "max_members": 2, "recipe": BRIEF}
    small, large = (advise(net, TensorDataset(x, scale * y), **options).table for scale in (1, 1024))
    assert (small["ms"] > 0).all()
    assert list(large["nll"] - small["nll"]) == pytest.approx([6.931] * len(small), abs=0.01)


def test_advice_for_a_pretrained_network_with_new_classes(net, digits):
    advice = advise(net, digits[0], digits[1] % 2, flops=1.1 * ONE, pretrained=True, num_classes=2, recipe=BRIEF)
    assert set(advice.table["method"]) == {"SE-1", "SE-2"} and advice.table["nll"].min() < 0.6


@pytest.mark.parametrize(
    ("budget", "cause"), [({}, "one budget"), ({"flops": 1, "ms": 1}, "one budget"), ({"flops": 5}, "312,960")]
)
def test_bad_budgets(net, digits, budget, cause):
    with pytest.raises(ValueError, match=cause):
        advise(net, *digits[:2], **budget)


def test_the_sample_comes_from_all_of_a_sorted_stream():
    rows = torch.arange(1000)
    ((x, y),) = streams.draw(TensorDataset(rows, rows), None, lambda x, y, row: (x, y), most=100, seed=0)
    assert torch.equal(x, y) and len(x.unique()) == 100 and 30 < (x < 500).sum() < 70
