"""The drop probability with the least validation error, and how the others compare."""

import pandas as pd

from ..metrics.intervals import of_repeats
from ..study.outputs import Outputs
from . import quality
from .pools import Tables


def tables(outputs: Outputs) -> Tables:
    scores, rows = quality.scores(outputs), []
    final = scores.query("split == 'validation' and members == members.max()")
    for method, own in final.groupby("method", sort=False):
        errors = own.pivot(index="variant", columns="seed", values="error_pct")
        # Error counts whole examples and so can tie. The NLL then decides.
        best = own.groupby("variant")[["error_pct", "nll"]].mean().sort_values(["error_pct", "nll"]).index[0]
        for variant in own["variant"].unique():
            above_best, low, high = of_repeats((errors.loc[variant] - errors.loc[best]).to_numpy())
            rows.append(
                {
                    "method": method,
                    "p": float(variant.removeprefix("p=")),
                    "validation_error_pct": errors.loc[variant].mean(),
                    "above_best": above_best,
                    "low": low,
                    "high": high,
                    "chosen": variant == best,
                    "in_use": variant == f"p={outputs.description['drop_probabilities'][method] or 0:g}",
                }
            )
    return {"metrics": scores, "choice": pd.DataFrame(rows)}
