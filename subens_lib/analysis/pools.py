"""The ensembles of the first 1, 2, ... M members, and the rows that tables give them."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..metrics import intervals, pooling
from ..metrics.intervals import GROUPS, Estimate, Shares
from ..metrics.pooling import Classified
from ..study.member_files import Ensemble
from ..study.outputs import Outputs

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Pool:
    members: int
    sums: list[Tensor]
    """For each group of the jackknife, (N, C + 1): the sum of its members' probabilities, and of their entropies."""

    @cached_property
    def whole(self) -> Classified:
        return _mean(self.sums, self.members)

    def reduced(self) -> Iterator[Classified]:
        """In each round of the jackknife."""
        for group, kept in intervals.rounds(self.members).items():
            yield _mean(self.sums[:group] + self.sums[group + 1 :], len(kept))


def _mean(sums: list[Tensor], members: int) -> Classified:
    mean = sum(sums[1:], sums[0]) / members
    probs, own_entropy = mean[:, :-1], mean[:, -1]
    total = _entropy(probs)
    return Classified(probs, total, (total - own_entropy).clamp(min=0))


def runners_up(probs: Tensor) -> Tensor:
    """`probs`, with zero for the most probable class.

    Their sum is 1 - max p with all its digits. The subtraction leaves a very sure prediction only rounding error,
    which differs between CPUs and would decide its rank.
    """
    return probs.scatter(1, probs.argmax(1, keepdim=True), 0)


def _entropy(probs: Tensor) -> Tensor:
    others = runners_up(probs)
    rest = others.sum(1)
    return pooling.entropy_of(others) - (1 - rest) * torch.log1p(-rest)


def growing(logits: Tensor) -> Iterator[Pool]:
    """The pool of each M. Running sums keep the work linear in M."""
    sums: list[Tensor] = []
    for index, own in enumerate(logits):
        probs = own.softmax(-1)
        added = torch.column_stack([probs, _entropy(probs)])
        if index < GROUPS:
            sums.append(added)
        else:
            sums[index % GROUPS] = sums[index % GROUPS] + added
        yield Pool(index + 1, list(sums))


def estimated(score: Callable[..., Mapping[str, Shares]], name: Hashable, *pools: Pool) -> dict[str, Estimate]:
    """`score` takes a prediction on each of the sets that `pools` hold. `name` tells the ensemble from others."""
    reduced = [score(*predictions) for predictions in zip(*(pool.reduced() for pool in pools), strict=True)]
    members = pools[0].members
    return intervals.estimates(score(*(pool.whole for pool in pools)), reduced, (name, members), members)


def row(outputs: Outputs, ensemble: Ensemble, m: int, seed: int) -> dict[str, Any]:
    """The columns with which a row of `metrics` begins."""
    return {
        "dataset": outputs.description["dataset"],
        "profile": outputs.description["profile"],
        "recipe": outputs.description["recipe"]["name"],
        "method": ensemble.method,
        "variant": ensemble.variant,
        "members": m,
        "seed": seed,
        "flops": ensemble.trunk_flops + m * ensemble.head_flops,
    }


def cuts(outputs: Outputs) -> dict[str, Ensemble]:
    return {ensemble.method: ensemble for ensemble in outputs.largest if ensemble.is_cut}


def sizes(most: int) -> list[int]:
    """The values of M for a table that is too dear to make for every one."""
    return sorted({m for m in (1, 2, 3, 4, 5, 10, 15, most) if m <= most})


def seed_means(rows: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Curves are kept as their mean over the seeds."""
    return pd.concat(rows).groupby(keys, sort=False, as_index=False).mean()
