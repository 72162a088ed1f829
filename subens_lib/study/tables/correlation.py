"""How alike the members of an ensemble are."""

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from .intervals import Comparison
from .scored import Scored, Tables, seed_means

MAPPED = 15
"""The heat map is quadratic in M, so it stops here."""


def tables(scored: Scored) -> Tables:
    rows, pairs, comparison = [], [], Comparison()
    for method, members in scored.plan.methods.items():
        if members[0].random:
            continue
        probs = scored.outputs(method, "test").softmax(-1)
        unit, guesses = _standardised(probs), probs.argmax(-1)
        squares = unit[0].square().sum(1)
        total, unit_total, votes = probs[0], unit[0], F.one_hot(guesses[0], probs.shape[-1])
        for m in range(2, len(probs) + 1):
            # Unit vectors correlate by 1 - |u - v|^2 / 2, which is a sum over examples and so can be bootstrapped.
            newcomer = 1 - len(squares) * (_standardised(total[None])[0] - unit[m - 1]).square().sum(1) / 2
            squares = squares + unit[m - 1].square().sum(1)
            total, unit_total = total + probs[m - 1], unit_total + unit[m - 1]
            votes = votes + F.one_hot(guesses[m - 1], probs.shape[-1])
            # Sums over all pairs come from running totals, so that the work is linear in M.
            pairwise = 1 - len(squares) * (m * squares - unit_total.square().sum(1)) / (m * (m - 1))
            disagreement = 100 * (1 - (votes * (votes - 1)).sum(1) / (m * (m - 1)))
            shares = {"newcomer": newcomer, "pairwise": pairwise, "disagreement_pct": disagreement}
            for score, share in shares.items():
                comparison.add(method, m, score, share)
            means = {score: float(share.mean()) for score, share in shares.items()}
            rows.append({"method": method.method, "members": m, "seed": method.seed, **means})
        few, own = unit[:MAPPED].flatten(1), guesses[:MAPPED]
        first, second = torch.cartesian_prod(*[torch.arange(1, len(few) + 1)] * 2).T
        differ = 100 * (own[:, None] != own[None]).double().mean(-1)
        columns = {"correlation": (few @ few.T).flatten(), "disagreement_pct": differ.flatten()}
        pairs.append(pd.DataFrame({"method": method.method, "first": first, "second": second, **columns}))
    return {
        "correlation": pd.DataFrame(rows),
        "pairs": seed_means(pairs, ["method", "first", "second"]),
        "differences": comparison.table(),
    }


def _standardised(probs: Tensor) -> Tensor:
    """Each member's probabilities as a centred unit vector, so that a dot product is Pearson's correlation."""
    flat = probs.flatten(1)
    return F.normalize(flat - flat.mean(1, keepdim=True), dim=1).view_as(probs)
