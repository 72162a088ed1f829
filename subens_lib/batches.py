"""An epoch's batches from tensors in memory: shuffled, augmented by the batch and passed through the frozen trunk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .recipe import Recipe
from .runtime import Frozen, as_input, derive_seed


class Batches(Protocol):
    def __len__(self) -> int:
        """The steps in an epoch."""

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The (inputs, targets) of one epoch, as the member with that seed sees them."""


@dataclass(frozen=True)
class TensorBatches:
    x: Tensor
    y: Tensor
    recipe: Recipe
    trunk: Frozen | None = None

    def __len__(self) -> int:
        full, rest = divmod(len(self.y), self.recipe.batch_size)
        # Batch norm cannot learn from one example. The shuffle leaves out another one in each epoch.
        return max(1, full + (rest > 1))

    def plan(self, seed: int, number: int) -> Tensor:
        """One row per example, in the order of the epoch: its index, whether to flip it, and its two shifts."""
        random = torch.Generator().manual_seed(derive_seed(seed, "batches", number))
        n, shift = len(self.y), self.recipe.shift
        order = torch.randperm(n, generator=random)[:, None]
        flips = torch.randint(1 + self.recipe.flip, (n, 1), generator=random)
        shifts = torch.randint(-shift, shift + 1, (n, 2), generator=random)
        return torch.cat([order, flips, shifts], dim=1).to(self.x.device)

    def take(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        """The batch that some rows of a plan describe."""
        x = self.x[plan[:, 0]]
        if self.recipe.augments:
            x = augment(x, plan[:, 1], plan[:, 2:])
        return as_input(x) if self.trunk is None else self.trunk(x), self.y[plan[:, 0]]

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.take, self.plan(seed, number).split(self.recipe.batch_size)[: len(self)])


class MirroredBatches(TensorBatches):
    """For a recipe that only flips. `x` holds the features of all the images, and then those of their mirror images."""

    def take(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        return self.x[plan[:, 0] + plan[:, 1] * len(self.y)], self.y[plan[:, 0]]


def augment(images: Tensor, flips: Tensor, shifts: Tensor) -> Tensor:
    """Mirror the images (N, C, H, W) where `flips` is 1, and move them by `shifts` (N, 2), filling with edge pixels."""
    height, width = images.shape[2:]
    rows = (torch.arange(height, device=images.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + shifts[:, 1:]).clamp(0, width - 1)
    return rearranged(images, rows, torch.where(flips[:, None] == 1, width - 1 - columns, columns))


def rearranged(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image made of its own `rows` (N, H) and `columns` (N, W)."""
    each = torch.arange(len(images), device=images.device)[:, None, None]
    return images.permute(0, 2, 3, 1)[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
