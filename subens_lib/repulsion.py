"""Teaching heads to disagree away from the data.

The training set gains scrambled copies of some of its images, and each head learns to give those a class of its own.
Steger et al. (arXiv:2412.15758) repel heads from each other on such images. A fixed class per head has the same aim,
and leaves each member an independent job.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .batches import rearranged
from .training import Loss

SHARE = 0.25
"""Scrambled images for each real one."""
STRIPS = 4
_OWN = -1


def with_scrambled(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The images and labels, followed by scrambled images whose label `own_class` fills in."""
    chosen = x[torch.randperm(len(x))[: round(SHARE * len(x))]]

    def strips(size: int) -> Tensor:
        places = torch.rand(len(chosen), STRIPS)[:, torch.arange(size) * STRIPS // size]
        return places.argsort(dim=1, stable=True).to(x.device)

    scrambled = rearranged(chosen, strips(x.shape[2]), strips(x.shape[3]))
    return torch.cat([x, scrambled]), torch.cat([y, y.new_full((len(chosen),), _OWN)])


def own_class(loss: Loss, indices: Sequence[int]) -> Loss:
    """`loss` for the members `indices`: one, or those of a stack."""
    own = torch.tensor(indices)
    return lambda logits, y: loss(logits, torch.where(y == _OWN, own.to(y.device) % logits.shape[-1], y))
