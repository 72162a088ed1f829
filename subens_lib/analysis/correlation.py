"""How alike the members of an ensemble are."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from .. import metrics
from ..metrics import intervals
from ..metrics.diversity import standardised
from ..metrics.intervals import Estimate
from ..study.outputs import Outputs
from . import pools
from .comparison import Comparison
from .pools import Tables

MAPPED = 15
"""The heat map is quadratic in M, so it stops here."""


def tables(outputs: Outputs) -> Tables:
    rows, pairs, comparison = [], [], Comparison(outputs, least=2)
    for ensemble, seed in outputs.each():
        if ensemble.single:
            continue
        logits = outputs.of(ensemble, "test", seed)
        matrices = {"correlation": metrics.correlation(logits), "disagreement_pct": 100 * metrics.disagreement(logits)}
        for m, scores in enumerate(_likeness(logits, matrices, (ensemble, seed)), start=2):
            comparison.add(ensemble.method, m, scores)
            values = {score: estimate.value for score, estimate in scores.items()}
            rows.append({"method": ensemble.method, "members": m, "seed": seed, **values})
        first, second = torch.cartesian_prod(*[torch.arange(min(len(logits), MAPPED))] * 2).T
        columns = {name: matrix[first, second] for name, matrix in matrices.items()}
        pairs.append(pd.DataFrame({"method": ensemble.method, "first": first + 1, "second": second + 1, **columns}))
    return {
        "correlation": pd.DataFrame(rows),
        "pairs": pools.seed_means(pairs, ["method", "first", "second"]),
        "differences": comparison.table(),
    }


def _likeness(logits: Tensor, matrices: dict[str, Tensor], name: Hashable) -> Iterator[dict[str, Estimate]]:
    """For M = 2, 3, ... The examples' shares come from running sums, and the members' luck from the M x M matrices."""
    probs, examples = logits.softmax(-1), logits.shape[1]
    unit, votes = standardised(probs), F.one_hot(probs.argmax(-1), probs.shape[-1])
    covariance = probs.flatten(1).cov()
    total, unit_total, squares, tally = probs[0], unit[0], unit[0].square().sum(1), votes[0]
    for m in range(2, len(probs) + 1):
        # Unit vectors correlate by 1 - |u - v|^2 / 2, which is a sum over the examples.
        newcomer = 1 - examples * (standardised(total[None])[0] - unit[m - 1]).square().sum(1) / 2
        total, unit_total = total + probs[m - 1], unit_total + unit[m - 1]
        squares, tally = squares + unit[m - 1].square().sum(1), tally + votes[m - 1]
        pairwise = 1 - examples * (m * squares - unit_total.square().sum(1)) / (m * (m - 1))
        disagreement = 100 * (1 - (tally * (tally - 1)).sum(1).double() / (m * (m - 1)))
        luck = Estimate(0, {(name, m): _luck_of_the_order(covariance, m)})
        yield {
            "newcomer": intervals.estimate([newcomer], [], (name, "no jackknife"), 1) + luck,
            "pairwise": _over_pairs(pairwise, matrices["correlation"], m, name),
            "disagreement_pct": _over_pairs(disagreement, matrices["disagreement_pct"], m, name),
        }


def _over_pairs(shares: Tensor, matrix: Tensor, m: int, name: Hashable) -> Estimate:
    """Two members are one pair, which says nothing of its own luck: that gives NaN, and no interval."""
    blocks = (matrix[kept][:, kept] for kept in intervals.rounds(m).values())
    reduced = [float((block.sum() - block.trace()) / (block.numel() - len(block))) for block in blocks]
    return intervals.estimate([shares], reduced, (name, m), m)


def _luck_of_the_order(covariance: Tensor, m: int) -> np.ndarray:
    """Member M's correlation with those before depends on who comes last. Other orders show by how much."""
    members, values = len(covariance), []
    if members < intervals.LEAST_REPEATS:
        return np.full(2, math.nan)
    for start in range(min(members, intervals.GROUPS)):
        *before, last = ((start + i) % members for i in range(m))
        spread = (covariance[before][:, before].sum() * covariance[last, last]).sqrt()
        values.append(float(covariance[before, last].sum() / spread))
    return np.array(values) * math.sqrt(len(values))  # whose mean varies as much as one of the values does
