"""Measures how similar the members of an ensemble are."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from . import arrays


def correlation(logits: Any) -> Tensor:
    """Return Pearson's correlation (M, M) between each pair of members, from their `logits` (M, N, C).

    It is computed on their probabilities, over all examples and classes together.
    """
    unit = standardised(arrays.logits(logits).double().softmax(-1)).flatten(1)
    return unit @ unit.T


def disagreement(logits: Any) -> Tensor:
    """Return the share of examples (M, M) on which each pair predicts different classes, from `logits` (M, N, C)."""
    checked = arrays.logits(logits)
    votes = F.one_hot(checked.argmax(-1), checked.shape[-1]).flatten(1).double()
    return 1 - votes @ votes.T / checked.shape[1]


def standardised(probs: Tensor) -> Tensor:
    """Centre each member's `probs` (M, N, C) and scale them to length 1, so that a dot product is a correlation."""
    flat = probs.flatten(1)
    return F.normalize(flat - flat.mean(1, keepdim=True), dim=1).view_as(probs)
