"""What is noted after each epoch: the losses, and with validation data the best weights so far."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torch import Tensor, memory_format, nn

from ..support.runtime import evaluating, in_layout

Loss = Callable[[Tensor, Tensor], Tensor]
"""(outputs, targets) to the loss of each example: (N,), or (N, members) for a stack of heads."""
COLUMNS = ("member", "epoch", "loss", "validation_loss", "kept")
History = list[dict[str, float]]


@dataclass
class Watch:
    """For one model. `held_out` gives the validation batches, as that model takes them."""

    held_out: Callable[[], Iterable[tuple[Tensor, Tensor]]] | None = None
    patience: int | None = None
    losses: list[Tensor] = field(default_factory=list)
    """For each epoch, the mean training loss of each member in the model."""
    validation_losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    _best: dict[str, Tensor] = field(default_factory=dict)

    def goes_on(self, model: nn.Module, layout: memory_format, loss: Loss, training_loss: Tensor) -> bool:
        self.losses.append(training_loss.reshape(-1).cpu())
        if self.held_out is None:
            self.best_epoch = len(self.losses)
            return True
        with evaluating(model):
            parts = [
                (float(loss(model(in_layout(x.clone(), layout)).float(), y).mean()), len(y)) for x, y in self.held_out()
            ]
        found = sum(value * rows for value, rows in parts) / sum(rows for _, rows in parts)
        found = math.inf if math.isnan(found) else found
        if not self._best or found < min(self.validation_losses):
            self.best_epoch = len(self.losses)
            self._best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        self.validation_losses.append(found)
        return self.patience is None or len(self.losses) - self.best_epoch < self.patience

    def keep_best(self, model: nn.Module) -> None:
        if self._best:
            model.load_state_dict(self._best)
            self._best = {}

    def rows(self, index: int, slot: int = 0) -> History:
        """The history of one member of the model."""
        held_out = self.validation_losses or [math.nan] * len(self.losses)
        return [
            dict(zip(COLUMNS, (index + 1, epoch, float(own[slot]), held, epoch == self.best_epoch), strict=True))
            for epoch, (own, held) in enumerate(zip(self.losses, held_out, strict=True), start=1)
        ]
