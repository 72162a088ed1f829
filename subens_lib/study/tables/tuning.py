"""The drop probability with the least validation error, and how the others compare."""

import pandas as pd

from . import quality
from .intervals import half_width
from .scored import Scored, Tables


def tables(scored: Scored) -> Tables:
    config, scores = scored.plan.config, quality.scores(scored)
    final = scores[(scores["split"] == "validation") & (scores["members"] == config.members)]
    in_use, rows = {"MC-Dropout": config.dropout_p, "MC-DropConnect": config.dropconnect_p}, []
    for method, own in final.groupby("method", sort=False):
        errors = own.pivot(index="variant", columns="seed", values="error_pct")
        # Error counts whole examples and so can tie. The NLL then decides.
        best = own.groupby("variant")[["error_pct", "nll"]].mean().sort_values(["error_pct", "nll"]).index[0]
        for p in config.drop_probabilities:
            gaps = (errors.loc[f"p={p:g}"] - errors.loc[best]).to_numpy()
            half = float(half_width(gaps)) if len(gaps) > 1 else float("nan")
            rows.append(
                {
                    "method": method,
                    "p": p,
                    "validation_error_pct": errors.loc[f"p={p:g}"].mean(),
                    "above_best": gaps.mean(),
                    "low": gaps.mean() - half,
                    "high": gaps.mean() + half,
                    "chosen": f"p={p:g}" == best,
                    "in_use": p == in_use[str(method)],
                }
            )
    return {"choice": pd.DataFrame(rows)}
