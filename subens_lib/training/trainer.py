"""How a member is trained, for `fit` and for the study alike. A whole network is a head on an empty trunk.

Unless images are shifted, the trunk's features are computed once. Without flips too, small dense heads train side by
side. The route follows from the head, the recipe and the size of the data alone, so a member comes out the same
whatever M is and whichever other members train with it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..cutting import replaying, stacks
from ..cutting.tracing import chain
from ..support.runtime import Frozen, copied, seeded
from . import graphs
from .batches import MirroredBatches, StreamBatches, TensorBatches
from .loop import Checkpoint, Loss, train
from .methods import PLAIN, Method
from .recipe import Recipe
from .watching import History, Watch

FEATURE_BYTES = 3 * 2**30
"""By default, features larger than this in all are computed again for each batch."""
STACK_SIZE = 14
"""Stacks have a fixed size and member i a fixed slot, because rounding may depend on both."""
STACK_PARAMETERS = 100_000
"""A larger head spends its step on arithmetic, which stacking does not save."""


class Trainee(NamedTuple):
    head: nn.Module
    index: int  # type: ignore[assignment]
    seed: int
    name: str


class Trainer:
    """Trains heads shaped like `head` on the features that `trunk` gives for `x`.

    With a `stream`, the batches come from that, and `x` is only an example of them.
    """

    def __init__(
        self,
        trunk: nn.Module,
        head: nn.Module,
        x: Tensor,
        y: Tensor,
        recipe: Recipe,
        device: torch.device,
        method: Method = PLAIN,
        cuda_graphs: bool = False,
        stream: StreamBatches | None = None,
        feature_bytes: float | None = None,
    ) -> None:
        self.x, self.y, self.stream = x, y, stream
        self.recipe, self.device, self.method = recipe, device, method
        self.held_out: Callable[[], Iterable[tuple[Tensor, Tensor]]] | None = None
        self.patience: int | None = None
        is_traced = isinstance(x, Tensor) and not isinstance(head, replaying.Head)
        layers = (chain(copied(head)) if is_traced else None) or []
        # Pooling and flattening at the start of a head are the same for every member, so they join the trunk.
        self.skip = next((i for i, layer in enumerate(layers) if not stacks.per_channel(layer)), 0)
        self.trunk = Frozen(nn.Sequential(trunk, *layers[: self.skip]), x[:2], device)
        self.empty = not self.skip and isinstance(trunk, nn.Sequential) and not len(trunk)

        feature = self.trunk(x[:2].clone())
        rows = len(x) * (1 + recipe.flip) * (1 + method.added_examples)
        size = rows * feature[0].nbytes if isinstance(feature, Tensor) else math.inf
        limit = FEATURE_BYTES if feature_bytes is None else feature_bytes
        self.caches = size <= limit and stream is None and not recipe.shift and not self.empty
        self.spare_bytes = limit - size if self.caches else limit
        self.stacks = (
            method.stacks
            and stream is None
            and (self.caches or self.empty)
            and not recipe.augments
            and feature.ndim == 2
            and bool(layers)
            and all(weight.requires_grad for weight in head.parameters())
            and all(map(stacks.stackable, layers[self.skip :]))
            and len(set(layers)) == len(layers)
            and sum(p.numel() for p in head.parameters()) <= STACK_PARAMETERS
        )
        self.graphs = cuda_graphs and method.captures and not self.stacks

    @cached_property
    def batches(self) -> TensorBatches:
        with seeded(0):
            x, y = self.method.examples(self.x, self.y)
        if self.caches and self.recipe.flip:
            return MirroredBatches(self.trunk.over(torch.cat([x, x.flip(-1)])), y.to(self.device), self.recipe)
        if self.caches:
            return TensorBatches(self.trunk.over(x), y.to(self.device), self.recipe)
        return TensorBatches(x.to(self.device), y.to(self.device), self.recipe, None if self.empty else self.trunk)

    @cached_property
    def _streamed(self) -> StreamBatches | None:
        if (stream := self.stream) is None:
            return None
        return replace(
            stream,
            trunk=None if self.empty else self.trunk,
            check=lambda x, y, row: self.method.examples(*stream.check(x, y, row)),
        )

    @cached_property
    def _held_out_features(self) -> list[tuple[Tensor, Tensor]]:
        return list(self._through_trunk())

    def _through_trunk(self) -> Iterator[tuple[Tensor, Tensor]]:
        assert self.held_out is not None
        return ((self.trunk(x.clone()), y.to(self.device)) for x, y in self.held_out())

    def _watch(self) -> Watch:
        if self.held_out is None:
            return Watch()
        return Watch(self._held_out_features.copy if self.caches else self._through_trunk, self.patience)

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

    def train(self, group: Sequence[Trainee], loss: Loss, checkpoints: Sequence[Checkpoint] = ()) -> History:
        """Train some members of one group in place, with a checkpoint for each of `models`, or with none."""
        saved: Sequence[Checkpoint | None] = checkpoints or [None] * len(group)
        if self.stacks and group[0].index:
            return self._train_stack(group, loss, saved[0])
        runs = [
            graphs.Run(self.trainable(trainee.head).to(self.device), trainee.seed, trainee.name, checkpoint)
            for trainee, checkpoint in zip(group, saved, strict=True)
        ]
        history: History = []
        if self.graphs and graphs.train_together(runs, self.batches, self._own_loss(loss, group)):
            return history
        batches = self._streamed or self.batches
        for run, trainee in zip(runs, group, strict=True):
            own, watch = self._own_loss(loss, [trainee]), self._watch()
            train(run.model, batches, self.recipe, own, run.seed, [run.name], run.checkpoint, watch)
            history += watch.rows(trainee.index)
        return history

    def _own_loss(self, loss: Loss, trainees: Sequence[Trainee]) -> Loss:
        return self.method.loss(loss, [trainee.index for trainee in trainees])

    def _train_stack(self, group: Sequence[Trainee], loss: Loss, checkpoint: Checkpoint | None) -> History:
        first = group[0]
        wanted = {(trainee.index - 1) % STACK_SIZE: trainee for trainee in group}
        slots = [wanted.get(slot, first) for slot in range(STACK_SIZE)]
        chains = {slot: (chain(trainee.head) or [])[self.skip :] for slot, trainee in wanted.items()}
        padding = chains[(first.index - 1) % STACK_SIZE]
        columns = zip(*(chains.get(slot, padding) for slot in range(STACK_SIZE)), strict=True)
        model = nn.Sequential(*map(stacks.stack, columns), nn.Unflatten(1, (STACK_SIZE, -1))).to(self.device)
        batches = _StackBatches(self.batches, [trainee.seed for trainee in slots])
        names, watch = [trainee.name for trainee in slots], Watch()
        train(model, batches, self.recipe, self._own_loss(loss, slots), first.seed, names, checkpoint, watch)
        for slot, layers in chains.items():
            for joined, layer in zip(model, layers, strict=False):
                stacks.unstack(joined, layer, slot, STACK_SIZE)
        return [row for slot, trainee in wanted.items() for row in watch.rows(trainee.index, slot)]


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
