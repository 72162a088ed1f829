"""Checks the data that a user passes to `fit`, and hands it to the trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data import copies, inputs, streams
from ..support import checks
from ..support.runtime import FrozenModule, chunks, copied, seeded
from .batches import StreamBatches, TensorBatches
from .loop import LOSSES, checked_loss
from .methods import PLAIN, Method
from .monitoring import History, Loss, ValidationBatches
from .recipe import Recipe
from .trainer import MemberToTrain, Trainer


@dataclass(frozen=True)
class DataSource:
    """Arrays `x` and `y`, or a stream `x` if `y` is None. `check` turns a batch of either into checked tensors."""

    x: Any
    y: Any
    check: streams.Check


class Fitter:
    """Trains networks and heads on one checked training set, and collects their `history`.

    Regression targets are standardised for training. `units` holds their mean and standard deviation. `seen`
    remembers the training and validation rows.
    """

    def __init__(
        self,
        data: DataSource,
        regression: bool,
        recipe: Recipe,
        device: torch.device,
        validation: DataSource | None = None,
        patience: int | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        if patience is not None and validation is None:
            raise ValueError("patience needs validation=(x, y): rows that are not trained on")
        if loss is not None and not callable(loss):
            raise TypeError(f"loss must be a function of (outputs, targets), not {loss!r}")
        self.regression = regression
        self.recipe = recipe
        self.device = device
        self.patience = None if patience is None else checks.whole("patience", patience, 1)
        self.usual_loss = LOSSES["regression" if regression else "classification"]
        self.loss = self.usual_loss if loss is None else _wrap_user_loss(loss, device)
        self.history: History = []
        self.stream: StreamBatches | None = None
        self.validation: ValidationBatches | None
        with seeded(0):  # a loader draws from the caller's random state
            if data.y is None:
                in_order = streams.as_loader(data.x, recipe.batch_size, shuffle=False)
                sizes, y, hashes = streams.check_all(in_order, data.check)
            else:
                sizes = []
                x, y = data.check(data.x, data.y, 0)
                hashes = copies.hash_rows(x, y)
            if len(y) < 2:
                raise ValueError(f"the training set {'has one example' if len(y) else 'is empty'}: it needs at least 2")
            self.units = (float(y.mean()), float(y.std()) or 1.0) if regression else (0.0, 1.0)
            if sizes:
                shuffled = streams.as_loader(data.x, recipe.batch_size, shuffle=True)
                self.stream = StreamBatches(shuffled, partial(self._prepare, data.check), sizes, recipe, device)
                x, y = next(streams.pairs(in_order, data.check))
            self.validation, validation_hashes = self._validation_batches(validation) if validation else (None, None)
        self.seen = copies.SeenRows.of(hashes, validation_hashes)
        if recipe.augments and x.ndim != 4:
            raise ValueError(f"flip and shift need images, (N, C, H, W), but x has shape {tuple(x.shape)}")
        if not sizes and x.ndim == 2 and x.dtype == torch.float32 and getattr(data.x, "dtype", None) != torch.float32:
            inputs.check_digits(data.x, "x")
        self.x, self.y = x, self._standardised(y)

    def train_network(self, net: nn.Module, seed: int, name: str, method: Method = PLAIN) -> None:
        self.train_heads(nn.Sequential(), [MemberToTrain(net, 0, seed, name)], method)

    def train_heads(self, trunk: nn.Module, members: Sequence[MemberToTrain], method: Method = PLAIN) -> None:
        if not members:
            return
        trainer = Trainer(trunk, members[0].head, self.x, self.y, self.recipe, self.device, method, stream=self.stream)
        trainer.validation = self.validation
        trainer.patience = self.patience
        if self.validation is not None or self.loss is not self.usual_loss:
            trainer.stacks = False  # early stopping and a user's loss both work on one member at a time
        for _, group in groupby(members, lambda member: trainer.group(member.index)):
            self.history += trainer.train(list(group), self.loss)

    def refuse_guessing(self, trunk: nn.Module, heads: Sequence[nn.Module], units: Tensor | None) -> None:
        """Refuse a kept member 1 that only guesses where member 2 has learnt. `units` are its regression units."""
        batches = self.stream or TensorBatches(self.x, self.y, self.recipe)
        with seeded(0):
            sample = list(islice(batches.epoch(0, 0), math.ceil(256 / self.recipe.batch_size)))
        y = torch.cat([targets for _, targets in sample]).cpu()
        skills = []
        for head in heads[:2]:
            member = FrozenModule(nn.Sequential(trunk, head), sample[0][0][:2], self.device)
            outputs = torch.cat([member.over(x) for x, _ in sample]).cpu().double()
            if units is None:
                found, truth = outputs.softmax(1), F.one_hot(y, outputs.shape[1]).double()
            elif head is heads[0]:
                found, truth = self._standardised(units[0] + units[1] * outputs[:, 0]), y
            else:
                found, truth = outputs[:, 0], y
            # The skill is R squared: 0 for the best constant answer, and 1 for a perfect one.
            by_guessing = (truth - truth.mean(0)).square().sum()
            skills.append(float(1 - (found - truth).square().sum() / by_guessing) if by_guessing else 1.0)
        if skills[0] < 0.05 and skills[-1] > 0.25:
            raise ValueError(
                "member 1 was to be kept as it is, but it does no better than guessing on this data, and would spoil "
                'the ensemble. To train it too, on the same trunk, pass pretrained="trunk"'
            )

    def _validation_batches(self, validation: DataSource) -> tuple[ValidationBatches, np.ndarray]:
        """Return the checked validation batches, and the hashes of their rows."""
        prepare = partial(self._prepare, validation.check)
        try:
            if validation.y is None:
                loader = streams.as_loader(validation.x, self.recipe.batch_size, shuffle=False)
                _, y, hashes = streams.check_all(loader, validation.check)
                batches: ValidationBatches = partial(streams.pairs, loader, prepare)
            else:
                x, y = validation.check(validation.x, validation.y, 0)
                hashes = copies.hash_rows(x, y)
                size = max(self.recipe.batch_size, 1024 if x.ndim == 2 else 0)
                batches = [(x[part], self._standardised(y[part])) for part in chunks(len(y), size)].copy
        except ValueError as error:
            raise ValueError(f"validation: {error}") from error
        if not len(y):
            raise ValueError("validation is empty")
        return batches, hashes

    def _prepare(self, check: streams.Check, x: Any, y: Any, row: int) -> tuple[Tensor, Tensor]:
        x, y = check(x, y, row)
        return x, self._standardised(y)

    def _standardised(self, y: Tensor) -> Tensor:
        return ((y - self.units[0]) / self.units[1]).float() if self.regression else y


def _wrap_user_loss(given: Callable[[Tensor, Tensor], Tensor], device: torch.device) -> Loss:
    """Check what a user's loss returns. In joint training, apply it to each member of (N, members, outputs)."""
    given = copied(given).to(device) if isinstance(given, nn.Module) else given

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.ndim == 3:
            return torch.stack([loss(*pair) for pair in zip(outputs.unbind(1), targets.unbind(1), strict=True)], dim=1)
        return checked_loss(given(outputs, targets), outputs, "loss").reshape(-1)

    return loss
