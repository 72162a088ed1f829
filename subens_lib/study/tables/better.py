"""Joint training, repulsion, early exit and calibration: every combination's scores, and what each one adds."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ... import metrics
from ...calibration import Calibration
from ...predictions import Classified
from ..plan import Method
from . import ood
from .intervals import Shares, interval
from .scored import Scored, sizes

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
    """Scores any `Option` from the stored outputs. Thresholds and temperatures come from the validation set alone."""

    def __init__(self, scored: Scored) -> None:
        self.scored, self.sets, self.seeds = scored, scored.plan.data.sets, range(scored.plan.config.seeds)
        self._outputs = lru_cache(maxsize=3)(scored.outputs)

    def __iter__(self) -> Iterator[Option]:
        most = self.scored.plan.config.members
        for (method, training, seed), (first, *_) in self.scored.plan.methods.items():
            # Some of the heads of a joint ensemble are not a smaller joint ensemble.
            for m in {"joint": [most], "wider": [1]}.get(first.kind, sizes(most)) if seed == 0 else []:
                yield Option(method, training, m, calibrated=False)
                for onward in ONWARD if m > 1 and not first.random else [1.0]:
                    yield Option(method, training, m, onward)

    def predict(self, option: Option, seed: int, first: int = 0) -> dict[str, Classified]:
        """On each set, by `option.members` members from number `first` on."""
        method = Method(option.method, option.training, seed)
        logits = {name: self._outputs(method, name)[first:][: option.members] for name in ("validation", "test", "ood")}
        calibration = Calibration()
        if option.calibrated:
            calibration = Calibration.fit(logits["validation"], self.sets["validation"].y, option.onward)
        return {name: calibration.apply(own) for name, own in logits.items()}

    def shares(self, option: Option, first: int = 0) -> dict[str, list[Shares]]:
        """Each test example's share of each score, for each seed."""
        found: dict[str, list[Shares]] = {}
        for seed in self.seeds:
            predicted = self.predict(option, seed, first)
            each = metrics.per_example(predicted["test"].probs, self.sets["test"].y)
            own = {score: [share] for score, share in each.items()}
            own["auroc"] = ood.auroc_shares(predicted["test"].entropy, predicted["ood"].entropy)
            for score, samples in own.items():
                found.setdefault(score, []).append(samples)
        return found

    def scores(self) -> pd.DataFrame:
        """`metrics.csv`."""
        return pd.DataFrame(row for seed in self.seeds for option in self for row in self._rows(option, seed))

    def _rows(self, option: Option, seed: int) -> Iterator[dict[str, Any]]:
        method, predicted = Method(option.method, option.training, seed), self.predict(option, seed)
        row, least = self.scored.row(method, option.members), self.scored.row(method, 1)["flops"]

        def mean_flops(name: str) -> int:
            exited: Tensor = getattr(predicted[name], "exited", torch.zeros(1))
            return round(row["flops"] - float(exited.double().mean()) * (row["flops"] - least))

        for split in ("validation", "test"):
            probs, labels = predicted[split].probs, self.sets[split].y
            own = {score: float(share.mean()) for score, share in metrics.per_example(probs, labels).items()}
            own |= {"ece": metrics.ece(probs, labels), "flops": mean_flops(split), "worst_flops": row["flops"]}
            if split == "test":
                own["auroc"] = metrics.auroc(predicted["test"].entropy, predicted["ood"].entropy)
                own["ood_flops"] = mean_flops("ood")
            yield row | option._asdict() | {"variant": option.variant, "split": split} | own

    def ablation(self) -> pd.DataFrame:
        """At the largest M: what one change does to a cut's plain, calibrated ensemble."""
        rows, plan = [], self.scored.plan
        for cut in plan.ensembles:
            plain = Option(cut, "plain", plan.config.members)
            trainings = [kind for kind in ("joint", "repel") if Method(cut, kind, 0) in plan.methods]
            changes = {
                "no temperature": plain._replace(calibrated=False),
                f"exit {ABLATED_ONWARD:.0%}": plain._replace(onward=ABLATED_ONWARD),
                **{kind: plain._replace(training=kind) for kind in trainings},
            }
            before = self.shares(plain)
            for change, option in changes.items():
                after = self.shares(option)
                for score in ("error_pct", "nll", "auroc"):
                    found = interval(lambda new, old: new - old, after[score], before[score])
                    rows.append({"change": change, "method": cut, "score": score, **found._asdict()})
        return pd.DataFrame(rows)
