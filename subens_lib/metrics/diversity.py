"""How alike the members of an ensemble are."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from . import arrays


def correlation(logits: Any) -> Tensor:
    """(M, M): Pearson's correlation between the probabilities of each two members, over all examples and classes."""
    unit = standardised(arrays.logits(logits).double().softmax(-1)).flatten(1)
    return unit @ unit.T


def disagreement(logits: Any) -> Tensor:
    """(M, M): the share of the examples for which each two members name different classes."""
    checked = arrays.logits(logits)
    votes = F.one_hot(checked.argmax(-1), checked.shape[-1]).flatten(1).double()
    return 1 - votes @ votes.T / checked.shape[1]


def standardised(probs: Tensor) -> Tensor:
    """Each member's probabilities as a centred unit vector, so that a dot product is Pearson's correlation."""
    flat = probs.flatten(1)
    return F.normalize(flat - flat.mean(1, keepdim=True), dim=1).view_as(probs)
