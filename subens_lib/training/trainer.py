"""Trains members, for `fit` and for the study alike. A whole network is treated as a head on an empty trunk.

There are three speed-ups. Unless images are shifted, the trunk's features are computed once and cached. Otherwise the
trunk runs for each batch, with its batch norm merged into its convolutions. If there is no augmentation at all, small
dense heads are stacked and train as one model. The choice depends only on the head, the recipe and the size of the
data. So a member is the same whatever M is, and whichever other members train with it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..cutting import replaying, stacks
from ..cutting.folding import fast_copy
from ..cutting.tracing import as_layer_list
from ..support.runtime import FrozenModule, as_input, copied, has_hooks, seeded
from . import graphs
from .batches import MirroredBatches, StreamBatches, TensorBatches
from .loop import Checkpoint, Loss, train
from .methods import PLAIN, Method
from .monitoring import EpochMonitor, History, ValidationBatches
from .recipe import Recipe

FEATURE_BYTES = 3 * 2**30
"""The default limit on the cached features. Beyond it, the trunk runs again for each batch."""
STACK_SIZE = 14
"""Stacks have a fixed size and member i a fixed slot, because rounding may depend on both."""
STACK_PARAMETERS = 100_000
"""Larger heads are not stacked. Their time goes into arithmetic, and stacking only saves the overhead of calls."""


class MemberToTrain(NamedTuple):
    head: nn.Module
    index: int  # type: ignore[assignment]
    seed: int
    name: str


class Trainer:
    """Trains heads shaped like `head` on the features that `trunk` gives for `x`.

    If a `stream` is given, the batches come from it, and `x` is only an example batch. The attributes `caches`,
    `stacks` and `graphs` say whether it caches the features, stacks the heads and uses CUDA graphs.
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
        self.x, self.y = x, y
        self.stream = stream
        self.recipe = recipe
        self.device = device
        self.method = method
        self.validation: ValidationBatches | None = None
        self.patience: int | None = None
        is_traced = isinstance(x, Tensor) and not isinstance(head, replaying.Head)
        layers = as_layer_list(copied(head)) if is_traced else []
        # Pooling and flattening at the start of a head have no weights, so these `shared` layers join the trunk.
        self.shared = next((i for i, layer in enumerate(layers) if not stacks.per_channel(layer)), 0)
        self.trunk = FrozenModule(nn.Sequential(trunk, *layers[: self.shared]), x[:2], device)
        self.no_trunk = not self.shared and isinstance(trunk, nn.Sequential) and not len(trunk)
        self._can_fold = is_traced and not has_hooks(trunk)

        feature = self.trunk(x[:2].clone())
        rows = len(x) * (1 + recipe.flip) * (1 + method.added_examples)
        size = rows * feature[0].nbytes if isinstance(feature, Tensor) else math.inf
        limit = FEATURE_BYTES if feature_bytes is None else feature_bytes
        self.caches = size <= limit and stream is None and not recipe.shift and not self.no_trunk
        self.spare_bytes = limit - size if self.caches else limit
        self.stacks = (
            method.stacks
            and stream is None
            and (self.caches or self.no_trunk)
            and not recipe.augments
            and feature.ndim == 2
            and bool(layers)
            and all(weight.requires_grad for weight in head.parameters())
            and all(map(stacks.stackable, layers[self.shared :]))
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
        return TensorBatches(x.to(self.device), y.to(self.device), self.recipe, self._trunk_for_each_batch)

    @cached_property
    def _trunk_for_each_batch(self) -> FrozenModule | None:
        """The trunk in its fastest form, for features that are not cached. It is None if there is no trunk."""
        if self.no_trunk:
            return None
        if not self._can_fold:
            return self.trunk
        rows = as_input(self.x[:2].cpu())
        with seeded(0):  # a layer of the user's may draw random numbers even in eval mode
            folded, _, _ = fast_copy(self.trunk.module, rows, self.device)
        return FrozenModule(folded, rows, self.device)

    @cached_property
    def _streamed(self) -> StreamBatches | None:
        if (stream := self.stream) is None:
            return None
        return replace(
            stream,
            trunk=self._trunk_for_each_batch,
            check=lambda x, y, row: self.method.examples(*stream.check(x, y, row)),
        )

    @cached_property
    def _cached_validation(self) -> list[tuple[Tensor, Tensor]]:
        return list(self._validation_features())

    def _validation_features(self) -> Iterator[tuple[Tensor, Tensor]]:
        assert self.validation is not None
        return ((self.trunk(x.clone()), y.to(self.device)) for x, y in self.validation())

    def _monitor(self) -> EpochMonitor:
        if self.validation is None:
            return EpochMonitor()
        return EpochMonitor(self._cached_validation.copy if self.caches else self._validation_features, self.patience)

    def group(self, index: int) -> int:
        """Return a number that is equal for members that train together. Member 1 (index 0) is never in a stack."""
        if self.graphs:
            return index // graphs.AT_ONCE
        if self.stacks and index:
            return index - (index - 1) % STACK_SIZE
        return index

    def models(self, group: Sequence[MemberToTrain]) -> list[list[int]]:
        """For each model that `train` will run, list the positions in `group` of its members. A stack has several."""
        positions = list(range(len(group)))
        return [positions] if self.stacks and group[0].index else [[position] for position in positions]

    def _trainable(self, head: nn.Module) -> nn.Module:
        """Return `head` without the leading layers that have been moved into the trunk."""
        return nn.Sequential(*as_layer_list(head)[self.shared :]) if self.shared else head

    def train(self, group: Sequence[MemberToTrain], loss: Loss, checkpoints: Sequence[Checkpoint] = ()) -> History:
        """Train members of one group in place. `checkpoints` is empty, or has one for each entry of `models(group)`."""
        saved: Sequence[Checkpoint | None] = checkpoints or [None] * len(group)
        if self.stacks and group[0].index:
            return self._train_stack(group, loss, saved[0])
        runs = [
            graphs.Run(self._trainable(member.head).to(self.device), member.seed, member.name, checkpoint)
            for member, checkpoint in zip(group, saved, strict=True)
        ]
        indices = [member.index for member in group]
        if self.graphs and graphs.train_together(runs, self.batches, self.method.loss(loss, indices)):
            return []
        history: History = []
        batches = self._streamed or self.batches
        for run, index in zip(runs, indices, strict=True):
            member_loss = self.method.loss(loss, [index])
            monitor = self._monitor()
            train(run.model, batches, self.recipe, member_loss, run.seed, [run.name], run.checkpoint, monitor)
            history += monitor.rows(index)
        return history

    def _train_stack(self, group: Sequence[MemberToTrain], loss: Loss, checkpoint: Checkpoint | None) -> History:
        members = {(member.index - 1) % STACK_SIZE: member for member in group}
        layers = {slot: as_layer_list(member.head)[self.shared :] for slot, member in members.items()}
        # A slot without a member is filled with the first member of the group, and its result is discarded.
        filler = next(iter(members))
        slots = [slot if slot in members else filler for slot in range(STACK_SIZE)]
        stacked = [stacks.stack(alike) for alike in zip(*(layers[slot] for slot in slots), strict=True)]
        model = nn.Sequential(*stacked, nn.Unflatten(1, (STACK_SIZE, -1))).to(self.device)

        batches = _StackBatches(self.batches, [members[slot].seed for slot in slots])
        names = [members[slot].name for slot in slots]
        loss = self.method.loss(loss, [members[slot].index for slot in slots])
        monitor = EpochMonitor()
        train(model, batches, self.recipe, loss, group[0].seed, names, checkpoint, monitor)

        for slot in members:
            for joined, layer in zip(stacked, layers[slot], strict=True):
                stacks.unstack(joined, layer, slot, STACK_SIZE)
        return [row for slot, member in members.items() for row in monitor.rows(member.index, slot)]


@dataclass(frozen=True)
class _StackBatches:
    """The batches of a stack. Each slot reads the examples in its own order, and their features are concatenated."""

    single: TensorBatches
    seeds: list[int]

    def __len__(self) -> int:
        return len(self.single)

    def epoch(self, seed: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.stack([self.single.plan(slot_seed, number)[:, 0] for slot_seed in self.seeds], dim=1)
        for rows in order.split(self.single.recipe.batch_size)[: len(self)]:
            yield self.single.x.index_select(0, rows.flatten()).view(len(rows), -1), self.single.y[rows]
