"""A user's training set, checked, and handed to the trainer."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ..data import streams
from ..support.runtime import seeded
from .batches import StreamBatches
from .loop import LOSSES
from .methods import PLAIN, Method
from .recipe import Recipe
from .trainer import Trainee, Trainer


class Fitting:
    """A checked training set. Regression targets are learnt standardised."""

    def __init__(
        self, x: Any, y: Any, check: streams.Check, regression: bool, recipe: Recipe, device: torch.device
    ) -> None:
        self._check, self.regression, self.recipe, self.device = check, regression, recipe, device
        self.loss = LOSSES["regression" if regression else "classification"]
        self.stream: StreamBatches | None = None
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
                self.stream = StreamBatches(shuffled, self._prepare, sizes, recipe, device)
                x = next(streams.pairs(in_order, self._check))[0]
        if recipe.augments and x.ndim != 4:
            raise ValueError(f"flip and shift need images, (N, C, H, W), but x has shape {tuple(x.shape)}")
        self.units = (float(y.mean()), float(y.std()) or 1.0) if regression else (0.0, 1.0)
        self.x, self.y = x, self._scaled(y)

    def whole(self, net: nn.Module, seed: int, name: str, method: Method = PLAIN) -> None:
        self.heads(nn.Sequential(), [Trainee(net.requires_grad_(True), 0, seed, name)], method)

    def heads(self, trunk: nn.Module, trainees: Sequence[Trainee], method: Method = PLAIN) -> None:
        if not trainees:
            return
        like = trainees[0].head
        trainer = Trainer(trunk, like, self.x, self.y, self.recipe, self.device, method, stream=self.stream)
        for _, group in groupby(trainees, lambda trainee: trainer.group(trainee.index)):
            trainer.train(list(group), self.loss)

    def _prepare(self, x: Any, y: Any, row: int) -> tuple[Tensor, Tensor]:
        x, y = self._check(x, y, row)
        return x, self._scaled(y)

    def _scaled(self, y: Tensor) -> Tensor:
        return ((y - self.units[0]) / self.units[1]).float() if self.regression else y
