"""Compares two ensembles by any score, with a 95% interval for the difference. docs/intervals.md has the method."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from ..metrics import intervals
from ..metrics.intervals import Estimate, Shares
from ..study.outputs import Outputs

Score = Callable[[Outputs, str, list[int]], Mapping[str, Tensor | Shares]]
"""A function `score(outputs, method, members)`, in which `members` lists the members to use, counting from 0.

It returns a dictionary. The key names a score, and the value is that score for each test example, as (N,). A score that
also depends on the OOD examples has a list of two tensors, as `metrics.detection.auroc_shares` returns it.
"""
COLUMNS = ["method", "members", "score", "against", "difference", "low", "high"]


def error_and_nll(outputs: Outputs, method: str, members: list[int]) -> dict[str, Tensor]:
    """The error in percent and the NLL of each test example. This is the default `Score`."""
    probs, labels = outputs.probs(method, members), outputs.labels()
    of_the_label = probs.gather(1, labels[:, None])[:, 0].clamp(min=torch.finfo(torch.float32).tiny)
    return {"error_pct": 100.0 * (probs.argmax(1) != labels).double(), "nll": -of_the_label.log()}


def estimate(outputs: Outputs, method: str, m: int, score: Score = error_and_nll) -> dict[str, Estimate]:
    """Score the first `m` members of a method, and keep track of how uncertain each score is.

    Returns:
        An `Estimate` for each score, averaged over the seeds. Estimates can be added and subtracted.

    Example:
        >>> gap = estimate(svhn, "SE-2", 5)["nll"] - estimate(svhn, "DE", 5)["nll"]
        >>> value, low, high = gap.interval()
    """

    def shares(repeat: Outputs, members: list[int]) -> dict[str, Shares]:
        found = score(repeat, method, members)
        return {name: [values] if isinstance(values, Tensor) else values for name, values in found.items()}

    repeats = enumerate(outputs.each_seed())
    by_seed = [intervals.jackknife(partial(shares, repeat), m, (method, m, seed)) for seed, repeat in repeats]
    return {name: intervals.over_seeds([scores[name] for scores in by_seed]) for name in by_seed[0]}


def compare(
    outputs: Outputs,
    score: Score = error_and_nll,
    sizes: Iterable[int] = range(1, 16),
    methods: Iterable[str] | None = None,
) -> pd.DataFrame:
    """Compare every method with each cut of the same M, and with its own smallest ensemble.

    Args:
        outputs: The members.
        score: What to compare. The default is the error and the NLL.
        sizes: The values of M. The largest M of each method is always added.
        methods: The methods to compare. The default is all.

    Returns:
        A row for each `method`, `members`, `score` and reference. The column `against` names the reference: a cut such
        as "DE", or "M = 1" for one network. `difference` is the method's score minus the reference's, and `low` and
        `high` are the ends of its 95% interval.
    """
    methods = list(methods or outputs.methods)
    sizes = sorted({*sizes, *map(outputs.members, methods)})
    cuts = [cut for cut in outputs.cuts if cut in methods]
    estimates = {}
    for method in methods:
        for m in (m for m in sizes if m <= outputs.members(method)):
            estimates[method, m] = estimate(outputs, method, m, score)

    rows = []
    for (method, m), own in estimates.items():
        references = {cut: (cut, m) for cut in cuts}
        if cuts:
            # One Monte Carlo sample is worse than one plain network, so it would exaggerate the gain from more samples.
            references[f"M = {sizes[0]}"] = (method if method in cuts else cuts[0], sizes[0])
        for against, reference in references.items():
            if reference in estimates and reference != (method, m):
                for name in own:
                    rows.append((method, m, name, against, *(own[name] - estimates[reference][name]).interval()))
    return pd.DataFrame(rows, columns=COLUMNS)
