"""The objects that `SubEnsemble.predict` returns, with their conformal sets and intervals."""

from typing import Any

import torch
from torch import Tensor

from ..data.schema import Schema
from ..metrics import conformal
from ..metrics.pooling import MIN_VARIANCE, Classified, Regressed, mean_and_variance, mix
from .calibration import Calibration, Cascaded


class _Prediction:
    """Holds what a prediction needs besides its pooled tensors."""

    # These are slots, so that `vars(prediction)` has only the pooled tensors, which are the outputs of an export.
    __slots__ = ("_calibration", "_logs", "_novelty", "classes")
    classes: list[str] | None
    _calibration: Calibration | None
    _logs: Tensor | None  # The pooled log-probabilities, before the temperature.
    _novelty: Tensor | None  # How unlike the training rows of a table each row is, from 0 to 1.

    def _scores(self, level: float) -> tuple[Tensor, Tensor | None]:
        """Return the conformal scores of the calibration rows and their labels, if they are enough for `level`."""
        needed = conformal.rows_needed(level)
        if self._calibration is None or self._calibration.scores is None:
            raise ValueError(
                "the calibration is missing: call calibrate(x, y) before predict, with rows that had no part in "
                "training. A calibration ends when the weights change, and state_dict does not hold it"
            )
        scores = self._calibration.scores
        if len(scores) < needed:
            raise ValueError(f"a level of {level} needs at least {needed} calibration rows, not {len(scores)}")
        return scores, self._calibration.labels


class Classification(_Prediction, Classified):
    """What a classifier predicts for N inputs and C classes.

    Attributes:
        probs: (N, C), the mean of the members' probabilities. After `calibrate`, the temperature is applied to it.
        entropy: (N,), the entropy of `probs`, which is the total uncertainty.
        mutual_information: (N,), how much the members disagree. The temperature does not change it. It is NaN for an
            input that exits early, because only member 1 is asked.
        classes: The name of each class, or None if the training data had no names.
    """

    @property
    def labels(self) -> list[Any]:
        """The likeliest class of each input: its name if the classes have names, and otherwise its number."""
        names = dict(enumerate(self.classes or ()))
        return [names.get(label, label) for label in self.probs.argmax(1).tolist()]

    def sets(self, level: float = 0.9) -> Tensor:
        """Return conformal sets, which contain the true class with probability `level` or more.

        The ensemble must have been calibrated, on rows like these inputs. The probability holds for each class that has
        enough calibration rows, which is 9 for a level of 0.9. The rarer classes share one threshold.

        Returns:
            (N, C) of bool, which is True for the classes in each input's set. A set always holds the likeliest class.
        """
        scores, labels = self._scores(level)
        assert self._logs is not None
        limits: Tensor | float = conformal.score_limit(scores, level)
        if labels is not None:
            limits = conformal.class_limits(scores, labels, self._logs.shape[1], level)
        sets = conformal.sets_within(self._logs, limits)
        if self._novelty is not None:
            sets[self._novelty > 1 - level] = True
        return sets.to(self.probs.device)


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
        scores, _ = self._scores(level)
        half_width = conformal.score_limit(scores, level) * self.variance.sqrt()
        return self.mean - half_width, self.mean + half_width


def join(chunks: list[Any]) -> Any:
    """Join the pooled predictions of several chunks of rows."""
    if len(chunks) == 1:
        return chunks[0]
    return type(chunks[0])(**{name: torch.cat([getattr(chunk, name) for chunk in chunks]) for name in vars(chunks[0])})


def finish(
    pooled: Any,
    classes: list[str] | None,
    calibration: Calibration | None,
    log_probs: list[Tensor],
    novelty: Tensor | None,
) -> Any:
    """Turn a pooled prediction into the object that `predict` returns."""
    kind = {Classified: Classification, Cascaded: CascadedClassification, Regressed: Regression}[type(pooled)]
    prediction = kind(**vars(pooled))
    prediction._novelty = novelty
    prediction.classes = classes
    if classes:
        Schema(classes=classes).attach(prediction.probs)  # The metrics then match named labels to these columns.
    prediction._calibration = calibration
    prediction._logs = torch.cat(log_probs) if log_probs else None
    return prediction


def check_overflow(outputs: Tensor, units: Tensor | None, first_row: int) -> None:
    """Refuse the members' `outputs` (M, N, outputs) if they give no finite prediction. `units` is for regression."""
    if float(outputs.abs().max()) < 1e5:
        return
    # A single logit of minus infinity is valid. It stands for a probability of zero.
    values = outputs.amax(-1) if units is None else regress(outputs, units).variance[None]
    rows = (~values.isfinite()).any(0).nonzero()
    if len(rows):
        raise ValueError(
            f"the network's outputs overflow in row {first_row + int(rows[0])} of x. "
            "Look for a huge value in that row, or for NaN in the weights"
        )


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
