"""Learns from validation data when to exit early, how to scale the uncertainty, and how wide conformal sets must be.

With early exit, an input on which member 1 is confident does not run the other heads. This follows Xia and Bouganis
(arXiv:2303.08010). Applying the temperature after pooling follows Rahaman and Thiery (arXiv:2007.08792).
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from .. import metrics
from ..metrics.pooling import Classified, Regressed, classify
from .predictions import Cascaded, log_odds_against

MIN_ERRORS = 5
"""A temperature needs this many misclassified rows, and a factor on the variance this many rows. Otherwise it stays 1.

With fewer mistakes, the best temperature would be near zero, and one new mistake would then have a huge NLL.
"""


@dataclass(frozen=True)
class Calibration:
    """What `SubEnsemble.calibrate` learns. `fit` makes one from the members' logits, and `apply` uses it.

    Attributes:
        threshold: An input exits after member 1 if that member's entropy is at most this. With None, no input exits.
        early_temperature: The temperature for the inputs that exit.
        temperature: The temperature for the other inputs. In regression, it is the factor on the variance.
        scores: The conformal scores in rising order. Each says how badly one calibration row was predicted. The sets
            and intervals do not depend on the temperature, so the same rows can serve for both.
    """

    threshold: float | None = None
    early_temperature: float = 1.0
    temperature: float = 1.0
    scores: Tensor | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, logits: Tensor, labels: Tensor, onward: float = 1.0) -> Self:
        """Calibrate a classifier on the members' `logits` (M, N, C) and the `labels` (N,) of a validation set.

        The threshold is set so that the share `onward` of these inputs runs all the heads.
        """
        precise_logits = logits.double()
        threshold = None
        if onward < 1 and len(logits) > 1:
            threshold = float(classify(precise_logits[:1]).entropy.quantile(1 - onward))
        unscaled = cls(threshold)
        probs = unscaled.apply(precise_logits).probs
        continues = unscaled.needs_all_heads(precise_logits[0])
        early_temperature = _temperature(probs[~continues], labels[~continues])
        temperature = _temperature(probs[continues], labels[continues])
        # The scores use the logits in their own type, as the sets will, so that equal inputs get equal scores.
        scores = log_odds_against(unscaled.log_probs(logits)).gather(1, labels[:, None])[:, 0]
        return cls(threshold, early_temperature, temperature, scores.sort().values)

    def apply(self, logits: Tensor) -> Classified:
        """Pool the members' `logits` (M, N, C), and apply the temperatures.

        For an input that exits early, only member 1's logits count. With a threshold, the result also has `exited`.
        """
        continues = self.needs_all_heads(logits[0])
        pooled = classify(torch.where(continues[:, None], logits, logits[:1]))
        log_probs = pooled.probs.clamp(min=torch.finfo(logits.dtype).tiny).log()
        tempered = torch.where(continues[:, None], log_probs / self.temperature, log_probs / self.early_temperature)
        scaled = classify(tempered[None])
        mutual_information = pooled.mutual_information * continues
        if self.threshold is None:
            return Classified(scaled.probs, scaled.entropy, mutual_information)
        return Cascaded(scaled.probs, scaled.entropy, mutual_information, ~continues)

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
        """Return everything but the scores, which are saved as a tensor."""
        return {name: value for name, value in vars(self).items() if name != "scores"}


def _temperature(probs: Tensor, labels: Tensor) -> float:
    mistakes = (probs.argmax(1) != labels).sum()
    return metrics.fit_temperature(probs, labels) if mistakes >= MIN_ERRORS else 1.0
