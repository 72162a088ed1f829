"""Train heads on a frozen trunk without running it again and again.

Unless images are shifted, the trunk's features are computed once. Without flips too, small dense heads train side by
side. The route follows from the head, the recipe and the size of the data alone, so a member comes out the same
whatever M is and whichever other members train with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import repulsion
from ..batches import MirroredBatches, TensorBatches
from ..recipe import Recipe
from ..runtime import Frozen, seeded
from ..tracing import chain
from ..training import Checkpoint, Loss, train
from . import graphs, stacks

FEATURE_BYTES = 3 * 2**30
"""Features larger than this in all are computed again for each batch."""
STACK_SIZE = 14
"""Stacks have a fixed size and member i a fixed slot, because rounding may depend on both."""
STACK_PARAMETERS = 100_000
"""A larger head spends its step on arithmetic, which stacking does not save."""


class Trainee(NamedTuple):
    head: nn.Module
    index: int  # type: ignore[assignment]
    seed: int
    name: str


class HeadTrainer:
    """Trains heads shaped like `head` on the features that `trunk` gives for `x`."""

    def __init__(
        self,
        trunk: nn.Module,
        head: nn.Module,
        x: Tensor,
        y: Tensor,
        recipe: Recipe,
        device: torch.device,
        cuda_graphs: bool = False,
        repel: bool = False,
    ) -> None:
        self.x, self.y, self.recipe, self.device, self.repel = x, y, recipe, device, repel
        layers = chain(head) or []
        # Pooling and flattening at the start of a head are the same for every member, so they join the trunk.
        self.skip = next((i for i, layer in enumerate(layers) if not stacks.per_channel(layer)), 0)
        self.trunk = Frozen(nn.Sequential(trunk, *layers[: self.skip]), x[:2], device)
        feature = self.trunk(x[:2].clone())
        fits = feature[0].nbytes * len(x) * (1 + recipe.flip) * (1 + repel * repulsion.SHARE) <= FEATURE_BYTES
        self.empty = not self.skip and isinstance(trunk, nn.Sequential) and not len(trunk)
        self.caches = fits and not recipe.shift and not self.empty
        self.stacks = (
            bool(layers)
            and (self.caches or self.empty)
            and not recipe.augments
            and feature.ndim == 2
            and all(map(stacks.stackable, layers[self.skip :]))
            and len(set(layers)) == len(layers)
            and sum(p.numel() for p in head.parameters()) <= STACK_PARAMETERS
        )
        self.graphs = cuda_graphs and not self.stacks and not repel

    @cached_property
    def batches(self) -> TensorBatches:
        with seeded(0):
            x, y = repulsion.with_scrambled(self.x, self.y) if self.repel else (self.x, self.y)
        if self.caches and self.recipe.flip:
            return MirroredBatches(self.trunk.over(torch.cat([x, x.flip(-1)])), y.to(self.device), self.recipe)
        if self.caches:
            return TensorBatches(self.trunk.over(x), y.to(self.device), self.recipe)
        return TensorBatches(x.to(self.device), y.to(self.device), self.recipe, None if self.empty else self.trunk)

    def group(self, index: int) -> int:
        """Members of one group train together. Member 1 (index 0) is never part of a stack."""
        if self.graphs:
            return index // graphs.AT_ONCE
        return 1 + (index - 1) // STACK_SIZE * STACK_SIZE if self.stacks and index else index

    def models(self, group: Sequence[Trainee]) -> list[list[int]]:
        """The positions in `group` that make up each model trained: all in one stack, or each by itself."""
        positions = list(range(len(group)))
        return [positions] if self.stacks and group[0].index else [[position] for position in positions]

    def trainable(self, head: nn.Module) -> nn.Module:
        """The part of `head` that takes `batches`."""
        return nn.Sequential(*(chain(head) or [])[self.skip :]) if self.skip else head

    def train(self, group: Sequence[Trainee], loss: Loss, checkpoints: Sequence[Checkpoint] = ()) -> None:
        """Train some members of one group in place, with a checkpoint for each of `models`, or with none."""
        saved: Sequence[Checkpoint | None] = checkpoints or [None] * len(group)
        if self.stacks and group[0].index:
            self._train_stack(group, loss, saved[0])
            return
        runs = [
            graphs.Run(self.trainable(trainee.head).to(self.device), trainee.seed, trainee.name, checkpoint)
            for trainee, checkpoint in zip(group, saved, strict=True)
        ]
        if not (self.graphs and graphs.train_together(runs, self.batches, loss)):
            for run, trainee in zip(runs, group, strict=True):
                own = self._own_loss(loss, [trainee])
                train(run.model, self.batches, self.recipe, own, run.seed, [run.name], run.checkpoint)

    def _own_loss(self, loss: Loss, trainees: Sequence[Trainee]) -> Loss:
        return repulsion.own_class(loss, [trainee.index for trainee in trainees]) if self.repel else loss

    def _train_stack(self, group: Sequence[Trainee], loss: Loss, checkpoint: Checkpoint | None) -> None:
        first = group[0]
        wanted = {(trainee.index - 1) % STACK_SIZE: trainee for trainee in group}
        slots = [wanted.get(slot, first) for slot in range(STACK_SIZE)]
        chains = {slot: (chain(trainee.head) or [])[self.skip :] for slot, trainee in wanted.items()}
        padding = chains[(first.index - 1) % STACK_SIZE]
        columns = zip(*(chains.get(slot, padding) for slot in range(STACK_SIZE)), strict=True)
        model = nn.Sequential(*map(stacks.stack, columns), nn.Unflatten(1, (STACK_SIZE, -1))).to(self.device)
        batches = _StackBatches(self.batches, [trainee.seed for trainee in slots])
        names = [trainee.name for trainee in slots]
        train(model, batches, self.recipe, self._own_loss(loss, slots), first.seed, names, checkpoint)
        for slot, layers in chains.items():
            for joined, layer in zip(model, layers, strict=False):
                stacks.unstack(joined, layer, slot, STACK_SIZE)


@dataclass(frozen=True)
class _StackBatches:
    """Each slot's own batches, side by side."""

    single: TensorBatches
    seeds: list[int]

    def __len__(self) -> int:
        return len(self.single)

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.stack([self.single.plan(own, number)[:, 0] for own in self.seeds], dim=1)
        for rows in order.split(self.single.recipe.batch_size)[: len(self)]:
            yield self.single.x.index_select(0, rows.flatten()).view(len(rows), -1), self.single.y[rows]
