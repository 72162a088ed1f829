"""The drop probability with the least validation error, and how the others compare."""

import math

import pandas as pd

from ..metrics import intervals, per_example, pool
from ..study.member_files import Ensemble
from ..study.outputs import Outputs
from . import quality
from .pools import Tables


def tables(outputs: Outputs) -> Tables:
    scores, rows = quality.scores(outputs), []
    final = scores.query("split == 'validation' and members == members.max()")
    for method, own in final.groupby("method", sort=False):
        errors = {e.variant: _validation_error(outputs, e) for e in outputs.largest if e.method == method}
        # Error counts whole examples and so can tie. The NLL then decides.
        best = own.groupby("variant")[["error_pct", "nll"]].mean().sort_values(["error_pct", "nll"]).index[0]
        for variant, error in errors.items():
            above_best, low, high = (error - errors[best]).interval()
            if outputs.seeds < intervals.LEAST_REPEATS:
                low = high = math.nan
            rows.append(
                {
                    "method": method,
                    "p": float(variant.removeprefix("p=")),
                    "validation_error_pct": error.value,
                    "above_best": above_best,
                    "low": low,
                    "high": high,
                    "chosen": variant == best,
                    "in_use": variant == f"p={outputs.description['drop_probabilities'][method] or 0:g}",
                }
            )
    return {"metrics": scores, "choice": pd.DataFrame(rows)}


def _validation_error(outputs: Outputs, ensemble: Ensemble) -> intervals.Estimate:
    """The mean over the instances. They share their examples, so their spread alone would miss the luck of those."""
    each = []
    for seed in range(outputs.seeds):
        probs = pool(outputs.of(ensemble, "validation", seed))
        errors = per_example(probs, outputs.labels("validation"))["error_pct"]
        each.append(intervals.estimate([errors], [], ensemble, members=1))
    return intervals.over_seeds(each)
