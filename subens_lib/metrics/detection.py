"""How well a score of doubt tells OOD examples, the positive class, from ID ones."""

from typing import Any

import torch
from torch import Tensor

from ..data.inputs import check_finite
from . import arrays


def auroc(id_scores: Any, ood_scores: Any) -> float:
    """The chance that an OOD example scores above an ID one. Ties count half."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_detection(id_scores, ood_scores)))


def aupr(id_scores: Any, ood_scores: Any) -> float:
    """The average precision, with OOD as the positive class."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(*_detection(id_scores, ood_scores)))


def fpr_at_95_tpr(id_scores: Any, ood_scores: Any) -> float:
    """The share of ID examples flagged by the highest threshold that flags 95% of the OOD ones (the positives)."""
    from sklearn.metrics import roc_curve

    fpr, tpr, _ = roc_curve(*_detection(id_scores, ood_scores), drop_intermediate=False)
    return float(fpr[tpr >= 0.95][0])


def auroc_shares(inside: Tensor, outside: Tensor) -> list[Tensor]:
    """Each ID and each OOD example's share of the AUROC: the mean of either tensor is the AUROC."""
    return [1 - _rank(inside, outside), _rank(outside, inside)]


def _rank(scores: Tensor, others: Tensor) -> Tensor:
    """The share of `others` below each score, with ties counting half."""
    ordered = others.sort().values
    below, up_to = torch.searchsorted(ordered, scores), torch.searchsorted(ordered, scores, right=True)
    return (below + up_to).double() / (2 * len(others))


def _detection(id_scores: Any, ood_scores: Any) -> tuple[Any, Any]:
    inside, outside = (
        arrays.floats(id_scores, "id_scores", "N").cpu(),
        arrays.floats(ood_scores, "ood_scores", "N").cpu(),
    )
    check_finite(inside, "id_scores")
    check_finite(outside, "ood_scores")
    scores = torch.cat([inside.double(), outside.double()])
    return (torch.arange(len(scores)) >= len(inside)).numpy(), scores.numpy()
