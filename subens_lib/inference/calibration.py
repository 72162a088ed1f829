"""Learns from validation data when to exit early, how to scale the uncertainty, and how wide conformal sets must be.

With early exit, an input on which member 1 is confident does not run the other heads. This follows Xia and Bouganis
(arXiv:2303.08010). Applying the temperature after pooling follows Rahaman and Thiery (arXiv:2007.08792).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from ..metrics.confidence import best_temperature
from ..metrics.conformal import log_odds_against
from ..metrics.pooling import Classified, Regressed, classify

MIN_ERRORS = 5
"""A temperature needs this many misclassified rows, and a factor on the variance this many rows. Otherwise it stays 1.

With fewer mistakes, the best temperature would be near zero, and one new mistake would then have a huge NLL.
"""


@dataclass(frozen=True)
class Cascaded(Classified):
    """A pooled prediction with early exit. `exited` (N,) is True for the inputs that stopped after member 1."""

    exited: Tensor


@dataclass(frozen=True)
class Calibration:
    """What `SubEnsemble.calibrate` learns. `fit` makes one from the members' logits, and `apply` uses it.

    Attributes:
        threshold: An input exits after member 1 if that member's entropy is at most this. With None, no input exits.
        early_temperature: The temperature for the inputs that exit.
        temperature: The temperature for the other inputs. In regression, it is the factor on the variance.
        scores: The conformal scores in rising order. Each says how badly one calibration row was predicted. The sets
            and intervals do not depend on the temperature, so the same rows can serve for both.
        labels: The class of the row behind each score. Without them, all classes share one conformal threshold.
    """

    threshold: float | None = None
    early_temperature: float = 1.0
    temperature: float = 1.0
    scores: Tensor | None = field(default=None, compare=False)
    labels: Tensor | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, chunks: Iterable[tuple[Tensor, Tensor]], onward: float = 1.0) -> Self:
        """Calibrate a classifier on chunks of a validation set: the members' logits (M, rows, C) and the labels.

        The threshold is set so that the share `onward` of these inputs runs all the heads. Each chunk is pooled at
        once, so the logits of all the members are never in memory together.
        """
        pooled, first_logits = [], []
        for logits, labels in chunks:
            pooled.append((cls().log_probs(logits), labels))
            if onward < 1 and len(logits) > 1:
                first_logits.append(logits[0].clone())

        threshold, early = None, []
        if first_logits:
            entropies = torch.cat([classify(first[None].double()).entropy for first in first_logits])
            threshold = float(entropies.quantile(1 - onward))
        for number, (log_probs, labels) in enumerate(pooled if first_logits else ()):
            first = first_logits.pop(0)
            continues = cls(threshold).needs_all_heads(first)
            early.append((first[~continues].log_softmax(-1), labels[~continues]))
            pooled[number] = log_probs[continues], labels[continues]

        both = early + pooled
        scores = torch.cat([log_odds_against(log_probs).gather(1, y[:, None])[:, 0] for log_probs, y in both])
        scores, order = scores.sort()
        labels = torch.cat([y for _, y in both])[order]
        return cls(threshold, _temperature(early), _temperature(pooled), scores, labels)

    def apply(self, logits: Tensor) -> Classified:
        """Pool the members' `logits` (M, N, C), and apply the temperatures.

        For an input that exits early, only member 1's logits count. With a threshold, the result also has `exited`.
        """
        continues = self.needs_all_heads(logits[0])
        log_probs = self.log_probs(logits)
        tempered = torch.where(continues[:, None], log_probs / self.temperature, log_probs / self.early_temperature)
        scaled = classify(tempered[None])
        mutual_information = classify(logits).mutual_information
        if self.threshold is None:
            return Classified(scaled.probs, scaled.entropy, mutual_information)
        # The disagreement on an input that exits is unknown. Zero would say that the members agree.
        return Cascaded(scaled.probs, scaled.entropy, mutual_information.where(continues, math.nan), ~continues)

    def needs_all_heads(self, first_logits: Tensor) -> Tensor:
        """Tell from member 1's logits (N, C) which inputs (N,) run the other heads."""
        return classify(first_logits[None]).entropy > (-1.0 if self.threshold is None else self.threshold)

    def log_probs(self, logits: Tensor) -> Tensor:
        """Return the pooled log-probabilities (N, C), before any temperature."""
        if self.threshold is not None:
            logits = torch.where(self.needs_all_heads(logits[0])[:, None], logits, logits[:1])
        return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))

    @classmethod
    def fit_regression(cls, pooled: Regressed, targets: Tensor) -> Self:
        """Find the factor on the variance with the lowest NLL. The scores are the errors, in standard deviations."""
        errors = (targets - pooled.mean.double()).abs() / pooled.variance.double().sqrt()
        factor = float(errors.square().mean()) if len(errors) >= MIN_ERRORS and errors.any() else 1.0
        return cls(temperature=factor, scores=(errors / factor**0.5).sort().values)

    def apply_regression(self, pooled: Regressed) -> Regressed:
        """Multiply both variances by the factor, so that the epistemic part keeps its share."""
        return replace(
            pooled,
            variance=self.temperature * pooled.variance,
            epistemic_variance=self.temperature * pooled.epistemic_variance,
        )

    def to_json(self) -> dict[str, float | None]:
        """Return everything but the scores and their labels, which are saved as tensors."""
        return {name: value for name, value in vars(self).items() if name not in ("scores", "labels")}


def _temperature(chunks: list[tuple[Tensor, Tensor]]) -> float:
    mistakes = sum(int((log_probs.argmax(1) != labels).sum()) for log_probs, labels in chunks)
    return best_temperature(chunks) if mistakes >= MIN_ERRORS else 1.0
