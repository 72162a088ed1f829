"""How close a sub-ensemble comes to the deep ensemble, and how both fare as the data shifts. All are calibrated."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ... import metrics
from ...calibration import Calibration
from .. import shifts
from ..plan import Method
from .intervals import Shares, interval
from .scored import Scored, Tables, seed_means, sizes

LEVELS = (0.95, 0.99)
SURE = 0.9
"""The confidence above which a mistake counts as a confident one."""
SHOWN = 12
ORDERS = 5
"""DE's curve is the mean over this many choices of its members, since member 1 may be lucky or not."""


def tables(scored: Scored) -> Tables:
    shifted = pd.DataFrame(row for method in scored.plan.methods for row in _under_shift(scored, method))
    return {
        "closeness": pd.DataFrame(_closeness(scored)),
        "shift": seed_means([shifted], ["method", "members", "kind", "severity"]),
        "mistakes": pd.concat(_confident_mistakes(scored)),
    }


def _calibrated(scored: Scored, method: Method, groups: list[list[int]]) -> Iterator[Tensor]:
    """The test probabilities of the ensemble of each group of members."""
    validation, test = (scored.outputs(method, name) for name in ("validation", "test"))
    for group in groups:
        yield Calibration.fit(validation[group], scored.plan.data.sets["validation"].y).apply(test[group]).probs


def _closeness(scored: Scored) -> Iterator[dict[str, Any]]:
    config, labels = scored.plan.config, scored.plan.data.sets["test"].y
    most, own_sizes, seeds = config.members, sizes(config.members), range(config.seeds)

    def nll(probs: Tensor) -> Tensor:
        return metrics.per_example(probs, labels)["nll"]

    def deep_nll(seed: int, m: int) -> Shares:
        groups = [[(start + i) % most for i in range(m)] for start in range(min(most, ORDERS))]
        return [torch.stack([*map(nll, _calibrated(scored, Method("DE", "plain", seed), groups))]).mean(0)]

    curve = [[deep_nll(seed, m) for seed in seeds] for m in own_sizes]
    deep = [next(_calibrated(scored, Method("DE", "plain", seed), [list(range(most))])) for seed in seeds]
    for cut in scored.plan.cuts:
        growing = (_calibrated(scored, Method(cut, "plain", s), [list(range(m)) for m in own_sizes]) for s in seeds)
        for m, probs in zip(own_sizes, zip(*growing, strict=True), strict=True):
            own = [[nll(p)] for p in probs]
            apart = [(torch.xlogy(d, d) - torch.xlogy(d, p)).sum(1) for d, p in zip(deep, probs, strict=True)]
            found = {
                "gain_kept": interval(lambda a, one, full: (one - a) / (one - full), own, curve[0], curve[-1]),
                "equivalent": interval(partial(equivalent, own_sizes), own, *curve),
                "divergence": interval(lambda mean: mean, [[each] for each in apart]),
            }
            tail = float(torch.cat(apart).quantile(0.99))
            for score, value in found.items():
                extra = {"top_1_pct": tail} if score == "divergence" else {}
                yield {"method": cut, "members": m, "score": score, **value._asdict(), **extra}


def equivalent(members: list[int], nll: np.ndarray, *curve: np.ndarray) -> np.ndarray:
    """The deep-ensemble equivalent (Ashukha et al., arXiv:2002.06470): where DE's `curve` over `members` reaches `nll`.

    It is read off straight lines between the points, and stays within the sizes that were trained.
    """
    falling = np.minimum.accumulate(np.stack(curve, axis=1), axis=1)
    return np.array([np.interp(-value, -own, members) for value, own in zip(nll, falling, strict=True)])


def _under_shift(scored: Scored, method: Method) -> Iterator[dict[str, Any]]:
    sets = scored.plan.data.sets
    labels, validation = sets["test"].y[: shifts.IMAGES], scored.outputs(method, "validation")
    names = {(kind, s): shifts.name(kind, s) for kind, own in shifts.AMOUNTS.items() for s in range(len(own) + 1)}
    outputs = {name: scored.outputs(method, name)[:, : shifts.IMAGES] for name in set(names.values())}
    for m in sizes(len(validation)):
        calibration = Calibration.fit(validation[:m], sets["validation"].y)
        held = calibration.apply(validation[:m]).probs
        thresholds = {level: metrics.conformal_threshold(held, sets["validation"].y, level) for level in LEVELS}
        for (kind, severity), name in names.items():
            probs = calibration.apply(outputs[name][:m]).probs
            row = {f.__name__: f(probs, labels) for f in (metrics.error_pct, metrics.nll, metrics.ece)}
            for level, threshold in thresholds.items():
                inside = (probs >= threshold).double()
                row[f"coverage_{level:.0%}"] = float(inside.gather(1, labels[:, None]).mean())
                row[f"size_{level:.0%}"] = float(inside.sum(1).mean())
            shift = {"kind": kind, "severity": severity, "amount": (0, *shifts.AMOUNTS[kind])[severity]}
            yield {"method": method.method, "members": m, **shift, **row}


def _confident_mistakes(scored: Scored) -> Iterator[pd.DataFrame]:
    """With the first seed and all the members: test rows where a cut is sure and wrong, and DE is right or unsure."""
    labels, everyone = scored.plan.data.sets["test"].y, [list(range(scored.plan.config.members))]
    answers = {cut: next(_calibrated(scored, Method(cut, "plain", 0), everyone)).max(1) for cut in scored.plan.cuts}
    fooled = {cut: (own.values > SURE) & (own.indices != labels) for cut, own in answers.items()}
    for cut, (confidence, guess) in answers.items():
        rows = (fooled[cut] & ~fooled["DE"]).nonzero()[:, 0]
        worst = rows[(answers["DE"].values * (answers["DE"].indices == guess))[rows].argsort(stable=True)[:SHOWN]]
        columns = {"row": worst, "guess": guess[worst], "confidence": confidence[worst]}
        columns |= {"de_guess": answers["DE"].indices[worst], "de_confidence": answers["DE"].values[worst]}
        yield pd.DataFrame({"method": cut, "out_of": len(rows), **{k: v.numpy() for k, v in columns.items()}})
