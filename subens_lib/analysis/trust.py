"""How close a sub-ensemble comes to the deep ensemble, and how both fare as the data shifts. All are calibrated."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .. import metrics
from ..inference.calibration import Calibration
from ..metrics import intervals
from ..metrics.intervals import Estimate, Interval, Shares
from ..study import shifts
from ..study.member_files import Ensemble
from ..study.outputs import Outputs
from . import pools
from .pools import Tables

LEVELS = (0.95, 0.99)
SURE = 0.9
"""The confidence above which a mistake counts as a confident one."""
SHOWN = 12
EVERY_M = 15
"""Up to here every M is weighed against DE, and beyond it only the largest."""
ORDERS = 5
"""DE's curve is the mean over this many choices of its members, since member 1 may be lucky or not."""


def tables(outputs: Outputs) -> Tables:
    cuts, seeds = pools.cuts(outputs).values(), range(outputs.seeds)
    shifted = pd.DataFrame(row for seed in seeds for cut in cuts for row in _under_shift(outputs, cut, seed))
    return {
        "closeness": pd.DataFrame(_closeness(outputs)),
        "shift": pools.seed_means([shifted], ["method", "members", "kind", "severity"]),
        "mistakes": pd.concat(_confident_mistakes(outputs)),
    }


class _Calibrated:
    """The ensemble of any of a method's members, with its own temperature, on the test set."""

    def __init__(self, outputs: Outputs, ensemble: Ensemble, seed: int) -> None:
        self.name, self.members = (ensemble, seed), outputs.largest[ensemble]
        self._validation, self._test = (outputs.of(ensemble, split, seed) for split in ("validation", "test"))
        self._held, self._labels = outputs.labels("validation"), outputs.labels()
        self._nll = cache(lambda kept: metrics.per_example(self.probs(list(kept)), self._labels)["nll"])

    def probs(self, kept: Sequence[int] | slice = slice(None)) -> Tensor:
        return Calibration.fit(self._validation[kept], self._held).apply(self._test[kept]).probs

    def scores(self, m: int, deep: Tensor) -> dict[str, Estimate]:
        """Of the first `m` members: the NLL, and the KL divergence from the probabilities `deep`."""

        def shares(kept: list[int]) -> dict[str, Shares]:
            probs = self.probs(kept)
            nll = metrics.per_example(probs, self._labels)["nll"]
            return {"nll": [nll], "divergence": [_divergence(deep, probs)]}

        return intervals.jackknife(shares, m, (self.name, m))

    def typical_nll(self, m: int) -> Estimate:
        """Of `m` members, in the mean over several choices of them."""
        return intervals.jackknife(partial(self._mean_nll, m), self.members, (self.name, self.members))["nll"]

    def _mean_nll(self, m: int, kept: list[int]) -> dict[str, Shares]:
        choices = [frozenset((kept * 2)[start : start + m]) for start in range(min(len(kept), ORDERS))]
        return {"nll": [torch.stack([self._nll(choice) for choice in choices]).mean(0)]}


def _divergence(deep: Tensor, probs: Tensor) -> Tensor:
    return (torch.xlogy(deep, deep) - torch.xlogy(deep, probs)).sum(1)


def _closeness(outputs: Outputs) -> Iterator[dict[str, Any]]:
    cuts, seeds = pools.cuts(outputs), range(outputs.seeds)
    deep = [_Calibrated(outputs, cuts["DE"], seed) for seed in seeds]
    full, deep_sizes = [one.probs() for one in deep], pools.sizes(deep[0].members)
    curve = [[one.typical_nll(m) for one in deep] for m in deep_sizes]
    for cut, ensemble in cuts.items():
        each = [_Calibrated(outputs, ensemble, seed) for seed in seeds]
        for m in sorted({*range(1, min(each[0].members, EVERY_M) + 1), each[0].members}):
            scores = [each[seed].scores(m, full[seed]) for seed in seeds]
            nll = [own["nll"] for own in scores]
            found = {
                "gain_kept": intervals.ratio(_gap(curve[0], nll), _gap(curve[0], curve[-1])),
                "equivalent": equivalent(deep_sizes, [_gap(nll, point).interval() for point in curve]),
                "divergence": intervals.over_seeds([own["divergence"] for own in scores]).interval(),
            }
            apart = torch.cat([_divergence(full[seed], each[seed].probs(slice(m))) for seed in seeds])
            for score, value in found.items():
                extra = {"top_1_pct": float(apart.quantile(0.99))} if score == "divergence" else {}
                yield {"method": cut, "members": m, "score": score, **value._asdict(), **extra}


def _gap(first: list[Estimate], second: list[Estimate]) -> Estimate:
    return intervals.over_seeds([a - b for a, b in zip(first, second, strict=True)])


def equivalent(members: list[int], gaps: Sequence[Interval]) -> Interval:
    """The deep-ensemble equivalent (Ashukha et al., arXiv:2002.06470), from an NLL minus DE's at each of `members`.

    It is where that gap reaches zero, on straight lines between the points, and stays within the sizes that were
    trained. Its interval holds the sizes from which the NLL cannot be told apart.
    """
    values, lows, highs = np.maximum.accumulate(np.array(gaps), axis=0).T
    return Interval(*(float(np.interp(0, rising, members)) for rising in (values, highs, lows)))


def _under_shift(outputs: Outputs, ensemble: Ensemble, seed: int) -> Iterator[dict[str, Any]]:
    names = {(kind, s): shifts.name(kind, s) for kind, own in shifts.AMOUNTS.items() for s in range(len(own) + 1)}
    splits = set(names.values()) & set(outputs.splits)
    logits = {split: outputs.of(ensemble, split, seed)[:, : shifts.IMAGES] for split in splits}
    labels = outputs.labels()[: shifts.IMAGES]
    validation, held = outputs.of(ensemble, "validation", seed), outputs.labels("validation")
    for m in pools.sizes(len(validation)):
        calibration, sets = Calibration.fit(validation[:m], held), _Sets(validation[:m], held)
        for (kind, severity), split in names.items():
            if split in splits:
                probs = calibration.apply(logits[split][:m]).probs
                scores = {f.__name__: f(probs, labels) for f in (metrics.error_pct, metrics.nll, metrics.ece)}
                shift = {"kind": kind, "severity": severity, "amount": (0, *shifts.AMOUNTS[kind])[severity]}
                covered = sets.scores(logits[split][:m], labels)
                yield {"method": ensemble.method, "members": m, **shift, **scores, **covered}


class _Sets:
    """Conformal sets. Their guarantee needs rows that fitted nothing, so the temperature gets only the first half."""

    def __init__(self, logits: Tensor, labels: Tensor) -> None:
        half = len(labels) // 2
        self.calibration = Calibration.fit(logits[:, :half], labels[:half])
        probs = self.calibration.apply(logits[:, half:]).probs
        self.thresholds = {level: metrics.conformal_threshold(probs, labels[half:], level) for level in LEVELS}

    def scores(self, logits: Tensor, labels: Tensor) -> dict[str, float]:
        probs, found = self.calibration.apply(logits).probs, {}
        for level, threshold in self.thresholds.items():
            inside = (probs >= threshold).double()
            found[f"coverage_{level:.0%}"] = float(inside.gather(1, labels[:, None]).mean())
            found[f"size_{level:.0%}"] = float(inside.sum(1).mean())
        return found


def _confident_mistakes(outputs: Outputs) -> Iterator[pd.DataFrame]:
    """With the first seed and all the members: test rows where a cut is sure and wrong, and DE is right or unsure."""
    answers = {cut: _Calibrated(outputs, ensemble, 0).probs().max(1) for cut, ensemble in pools.cuts(outputs).items()}
    fooled = {cut: (own.values > SURE) & (own.indices != outputs.labels()) for cut, own in answers.items()}
    deep = answers["DE"]
    for cut, (confidence, guess) in answers.items():
        rows = (fooled[cut] & ~fooled["DE"]).nonzero()[:, 0]
        worst = rows[(deep.values * (deep.indices == guess))[rows].argsort(stable=True)[:SHOWN]]
        columns = {
            "row": outputs.rows("test"),
            "guess": guess,
            "confidence": confidence,
            "de_guess": deep.indices,
            "de_confidence": deep.values,
        }
        yield pd.DataFrame({"method": cut, "out_of": len(rows), **{k: v[worst].numpy() for k, v in columns.items()}})
