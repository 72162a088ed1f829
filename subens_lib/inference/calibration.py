"""What is set on validation data after training: the early exit, temperatures, and the scores for conformal sets.

Early exit follows Xia and Bouganis (arXiv:2303.08010), and scaling after pooling Rahaman and Thiery (arXiv:2007.08792).
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from .. import metrics
from ..metrics.pooling import Classified, Regressed, classify
from .predictions import Cascaded, log_odds_against

LEAST_MISTAKES = 5
"""With fewer, the temperature stays 1: the best fit would be near zero, and a new mistake would cost without limit."""


@dataclass(frozen=True)
class Calibration:
    threshold: float | None = None
    """An input stops after member 1 if its entropy there is no more than this. With None, no input stops."""
    early_temperature: float = 1.0
    temperature: float = 1.0
    """In regression, the factor on the variance."""
    scores: Tensor | None = field(default=None, compare=False)
    """How badly each row was predicted, in rising order. No temperature alters them, so the same rows serve both."""

    @classmethod
    def fit(cls, logits: Tensor, labels: Tensor, onward: float = 1.0) -> Self:
        """From the members' logits on validation data. A share `onward` of such inputs will run all the heads."""
        threshold, given, logits = None, logits, logits.double()
        if onward < 1 and len(logits) > 1:
            threshold = float(classify(logits[:1]).entropy.quantile(1 - onward))
        untempered = cls(threshold)
        probs, goes_on = untempered.apply(logits).probs, untempered.goes_on(logits[0])
        early, late = (_temperature(probs[rows], labels[rows]) for rows in (~goes_on, goes_on))
        scores = log_odds_against(untempered.logs(given)).gather(1, labels[:, None])[:, 0]
        return cls(threshold, early, late, scores.sort().values)

    @classmethod
    def of_variance(cls, pooled: Regressed, targets: Tensor) -> Self:
        """The factor with the least NLL, and the errors in deviations."""
        errors = (targets - pooled.mean.double()).abs() / pooled.variance.double().sqrt()
        factor = float(errors.square().mean()) if len(errors) >= LEAST_MISTAKES and errors.any() else 1.0
        return cls(temperature=factor, scores=(errors / factor**0.5).sort().values)

    def to_json(self) -> dict[str, float | None]:
        return {name: value for name, value in vars(self).items() if name != "scores"}

    def widened(self, pooled: Regressed) -> Regressed:
        """The part that comes from the members' disagreement keeps its share."""
        return replace(
            pooled,
            variance=self.temperature * pooled.variance,
            epistemic_variance=self.temperature * pooled.epistemic_variance,
        )

    def logs(self, logits: Tensor) -> Tensor:
        """The pooled log-probabilities, before any temperature."""
        if self.threshold is not None:
            logits = torch.where(self.goes_on(logits[0])[:, None], logits, logits[:1])
        return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))

    def goes_on(self, first: Tensor) -> Tensor:
        """Which inputs run the other heads, from member 1's logits (N, C)."""
        return classify(first[None]).entropy > (-1.0 if self.threshold is None else self.threshold)

    def apply(self, logits: Tensor) -> Classified:
        """The prediction from (M, N, C). Of an input that stops early, only member 1's logits are read."""
        goes_on = self.goes_on(logits[0])
        pooled = classify(torch.where(goes_on[:, None], logits, logits[:1]))
        logs = pooled.probs.clamp(min=torch.finfo(logits.dtype).tiny).log()
        scaled = classify(torch.where(goes_on[:, None], logs / self.temperature, logs / self.early_temperature)[None])
        spread = pooled.mutual_information * goes_on
        if self.threshold is None:
            return Classified(scaled.probs, scaled.entropy, spread)
        return Cascaded(scaled.probs, scaled.entropy, spread, ~goes_on)


def _temperature(probs: Tensor, labels: Tensor) -> float:
    return metrics.fit_temperature(probs, labels) if (probs.argmax(1) != labels).sum() >= LEAST_MISTAKES else 1.0
