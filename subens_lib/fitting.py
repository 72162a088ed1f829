"""Training on a user's data: a whole network, heads on a frozen trunk, or a trunk and all its heads at once."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from . import joint, repulsion, streams
from .batches import Batches, TensorBatches
from .fast.head_training import HeadTrainer, Trainee
from .recipe import Recipe
from .runtime import Frozen, seeded
from .training import LOSSES, Loss, train


class Fitting:
    """A checked training set. Regression targets are learnt standardised."""

    def __init__(
        self, x: Any, y: Any, check: streams.Check, regression: bool, recipe: Recipe, device: torch.device
    ) -> None:
        self._check, self.regression, self.recipe, self.device = check, regression, recipe, device
        self.loss = LOSSES["regression" if regression else "classification"]
        self.stream: streams.StreamBatches | None = None
        with seeded(0):  # a loader draws from the caller's random state
            if y is None:
                in_order = streams.as_loader(x, recipe.batch_size, shuffle=False)
                sizes, y = streams.survey(in_order, self._check)
            else:
                x, y = self._check(x, y, 0)
                in_order, sizes = [], []
            if len(y) < 2:
                raise ValueError(f"the training set {'has one example' if len(y) else 'is empty'}: it needs at least 2")
            if sizes:
                shuffled = streams.as_loader(x, recipe.batch_size, shuffle=True)
                self.stream = streams.StreamBatches(shuffled, self._prepare, sizes, recipe, device)
                x = next(streams.pairs(in_order, self._check))[0]
        if recipe.augments and x.ndim != 4:
            raise ValueError(f"flip and shift need images, (N, C, H, W), but x has shape {tuple(x.shape)}")
        self.units = (float(y.mean()), float(y.std()) or 1.0) if regression else (0.0, 1.0)
        self.x, self.y = x, self._scaled(y)

    def whole(self, trunk: nn.Module, head: nn.Module, seed: int) -> None:
        self._train(nn.Sequential(trunk, head), self.loss, seed, "member 1")

    def jointly(self, trunk: nn.Module, heads: Sequence[nn.Module], seed: int) -> None:
        self._train(joint.Joint(trunk, heads), joint.mean_over_heads(self.loss), seed, "the joint ensemble")

    def heads(self, trunk: nn.Module, trainees: Sequence[Trainee], repel: bool = False) -> None:
        if self.stream is not None:
            batches = replace(self.stream, trunk=Frozen(trunk, self.x[:2], self.device))
            if repel:
                batches = replace(batches, check=lambda *batch: repulsion.with_scrambled(*self._prepare(*batch)))
            for trainee in trainees:
                loss = repulsion.own_class(self.loss, [trainee.index]) if repel else self.loss
                train(trainee.head.to(self.device), batches, self.recipe, loss, trainee.seed, [trainee.name])
        elif trainees:
            trainer = HeadTrainer(trunk, trainees[0].head, self.x, self.y, self.recipe, self.device, repel=repel)
            for _, group in groupby(trainees, lambda trainee: trainer.group(trainee.index)):
                trainer.train(list(group), self.loss)

    def _train(self, net: nn.Module, loss: Loss, seed: int, name: str) -> None:
        batches: Batches = self.stream or TensorBatches(self.x.to(self.device), self.y.to(self.device), self.recipe)
        train(net.to(self.device).requires_grad_(True), batches, self.recipe, loss, seed, [name])

    def _prepare(self, x: Any, y: Any, row: int) -> tuple[Tensor, Tensor]:
        x, y = self._check(x, y, row)
        return x, self._scaled(y)

    def _scaled(self, y: Tensor) -> Tensor:
        return ((y - self.units[0]) / self.units[1]).float() if self.regression else y
