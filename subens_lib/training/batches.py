"""Makes the batches of an epoch: shuffles the examples, augments them, and passes them through the frozen trunk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor

from ..data.streams import Check, pairs
from ..support.runtime import FrozenModule, as_input, derive_seed, in_precision
from .recipe import Recipe


class Batches(Protocol):
    def __len__(self) -> int:
        """The number of steps in an epoch."""

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The (inputs, targets) of one epoch, as the member with that seed sees them."""


@dataclass(frozen=True)
class TensorBatches:
    x: Tensor
    y: Tensor
    recipe: Recipe
    trunk: FrozenModule | None = None

    def __len__(self) -> int:
        full, rest = divmod(len(self.y), self.recipe.batch_size)
        # A last batch of one example is dropped, because batch norm cannot train on it. It differs in each epoch.
        return max(1, full + (rest > 1))

    def plan(self, seed: int, number: int) -> Tensor:
        """Draw an epoch's order, as (N, 4). A row has an example's index, whether to flip it, and its two shifts."""
        random = torch.Generator().manual_seed(derive_seed(seed, "batches", number))
        n, shift = len(self.y), self.recipe.shift
        order = torch.randperm(n, generator=random)[:, None]
        flips = torch.randint(1 + self.recipe.flip, (n, 1), generator=random)
        shifts = torch.randint(-shift, shift + 1, (n, 2), generator=random)
        return torch.cat([order, flips, shifts], dim=1).to(self.x.device)

    def take(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (inputs, targets) for some rows of a plan."""
        x = self.x[plan[:, 0]]
        if self.recipe.augments:
            x = augment(x, plan[:, 1], plan[:, 2:])
        y = self.y[plan[:, 0]]
        if self.trunk is None:
            return as_input(x), y
        with in_precision(self.recipe.precision, self.x.device):
            return self.trunk(x), y

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.take, self.plan(seed, number).split(self.recipe.batch_size)[: len(self)])


class MirroredBatches(TensorBatches):
    """Cached features for a recipe that only flips. `x` holds those of the images, then those of their mirrors."""

    def take(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        return self.x[plan[:, 0] + plan[:, 1] * len(self.y)], self.y[plan[:, 0]]


@dataclass(frozen=True)
class StreamBatches:
    """Batches from a user's loader. The training loop seeds torch before reading, so each member has its own order."""

    loader: Iterable[Any]
    check: Check
    sizes: list[int]
    recipe: Recipe
    device: torch.device
    trunk: FrozenModule | None = None

    def __len__(self) -> int:
        return sum(size > 1 for size in self.sizes) or len(self.sizes)

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        least = min(2, max(self.sizes))  # batch norm cannot learn from a last batch of one
        usable = ((x, y) for x, y in pairs(self.loader, self.check) if len(x) >= least)
        for step, (x, y) in enumerate(islice(usable, len(self))):
            batch = TensorBatches(x.to(self.device), y.to(self.device), self.recipe, self.trunk)
            yield batch.take(batch.plan(derive_seed(seed, step), number))


def augment(images: Tensor, flips: Tensor, shifts: Tensor) -> Tensor:
    """Mirror the images (N, C, H, W) where `flips` is 1, and move them by `shifts` (N, 2), filling with edge pixels."""
    height, width = images.shape[2:]
    rows = (torch.arange(height, device=images.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + shifts[:, 1:]).clamp(0, width - 1)
    return rearranged(images, rows, torch.where(flips[:, None] == 1, width - 1 - columns, columns))


def rearranged(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Reorder the pixels of each image by its own indices of `rows` (N, H) and `columns` (N, W)."""
    each = torch.arange(len(images), device=images.device)[:, None, None]
    return images.permute(0, 2, 3, 1)[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
