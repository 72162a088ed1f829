"""Training the trunk and all the heads in one phase (Lee et al., arXiv:1511.06314)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .training import Loss


class Joint(nn.Module):
    """The whole ensemble as one network for the training loop. It gives (N, members, outputs)."""

    def __init__(self, trunk: nn.Module, heads: Iterable[nn.Module]) -> None:
        super().__init__()
        self.trunk, self.heads = trunk, nn.ModuleList(heads)

    def forward(self, x: Tensor) -> Tensor:
        features = self.trunk(x)
        return torch.stack([head(features.clone()) for head in self.heads], dim=1)


def mean_over_heads(loss: Loss) -> Loss:
    """The mean of the heads' own losses. The loss of their mean would let them lean on each other."""
    return lambda outputs, targets: loss(outputs, targets[:, None].expand(outputs.shape[:2])).mean(1)
