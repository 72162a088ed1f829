"""What `predict` gives: the pooled tensors, with the classes' names, conformal sets and intervals."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..metrics import arrays
from ..metrics.pooling import MIN_VARIANCE, Classified, Regressed, mean_and_variance, mix


@dataclass(frozen=True)
class Cascaded(Classified):
    exited: Tensor
    """(N,): whether the input stopped after member 1."""


class _Extras:
    """These are slots so that `vars(prediction)` stays the tensors alone, which are what an export gives."""

    __slots__ = ("_logs", "_scores", "classes")
    classes: list[str] | None
    _scores: Tensor | None
    """How badly each calibration row was predicted, in rising order."""
    _logs: Tensor | None

    def _worst_allowed(self, level: float) -> float:
        """Split conformal prediction: a new row scores no worse than this with probability `level` or more."""
        level = arrays.level(level)
        if self._scores is None:
            raise ValueError("call calibrate(x, y) before predict, with rows that had no part in training")
        rank = max(1, math.ceil((len(self._scores) + 1) * level - 1e-9))
        if rank > len(self._scores):
            least = math.ceil(level / (1 - level) - 1e-9)
            raise ValueError(f"a level of {level} needs at least {least} calibration rows, not {len(self._scores)}")
        return float(self._scores[rank - 1])


class Classification(_Extras, Classified):
    @property
    def labels(self) -> list[Any]:
        """The likeliest class of each row: its name if the training data had names, and else its number."""
        names = dict(enumerate(self.classes or ()))
        return [names.get(label, label) for label in self.probs.argmax(1).tolist()]

    def sets(self, level: float = 0.9) -> Tensor:
        """(N, C) of bool: sets of classes that hold the true one with probability `level` or more."""
        worst = self._worst_allowed(level)
        assert self._logs is not None
        return (log_odds_against(self._logs) <= worst).to(self.probs.device)


class CascadedClassification(Classification, Cascaded):
    pass


class Regression(_Extras, Regressed):
    def interval(self, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """(low, high): intervals that hold the target with probability `level` or more."""
        reach = self._worst_allowed(level) * self.variance.sqrt()
        return self.mean - reach, self.mean + reach


def joined(parts: list[Any], classes: list[str] | None, scores: Tensor | None, logs: list[Tensor]) -> Any:
    """One prediction from those of the chunks."""
    kind = {Classified: Classification, Cascaded: CascadedClassification, Regressed: Regression}[type(parts[0])]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    whole = kind(*(vars(parts[0]).values() if len(parts) == 1 else map(torch.cat, columns)))
    whole.classes, whole._scores, whole._logs = classes, scores, torch.cat(logs) if logs else None
    return whole


def log_odds_against(logs: Tensor) -> Tensor:
    """From log-probabilities. They rank classes as probabilities do, but do not tie where those round to 1."""
    logs = logs.cpu().double()
    is_top = torch.zeros_like(logs, dtype=torch.bool).scatter(1, logs.argmax(1, keepdim=True), True)
    others = logs.masked_fill(is_top, -math.inf)
    return torch.where(is_top, others.logsumexp(1, keepdim=True), (-others.exp()).log1p()) - logs


def as_units(centre: float, scale: float, like: Tensor) -> Tensor:
    """In float64 where float32 would lose the targets' digits, or could not hold their variance."""
    is_ordinary = abs(centre) < 1000 * scale and 1e-12 < scale < 1e12
    return torch.tensor([centre, scale], dtype=like.dtype if is_ordinary else torch.float64)


def regress(outputs: Tensor, units: Tensor) -> Regressed:
    return mix(*_in_units(outputs, units))


def outputs_in_units(outputs: Tensor, units: Tensor) -> Tensor:
    """The mean and raw variance that a network trained on the unscaled targets would give."""
    means, variances = _in_units(outputs, units)
    variances = (variances - MIN_VARIANCE).clamp(min=torch.finfo(variances.dtype).tiny)
    raw = variances + (-torch.expm1(-variances)).log()  # the inverse of softplus
    return torch.stack([means, torch.where(units[:, 1:] == 1, outputs[..., 1], raw)], dim=-1)


def _in_units(outputs: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    """`units` (M, 2) holds the centre and scale of the targets that each member learnt."""
    means, variances = mean_and_variance(outputs)
    return units[:, :1] + units[:, 1:] * means, units[:, 1:].square() * variances
