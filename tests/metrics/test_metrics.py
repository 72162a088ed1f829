import math

import numpy as np
import pytest
import torch
from pytest import approx

from subens_lib import metrics


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, torch.bfloat16])
def test_probabilities_are_pooled_and_not_logits(kind):
    logits = [[[10, 0]], [[0, 2]], [[0, 2]]]
    logits = torch.tensor(logits, dtype=kind) if isinstance(kind, torch.dtype) else np.array(logits, kind)
    assert metrics.pool(logits)[0].tolist() == approx([0.4128, 0.5872], abs=1e-4)


def test_gaussians_pool_by_variance():
    assert [float(v) for v in metrics.pool_gaussians([[0.0], [2.0]], [[4.0], [9.0]])] == [1, 7.5]


def test_probability_zero_gives_no_nan():
    logits = torch.tensor([[[0, 0, -math.inf]]] * 3)
    assert metrics.entropy(metrics.pool(logits)).item() == approx(math.log(2))
    assert metrics.mutual_information(logits).item() == approx(0, abs=1e-7)
    assert math.isfinite(metrics.nll([[1.0, 0.0]], [1]))


def test_certain_members_that_disagree_are_all_epistemic():
    logits = torch.tensor([[[50.0, 0]], [[0, 50.0]]])
    assert metrics.mutual_information(logits).item() == approx(math.log(2))
    assert metrics.aleatoric_entropy(logits).item() == approx(0, abs=1e-7)


def test_scores_of_one_prediction():
    scores = [f([[0.7, 0.2, 0.1]], [0]) for f in (metrics.nll, metrics.nll_one_vs_rest, metrics.brier)]
    assert scores == approx([0.3567, 0.6852, 0.14], abs=1e-4)


def test_full_confidence_shares_the_last_bin():
    assert metrics.ece([[0.95, 0.05], [1.0, 0.0]], [0, 1], bins=10) == approx(0.475)


@pytest.mark.parametrize(
    ("inside", "outside", "area"), [([98, 99], [100, 101], 1), ([100, 101], [98, 99], 0), ([3, 3], [3], 0.5)]
)
def test_auroc_ranks_raw_scores(inside, outside, area):
    assert metrics.auroc(inside, outside) == area


def test_ood_is_the_positive_class():
    assert metrics.fpr_at_95_tpr(np.arange(100.0), [200] * 90 + [49.5] * 10) == 0.5
    assert metrics.aupr([0, 2], [1, 3]) == approx((1 + 2 / 3) / 2)


def test_temperature():
    assert metrics.fit_temperature([[0.9, 0.1]] * 4, [0, 0, 0, 1]) == approx(2, abs=1e-3)
    assert metrics.fit_temperature([[1.0, 0.0]] * 2, [0, 1]) == 1


def test_gaussian_scores():
    assert metrics.gaussian_nll([0.0], [4.0], [2.0]) == approx(0.5 * math.log(8 * math.pi) + 0.5)
    assert metrics.coverage([0.0, 0.0], [4.0, 4.0], [3.9, 4.0]) == 0.5


@pytest.mark.parametrize(
    ("probs", "labels", "cause"),
    [
        ([[2.0, 1.0]], [0], "sum to 1"),
        ([[0.5, 0.5]], [2], "from 0 to 1"),
        ([[0.5, 0.5]], [0, 1], "has 2 values"),
        ([[math.nan, 0.5]], [0], "NaN"),
        (np.zeros((0, 2)), [], "empty"),
    ],
)
def test_bad_arguments_name_the_cause(probs, labels, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.nll(probs, labels)


def test_accuracy_against_confidence_counts_ood_answers_as_wrong():
    probs, ood = [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], [[0.7, 0.3]]
    table = metrics.accuracy_against_confidence(probs, [0, 0, 1], ood, thresholds=[0, 0.65, 0.75, 0.95])
    assert table[["kept_id", "kept_ood"]].to_numpy().tolist() == [[3, 1], [2, 1], [2, 0], [0, 0]]
    np.testing.assert_allclose(table["accuracy"], [2 / 4, 2 / 3, 1, np.nan])


def test_correlation_and_disagreement_of_each_pair():
    logits = torch.randn(3, 50, 4)
    np.testing.assert_allclose(metrics.correlation(logits), np.corrcoef(logits.softmax(-1).flatten(1)), atol=1e-6)
    votes = torch.eye(2)[torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1]])]
    assert metrics.disagreement(votes).tolist() == [[0, 0.25, 1], [0.25, 0, 0.75], [1, 0.75, 0]]
