"""Records the losses after each epoch. With validation data, it also keeps the best weights and stops early."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torch import Tensor, memory_format, nn

from ..support.runtime import evaluating, in_layout

Loss = Callable[[Tensor, Tensor], Tensor]
"""Maps (outputs, targets) to the loss of each example: (N,), or (N, members) for a stack of heads."""
ValidationBatches = Callable[[], Iterable[tuple[Tensor, Tensor]]]
COLUMNS = ("member", "epoch", "loss", "validation_loss", "kept")
History = list[dict[str, float]]


@dataclass
class EpochMonitor:
    """Follows the training of one model. Calling `validation` gives (inputs, targets) batches for that model."""

    validation: ValidationBatches | None = None
    patience: int | None = None
    losses: list[Tensor] = field(default_factory=list)
    """For each epoch, the mean training loss of each member in the model."""
    validation_losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    _best: dict[str, Tensor] = field(default_factory=dict)

    def record_epoch(self, model: nn.Module, layout: memory_format, loss: Loss, training_loss: Tensor) -> None:
        self.losses.append(training_loss.reshape(-1).cpu())
        if self.validation is None:
            self.best_epoch = len(self.losses)
            return
        sums, rows = [], 0
        with evaluating(model):
            for x, y in self.validation():
                outputs = model(in_layout(x.clone(), layout)).float()
                sums.append(float(loss(outputs, y).mean()) * len(y))
                rows += len(y)
        mean = math.inf if math.isnan(sum(sums)) else sum(sums) / rows
        if not self._best or mean < min(self.validation_losses):
            self.best_epoch = len(self.losses)
            self._best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        self.validation_losses.append(mean)

    @property
    def should_stop(self) -> bool:
        return self.patience is not None and len(self.losses) - self.best_epoch >= self.patience

    def restore_best(self, model: nn.Module) -> None:
        if self._best:
            model.load_state_dict(self._best)
            self._best = {}

    def rows(self, index: int, slot: int = 0) -> History:
        """Return a row per epoch for the member `index`, which is at position `slot` if the model is a stack."""
        rows = []
        for epoch, losses in enumerate(self.losses, start=1):
            validation_loss = self.validation_losses[epoch - 1] if self.validation_losses else math.nan
            values = index + 1, epoch, float(losses[slot]), validation_loss, epoch == self.best_epoch
            rows.append(dict(zip(COLUMNS, values, strict=True)))
        return rows
