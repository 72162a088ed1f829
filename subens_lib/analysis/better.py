"""Joint training, repulsion, early exit and calibration: every combination's scores, and what each one adds."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from .. import metrics
from ..inference.calibration import Calibration
from ..metrics import intervals
from ..metrics.detection import auroc_shares
from ..metrics.intervals import Estimate, Shares
from ..metrics.pooling import Classified
from ..study.outputs import Outputs
from . import pools

ONWARD = (0.05, 0.1, 0.2, 0.3, 0.5, 1.0)
"""The shares of the validation inputs that run all the heads."""
ABLATED_ONWARD = 0.2


class Option(NamedTuple):
    """One way to predict. `training` is the variant of the members."""

    method: str
    training: str
    members: int
    onward: float = 1.0
    calibrated: bool = True

    @property
    def variant(self) -> str:
        words = {self.training: self.training != "plain", f"exit {self.onward:.0%}": self.onward < 1}
        return ", ".join(word for word, on in (words | {"calibrated": self.calibrated}).items() if on) or "plain"


class Options:
    """Scores any `Option`. Thresholds and temperatures come from the validation set alone."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs, self.seeds = outputs, range(outputs.seeds)
        self._ensembles = {(ensemble.method, ensemble.variant): ensemble for ensemble in outputs.largest}
        self._logits = lru_cache(maxsize=3)(outputs.of)
        self.estimates = cache(self._estimates)

    def __iter__(self) -> Iterator[Option]:
        for ensemble, most in self.outputs.largest.items():
            # Some of the heads of a joint ensemble are not a smaller joint ensemble.
            for m in [most] if ensemble.variant == "joint" else pools.sizes(most):
                yield Option(ensemble.method, ensemble.variant, m, calibrated=False)
                for onward in ONWARD if m > 1 and not ensemble.is_random else [1.0]:
                    yield Option(ensemble.method, ensemble.variant, m, onward)

    def predict(self, option: Option, seed: int, members: Sequence[int]) -> dict[str, Classified]:
        """On each set, by the members with these numbers."""
        ensemble = self._ensembles[option.method, option.training]
        logits = {split: self._logits(ensemble, split, seed)[list(members)] for split in ("validation", "test", "ood")}
        calibration = Calibration()
        if option.calibrated:
            calibration = Calibration.fit(logits["validation"], self.outputs.labels("validation"), option.onward)
        return {split: calibration.apply(own) for split, own in logits.items()}

    def shares(self, option: Option, seed: int, members: Sequence[int]) -> dict[str, Shares]:
        """Each test example's share of each score."""
        predicted = self.predict(option, seed, members)
        each = metrics.per_example(predicted["test"].probs, self.outputs.labels())
        auroc = auroc_shares(predicted["test"].entropy, predicted["ood"].entropy)
        return {score: [share] for score, share in each.items()} | {"auroc": auroc}

    def over_seeds(self, score: str, option: Option, minus: Option | None = None) -> Estimate:
        each = [self.estimates(option, seed)[score] for seed in self.seeds]
        if minus:
            each = [own - self.estimates(minus, seed)[score] for own, seed in zip(each, self.seeds, strict=True)]
        return intervals.over_seeds(each)

    def scores(self) -> pd.DataFrame:
        """`metrics.csv`."""
        return pd.DataFrame(row for seed in self.seeds for option in self for row in self._rows(option, seed))

    def ablation(self) -> pd.DataFrame:
        """At the largest M: what one change does to a cut's plain, calibrated ensemble."""
        rows = []
        for cut, ensemble in pools.cuts(self.outputs).items():
            plain = Option(cut, "plain", self.outputs.largest[ensemble])
            changes = {
                "no temperature": plain._replace(calibrated=False),
                f"exit {ABLATED_ONWARD:.0%}": plain._replace(onward=ABLATED_ONWARD),
                **{
                    kind: plain._replace(training=kind) for kind in ("joint", "repel") if (cut, kind) in self._ensembles
                },
            }
            for change, option in changes.items():
                for score in ("error_pct", "nll", "auroc"):
                    found = self.over_seeds(score, option, minus=plain).interval()
                    rows.append({"change": change, "method": cut, "score": score, **found._asdict()})
        return pd.DataFrame(rows)

    def _estimates(self, option: Option, seed: int) -> dict[str, Estimate]:
        # Options with the same members share their luck, which pairs them in the jackknife.
        name = (option.method, option.training, option.members, seed)
        return intervals.jackknife(partial(self.shares, option, seed), option.members, name)

    def _rows(self, option: Option, seed: int) -> Iterator[dict[str, Any]]:
        ensemble = self._ensembles[option.method, option.training]
        row, predicted = (
            pools.row(self.outputs, ensemble, option.members, seed),
            self.predict(option, seed, range(option.members)),
        )

        def mean_flops(split: str) -> int:
            exited: Tensor = getattr(predicted[split], "exited", torch.zeros(1))
            return round(row["flops"] - float(exited.double().mean()) * (option.members - 1) * ensemble.head_flops)

        for split in ("validation", "test"):
            probs, labels = predicted[split].probs, self.outputs.labels(split)
            own = {score: float(share.mean()) for score, share in metrics.per_example(probs, labels).items()}
            own |= {"ece": metrics.ece(probs, labels), "flops": mean_flops(split), "worst_flops": row["flops"]}
            if split == "test":
                own["auroc"] = metrics.auroc(predicted["test"].entropy, predicted["ood"].entropy)
                own["ood_flops"] = mean_flops("ood")
            yield row | option._asdict() | {"variant": option.variant, "split": split} | own
