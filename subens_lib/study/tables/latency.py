"""The measured time of `predict`. It depends on the architecture alone, so the members are untrained ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ... import timing
from ...ensemble import SubEnsemble
from .. import provenance
from ..plan import Plan
from .scored import Tables, sizes

BATCHES = (1, 128)


def tables(plan: Plan) -> Tables:
    cuts, rows = plan.ensembles, []
    ensembles = {
        (method, m): SubEnsemble(plan.net, cut, m, plan.example).to(plan.device)
        for method, cut in cuts.items()
        for m in sizes(min(15, plan.config.members))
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
    return {"latency": pd.DataFrame(rows).assign(hardware=provenance.hardware(plan.device))}


def with_early_exit(plan: Plan, shares: Sequence[float]) -> pd.DataFrame:
    """At the largest M. Each threshold is set on the timed batch itself, so that just that share of it goes on."""
    batch, members = plan.data.train[: BATCHES[-1]], plan.config.members
    x, calls = batch.x.to(plan.device), {}
    for method, cut in plan.ensembles.items():
        for onward in shares:
            ensemble = SubEnsemble(plan.net, cut, members, plan.example).to(plan.device)
            calls[method, onward] = partial(ensemble.calibrate(x, batch.y, onward=onward).predict, x)
    times = timing.paired({str(key): call for key, call in calls.items()}, plan.device, seconds=1.5)
    table = pd.DataFrame(list(calls), columns=["method", "onward"]).assign(ms=times.median().to_numpy())
    return table.assign(members=members, batch=len(x), hardware=provenance.hardware(plan.device))
