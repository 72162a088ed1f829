"""The objects that `SubEnsemble.predict` returns, with their conformal sets and intervals."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..metrics import arrays
from ..metrics.confidence import conformal_rank
from ..metrics.pooling import MIN_VARIANCE, Classified, Regressed, mean_and_variance, mix


@dataclass(frozen=True)
class Cascaded(Classified):
    """A pooled prediction with early exit. `exited` (N,) is True for the inputs that stopped after member 1."""

    exited: Tensor


class _Prediction:
    """Holds what a prediction needs besides its pooled tensors."""

    # These are slots, so that `vars(prediction)` has only the pooled tensors, which are the outputs of an export.
    __slots__ = ("_logs", "_scores", "classes")
    classes: list[str] | None
    _scores: Tensor | None  # The conformal scores of the calibration rows, in rising order.
    _logs: Tensor | None  # The pooled log-probabilities, before the temperature.

    def _score_limit(self, level: float) -> float:
        """Return the conformal score that a new row stays within, with probability `level` or more."""
        level = arrays.level(level)
        if self._scores is None:
            raise ValueError("call calibrate(x, y) before predict, with rows that had no part in training")
        rank = conformal_rank(len(self._scores), level)
        if rank > len(self._scores):
            needed = math.ceil(level / (1 - level) - 1e-9)
            raise ValueError(f"a level of {level} needs at least {needed} calibration rows, not {len(self._scores)}")
        return float(self._scores[rank - 1])


class Classification(_Prediction, Classified):
    """What a classifier predicts for N inputs and C classes.

    Attributes:
        probs: (N, C), the mean of the members' probabilities. After `calibrate`, the temperature is applied to it.
        entropy: (N,), the entropy of `probs`, which is the total uncertainty.
        mutual_information: (N,), how much the members disagree. The temperature does not change it.
        classes: The name of each class, or None if the training data had no names.
    """

    @property
    def labels(self) -> list[Any]:
        """The likeliest class of each input: its name if the classes have names, and otherwise its number."""
        names = dict(enumerate(self.classes or ()))
        return [names.get(label, label) for label in self.probs.argmax(1).tolist()]

    def sets(self, level: float = 0.9) -> Tensor:
        """Return conformal sets, which contain the true class with probability `level` or more.

        The ensemble must have been calibrated. The probability is an average over inputs like the calibration rows.

        Returns:
            (N, C) of bool, which is True for the classes in each input's set. A set can be empty.
        """
        limit = self._score_limit(level)
        assert self._logs is not None
        return (log_odds_against(self._logs) <= limit).to(self.probs.device)


class CascadedClassification(Classification, Cascaded):
    """A `Classification` with early exit. `exited` (N,) is True for the inputs that stopped after member 1."""


class Regression(_Prediction, Regressed):
    """What a regressor predicts for N inputs, in the units of the targets.

    Attributes:
        mean: (N,), the mean of the members' means.
        variance: (N,), the variance of the members' mixture. After `calibrate`, it is scaled to match the errors.
        epistemic_variance: (N,), the part of the variance that comes from the members' disagreement.
    """

    def interval(self, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """Return conformal intervals, which contain the target with probability `level` or more.

        The ensemble must have been calibrated. The probability is an average over inputs like the calibration rows.

        Returns:
            The lower ends (N,) and the upper ends (N,).
        """
        half_width = self._score_limit(level) * self.variance.sqrt()
        return self.mean - half_width, self.mean + half_width


def join(chunks: list[Any], classes: list[str] | None, scores: Tensor | None, log_probs: list[Tensor]) -> Any:
    """Join the pooled predictions of several chunks of rows into the object that `predict` returns."""
    kind = {Classified: Classification, Cascaded: CascadedClassification, Regressed: Regression}[type(chunks[0])]
    tensors = vars(chunks[0])
    if len(chunks) > 1:
        tensors = {name: torch.cat([getattr(chunk, name) for chunk in chunks]) for name in tensors}
    prediction = kind(**tensors)
    prediction.classes = classes
    prediction._scores = scores
    prediction._logs = torch.cat(log_probs) if log_probs else None
    return prediction


def log_odds_against(log_probs: Tensor) -> Tensor:
    """Return log((1 - p) / p) from `log_probs` (N, C). This is the conformal score of each class.

    It orders the classes as 1 - p does, but it still tells apart probabilities that round to 1.
    """
    log_probs = log_probs.cpu().double()
    is_top = torch.zeros_like(log_probs, dtype=torch.bool).scatter(1, log_probs.argmax(1, keepdim=True), True)
    others = log_probs.masked_fill(is_top, -math.inf)
    # For the likeliest class, 1 - p is summed from the other classes, because the subtraction could round to zero.
    log_complement = torch.where(is_top, others.logsumexp(1, keepdim=True), (-others.exp()).log1p())
    return log_complement - log_probs


def as_units(centre: float, scale: float, like: Tensor) -> Tensor:
    """Return a member's units: the centre and the scale with which its regression targets were standardised.

    They have the type of `like`. They are float64 if float32 would lose the targets' digits or not hold their variance.
    """
    fits_float32 = abs(centre) < 1000 * scale and 1e-12 < scale < 1e12
    return torch.tensor([centre, scale], dtype=like.dtype if fits_float32 else torch.float64)


def regress(outputs: Tensor, units: Tensor) -> Regressed:
    """Pool the members' `outputs` (M, N, 2) in the units of the targets, given each member's `units` (M, 2)."""
    return mix(*_unstandardise(outputs, units))


def outputs_in_units(outputs: Tensor, units: Tensor) -> Tensor:
    """Convert `outputs` (M, N, 2) into the mean and raw variance of members that had learnt the unscaled targets."""
    means, variances = _unstandardise(outputs, units)
    variances = (variances - MIN_VARIANCE).clamp(min=torch.finfo(variances.dtype).tiny)
    raw = variances + (-torch.expm1(-variances)).log()  # This is the inverse of softplus.
    return torch.stack([means, torch.where(units[:, 1:] == 1, outputs[..., 1], raw)], dim=-1)


def _unstandardise(outputs: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    means, variances = mean_and_variance(outputs)
    centre, scale = units[:, :1], units[:, 1:]
    return centre + scale * means, scale.square() * variances
