"""The measured time of `predict`. It depends on the architecture alone, so the members are untrained ones."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ... import timing
from ...ensemble import SubEnsemble
from .. import provenance
from . import quality
from .scored import Scored, Tables

BATCHES = (1, 128)
SIZES = (1, 2, 3, 4, 5, 10, 15)


def tables(scored: Scored) -> Tables:
    plan, rows = scored.plan, []
    cuts = {method: cut for method, cut in plan.cuts.items() if not method.startswith("MC-")}
    ensembles = {
        (method, m): SubEnsemble(plan.net, cut, m, plan.example).to(plan.device)
        for method, cut in cuts.items()
        for m in SIZES
        if m <= plan.config.members
    }
    for batch in BATCHES:
        x = plan.data.train.x[:batch].to(plan.device)
        calls = {str(key): partial(ensemble.predict, x) for key, ensemble in ensembles.items()}
        times = timing.paired(calls, plan.device, seconds=1.5, rounds=9)
        for method, m in ensembles:
            own = times[str((method, m))]
            # Against the deepest cut, round by round. The interval is that of the median, from the binomial.
            ratios = (times[str((list(cuts)[-1], m))] / own).sort_values().to_numpy()
            outer = int(stats.binom.ppf(0.025, len(ratios), 0.5)) - 1
            speedup = {"speedup": np.median(ratios), "low": ratios[outer], "high": ratios[-1 - outer]}
            rows.append({"method": method, "members": m, "batch": len(x), "ms": own.median(), **speedup})
    table = pd.DataFrame(rows).assign(hardware=provenance.hardware(plan.device))
    return {"latency": table, "differences": quality.details(scored)["differences"]}
