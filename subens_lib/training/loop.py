"""The one training loop. Whole networks, heads and the dropout baselines all go through it."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..cutting.heads import frozen_statistics
from ..metrics.pooling import mean_and_variance
from ..support.runtime import derive_seed, in_layout, prefer_channels_last, seeded, set_layout
from .batches import Batches
from .recipe import Recipe
from .watching import Loss, Watch


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)


def gaussian_nll(outputs: Tensor, targets: Tensor) -> Tensor:
    mean, variance = mean_and_variance(outputs)
    return 0.5 * (variance.log() + (targets - mean) ** 2 / variance)


LOSSES: dict[str, Loss] = {"classification": cross_entropy, "regression": gaussian_nll}


def checked_loss(value: object, outputs: Tensor, name: str) -> Tensor:
    """What a user's loss, called `name`, gave for `outputs`."""
    if not isinstance(value, Tensor) or value.requires_grad != outputs.requires_grad:
        raise TypeError(f"{name} must return a tensor that torch computed from `outputs`")
    if value.shape not in ((), (1,), (len(outputs),), (len(outputs), 1)):
        raise ValueError(f"{name} must give one number, or one per example, not {list(value.shape)}")
    return value


class Checkpoint(Protocol):
    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> int:
        """Load what an interrupted run left, and return the number of epochs that it had finished."""

    def after_epoch(self, model: nn.Module, optimiser: torch.optim.Optimizer, finished: int) -> None: ...


def train(
    model: nn.Module,
    batches: Batches,
    recipe: Recipe,
    loss: Loss,
    seed: int,
    names: Sequence[str],
    checkpoint: Checkpoint | None = None,
    watch: Watch | None = None,
) -> None:
    """Train `model` in place. `names` has one entry per member in it: one, unless it is a stack of heads."""
    device, steps = next(model.parameters()).device, len(batches)
    with seeded(seed, device):
        layout = prefer_channels_last(model, next(batches.epoch(seed, 0))[0])
    optimiser = make_optimiser(model, recipe)
    first = checkpoint.restore(model, optimiser) if checkpoint else 0
    model.train()
    for layer in frozen_statistics(model):
        layer.eval()
    with progress(names, recipe.epochs * steps, first * steps) as bar:
        for epoch in range(first, recipe.epochs):
            # Each epoch has its own seed, so that a resumed run draws what an unbroken one would.
            with seeded(derive_seed(seed, "epoch", epoch), device):
                total: Any = 0
                for step, (x, y) in enumerate(batches.epoch(seed, epoch), start=epoch * steps):
                    for group in optimiser.param_groups:
                        group["lr"] = recipe.rate(step, recipe.epochs * steps)
                    losses = learn(model, optimiser, in_layout(x, layout), y, loss, recipe)
                    if step % 50 == 0 or (step + 1) % steps == 0:  # reading the loss makes a GPU wait
                        check_loss(losses, names, recipe, epoch)
                    total = total + losses
                    bar.update()
                if watch and not watch.goes_on(model, layout, loss, total / steps):
                    break
            if checkpoint:
                checkpoint.after_epoch(model, optimiser, epoch + 1)
    if watch:
        watch.keep_best(model)
    finish(model)


def learn(
    model: nn.Module, optimiser: torch.optim.Optimizer, x: Tensor, y: Tensor, loss: Loss, recipe: Recipe
) -> Tensor:
    """One step on one batch. Returns the mean loss of each member."""
    with torch.autocast(y.device.type, torch.bfloat16, enabled=recipe.precision == "bfloat16", cache_enabled=False):
        outputs = model(x)
    losses = loss(outputs.float(), y).mean(0)
    optimiser.zero_grad()
    losses.sum().backward()
    optimiser.step()
    return losses.detach()


def make_optimiser(model: nn.Module, recipe: Recipe, capturable: bool = False) -> torch.optim.Optimizer:
    """The paper's Adam penalises convolution weights. The others' AdamW decays dense weights too."""
    modern = recipe.name != "paper"
    least = 2 if modern else 3
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p.ndim >= least], "weight_decay": recipe.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim < least], "weight_decay": 0.0},
    ]
    return torch.optim.Adam(groups, decoupled_weight_decay=modern, fused=True, capturable=capturable)


def check_loss(losses: Tensor, names: Sequence[str], recipe: Recipe, epoch: int) -> None:
    for name, finite in zip(names, losses.isfinite().reshape(-1).tolist(), strict=True):
        if not finite:
            raise FloatingPointError(
                f"the loss of {name} became NaN or infinite in epoch {epoch + 1}, with {recipe}. Try a lower lr"
            )


def progress(names: Sequence[str], total: int, done: int) -> AbstractContextManager[tqdm]:
    others = len(set(names)) - 1
    title = f"{names[0]} and {others} more" if others else names[0]
    pause = 0.5 if sys.stderr.isatty() or "ipykernel" in sys.modules else 60  # a log keeps every update
    return tqdm(desc=title, total=total, initial=done, unit="step", leave=False, delay=1, mininterval=pause)


def finish(model: nn.Module) -> None:
    """Leave a trained model as an ordinary one: no gradients, the usual layout, eval mode."""
    model.zero_grad()
    set_layout(model, torch.contiguous_format).eval()
