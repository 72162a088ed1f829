import math

import pytest
import torch
from conftest import same, snapshot
from torch.utils.data import TensorDataset

from subens_lib import Recipe, SubEnsemble, advise, models
from subens_lib.advice import _calibrated_nll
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
    assert ax.get_ylabel() == "validation NLL after calibration"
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


def test_a_base_network_that_has_learnt_nothing_yet_is_not_blamed_on_the_user(caplog):
    # Member 1's frozen head cannot learn, while the other heads do.
    net, x = models.mlp(2, 2, (16,)), torch.randn(300, 2)
    net.requires_grad_(False).output.weight.zero_()
    net.hidden1.requires_grad_(True)
    advice = advise(net, x, (x[:, 0] > 0).long(), flops=1e4, cuts=[1], max_members=2, recipe=Recipe(10, 32))
    assert advice.members == 2 and not caplog.text


def test_overconfidence_that_a_temperature_removes_does_not_count():
    # The label is the sign of x nine times in ten, so the best NLL is 0.325. These networks score 1 and 3 as they are.
    x = torch.randn(5000, 1).sign()
    y = ((x[:, 0] > 0) ^ (torch.rand(5000) < 0.1)).long()
    nlls = []
    for weight in (5.0, 15.0):
        net = torch.nn.Linear(1, 2, bias=False)
        net.weight.data = torch.tensor([[-weight], [weight]])
        nlls.append(advise(net, x, y, flops=4, pretrained=True).table["nll"].item())
    assert nlls[0] == pytest.approx(nlls[1], abs=1e-4) and nlls[0] == pytest.approx(0.325, abs=0.06)


def test_no_row_is_scored_with_a_calibration_that_has_seen_it():
    # Class 0 is always predicted. It is right on 90% of the even rows and on 60% of the odd rows.
    labels = torch.stack([torch.arange(100) >= 90, torch.arange(100) >= 60], dim=1).flatten().long()
    logits = torch.tensor([8.0, 0.0]).double().expand(1, 200, 2)
    even = -0.9 * math.log(60.5 / 101) - 0.1 * math.log(40.5 / 101)  # the extra row counts half for each class
    odd = -0.6 * math.log(90.5 / 101) - 0.4 * math.log(10.5 / 101)
    assert _calibrated_nll(logits, labels, regression=False) == pytest.approx((even + odd) / 2, abs=1e-4)

    # The mean is always 0. The even rows miss it by 1, and get the variance 4 of the odd rows, which miss it by 2.
    targets = torch.tensor([1.0, 2.0] * 100)
    even, odd = (math.log(2 * math.pi * 4) + 1 / 4) / 2, (math.log(2 * math.pi) + 4) / 2
    assert _calibrated_nll(torch.zeros(1, 200, 2), targets, regression=True) == pytest.approx((even + odd) / 2)


@pytest.mark.parametrize("mistakes", [0, 2])
def test_a_trial_with_few_mistakes_is_calibrated_too(mistakes):
    labels, logits = (torch.arange(40) < mistakes).long(), torch.tensor([1.0, 0.0]).double().expand(1, 40, 2)
    wrong = (mistakes / 2 + 0.5) / 21
    expected = -mistakes / 40 * math.log(wrong) - (1 - mistakes / 40) * math.log(1 - wrong)
    for scale in (2, 20):
        assert _calibrated_nll(scale * logits, labels, regression=False) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("regression", [False, True])
def test_a_single_validation_row_is_scored_as_it_is(regression):
    variance = math.log(2)  # the softplus of 0
    expected = math.log(2 * math.pi * variance) / 2 if regression else math.log(2)
    nll = _calibrated_nll(torch.zeros(1, 1, 2), torch.zeros(1).long(), regression)
    assert nll == pytest.approx(expected, abs=1e-4)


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
