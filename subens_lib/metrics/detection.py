"""Measures how well an uncertainty score separates out-of-distribution (OOD) from in-distribution (ID) examples.

OOD is the positive class, so the score should be higher on OOD examples, as the entropy is.
"""

from typing import Any

import torch
from torch import Tensor

from ..data.inputs import check_finite
from . import arrays


def auroc(id_scores: Any, ood_scores: Any) -> float:
    """Return the area under the ROC curve, from the uncertainty scores of ID examples (N,) and OOD examples (K,).

    It is the probability that an OOD example scores above an ID one, where a tie counts half. Guessing gives 0.5.
    """
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_labels_and_scores(id_scores, ood_scores)))


def aupr(id_scores: Any, ood_scores: Any) -> float:
    """Return the average precision, from the uncertainty scores of ID examples (N,) and OOD examples (K,).

    It summarises the precision-recall curve, with OOD as the positive class. Higher is better.
    """
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(*_labels_and_scores(id_scores, ood_scores)))


def fpr_at_95_tpr(id_scores: Any, ood_scores: Any) -> float:
    """Return the false positive rate at a true positive rate of 95%, from ID scores (N,) and OOD scores (K,).

    It is the share of ID examples that are flagged by the highest threshold that flags 95% of the OOD ones.
    """
    from sklearn.metrics import roc_curve

    fpr, tpr, _ = roc_curve(*_labels_and_scores(id_scores, ood_scores), drop_intermediate=False)
    return float(fpr[tpr >= 0.95][0])


def auroc_shares(inside: Tensor, outside: Tensor) -> list[Tensor]:
    """Split the AUROC over the examples, from the ID scores `inside` (N,) and the OOD scores `outside` (K,).

    Returns:
        Tensors (N,) and (K,), with the share of the other set against which each example is ranked correctly. The mean
        of either tensor is the AUROC.
    """
    return [1 - _share_below(inside, outside), _share_below(outside, inside)]


def _share_below(scores: Tensor, others: Tensor) -> Tensor:
    """Return the share of `others` that lie below each score. A tie counts half."""
    ordered = others.sort().values
    below = torch.searchsorted(ordered, scores)
    below_or_equal = torch.searchsorted(ordered, scores, right=True)
    return (below + below_or_equal).double() / (2 * len(others))


def _labels_and_scores(id_scores: Any, ood_scores: Any) -> tuple[Any, Any]:
    """Join the two sets as scikit-learn wants them: whether each example is OOD, and its score."""
    id_scores = arrays.floats(id_scores, "id_scores", "N").cpu()
    ood_scores = arrays.floats(ood_scores, "ood_scores", "N").cpu()
    check_finite(id_scores, "id_scores")
    check_finite(ood_scores, "ood_scores")
    scores = torch.cat([id_scores.double(), ood_scores.double()])
    is_ood = torch.arange(len(scores)) >= len(id_scores)
    return is_ood.numpy(), scores.numpy()
