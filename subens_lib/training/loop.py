"""The training loop. Whole networks, heads and the dropout baselines are all trained by it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..cutting.heads import frozen_statistics
from ..metrics.pooling import mean_and_variance
from ..support.runtime import derive_seed, in_layout, in_precision, prefer_channels_last, seeded, set_layout
from .batches import Batches
from .monitoring import EpochMonitor, Loss
from .recipe import Recipe


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)


def gaussian_nll(outputs: Tensor, targets: Tensor) -> Tensor:
    mean, variance = mean_and_variance(outputs)
    return 0.5 * (variance.log() + (targets - mean) ** 2 / variance)


LOSSES: dict[str, Loss] = {"classification": cross_entropy, "regression": gaussian_nll}


def checked_loss(value: object, outputs: Tensor, name: str) -> Tensor:
    """Return `value`, the result of the user's loss `name` on `outputs`, after checking its type and shape."""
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
    monitor: EpochMonitor | None = None,
) -> None:
    """Train `model` in place. `names` has one entry per member in it: one, unless it is a stack of heads."""
    device = next(model.parameters()).device
    steps = len(batches)
    with seeded(seed, device):
        layout = prefer_channels_last(model, next(batches.epoch(seed, 0))[0])
    optimiser = make_optimiser(model, recipe)
    first = checkpoint.restore(model, optimiser) if checkpoint else 0
    for_training(model)
    with step_progress(names, recipe.epochs * steps, first * steps) as bar:
        for epoch in range(first, recipe.epochs):
            with seeded_epoch(seed, epoch, device):
                total: Any = 0
                for step, (x, y) in enumerate(batches.epoch(seed, epoch), start=epoch * steps):
                    for group in optimiser.param_groups:
                        group["lr"] = recipe.rate(step, recipe.epochs * steps)
                    losses = learn(model, optimiser, in_layout(x, layout), y, loss, recipe)
                    if step % 50 == 0 or (step + 1) % steps == 0:  # reading the loss makes a GPU wait
                        check_loss(losses, names, recipe, epoch)
                    total = total + losses
                    bar.update()
                if monitor:
                    monitor.record_epoch(model, layout, loss, total / steps)
                    if monitor.should_stop:
                        break
            if checkpoint:
                checkpoint.after_epoch(model, optimiser, epoch + 1)
    if monitor:
        monitor.restore_best(model)
    finish(model)


def seeded_epoch(seed: int, epoch: int, device: torch.device) -> AbstractContextManager[None]:
    """Seed one epoch by itself, so that a resumed run draws the same random numbers as an uninterrupted one."""
    return seeded(derive_seed(seed, "epoch", epoch), device)


def for_training(model: nn.Module) -> nn.Module:
    """Switch `model` to training mode, and return it. A frozen batch norm keeps its statistics."""
    model.train()
    for layer in frozen_statistics(model):
        layer.eval()
    return model


def learn(
    model: nn.Module, optimiser: torch.optim.Optimizer, x: Tensor, y: Tensor, loss: Loss, recipe: Recipe
) -> Tensor:
    """Take one optimiser step on one batch, and return each member's mean loss."""
    with in_precision(recipe.precision, y.device):
        outputs = model(x)
    losses = loss(outputs.float(), y).mean(0)
    optimiser.zero_grad()
    losses.sum().backward()
    optimiser.step()
    return losses.detach()


def make_optimiser(model: nn.Module, recipe: Recipe, capturable: bool = False) -> torch.optim.Optimizer:
    """The "paper" recipe uses Adam and decays convolution weights. The others use AdamW and decay dense weights too."""
    modern = recipe.name != "paper"
    min_ndim = 2 if modern else 3
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p.ndim >= min_ndim], "weight_decay": recipe.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim < min_ndim], "weight_decay": 0.0},
    ]
    return torch.optim.Adam(groups, decoupled_weight_decay=modern, fused=True, capturable=capturable)


def check_loss(losses: Tensor, names: Sequence[str], recipe: Recipe, epoch: int) -> None:
    for name, finite in zip(names, losses.isfinite().reshape(-1).tolist(), strict=True):
        if not finite:
            raise FloatingPointError(
                f"the loss of {name} became NaN or infinite in epoch {epoch + 1}, with {recipe}. Try a lower lr"
            )


@contextmanager
def progress_bar(**options: Any) -> Iterator[tqdm]:
    """A tqdm bar that disappears when its block ends without an error, even if it has not reached its total."""
    with tqdm(leave=False, **options) as bar:
        yield bar
        bar.total = bar.n  # in a notebook, tqdm would take a bar below its total for a failure, and leave it in red


def step_progress(names: Sequence[str], total: int, done: int) -> AbstractContextManager[tqdm]:
    others = len(set(names)) - 1
    title = f"{names[0]} and {others} more" if others else names[0]
    pause = 0.5 if sys.stderr.isatty() or "ipykernel" in sys.modules else 60  # a log file keeps every update
    return progress_bar(desc=title, total=total, initial=done, unit="step", delay=1, mininterval=pause)


def finish(model: nn.Module) -> None:
    """Clear a trained model's gradients, restore the usual memory layout, and switch to eval mode."""
    model.zero_grad()
    set_layout(model, torch.contiguous_format).eval()
