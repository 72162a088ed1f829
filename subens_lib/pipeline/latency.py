"""The measured time of `predict`. It depends on the architecture alone, so the members are untrained ones."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ..analysis.better import ONWARD
from ..analysis.pools import sizes
from ..ensemble import SubEnsemble, for_timing
from ..study import provenance
from ..study.plan import Plan
from ..support import timing

BATCHES = (1, 128)


def by_members(plan: Plan) -> pd.DataFrame:
    cuts, rows = _cuts(plan), []
    deepest, own_sizes = list(cuts.values())[-1], sizes(min(15, plan.config.members))
    ensembles = {(cut, m): _untrained(plan, cut, m) for cut in dict.fromkeys(cuts.values()) for m in own_sizes}
    for batch in BATCHES:
        x = plan.data.train.x[:batch].to(plan.device)
        calls = {str(key): partial(ensemble.predict, x) for key, ensemble in ensembles.items()}
        times = timing.paired(calls, plan.device, seconds=1.5, rounds=9)
        for method, cut in cuts.items():
            for m in own_sizes:
                own = times[str((cut, m))]
                # Against the deepest cut, round by round. The interval is that of the median, from the binomial.
                ratios = (times[str((deepest, m))] / own).sort_values().to_numpy()
                outer = int(stats.binom.ppf(0.025, len(ratios), 0.5)) - 1
                speedup = {"speedup": np.median(ratios), "low": ratios[outer], "high": ratios[-1 - outer]}
                rows.append({"method": method, "members": m, "batch": len(x), "ms": own.median(), **speedup})
    return pd.DataFrame(rows).assign(hardware=provenance.hardware(plan.device))


def with_early_exit(plan: Plan) -> pd.DataFrame:
    """At the largest M. Each threshold is set on the timed batch itself, so that just that share of it goes on."""
    batch, members = plan.data.train[: BATCHES[-1]], plan.config.members
    x, calls = batch.x.to(plan.device), {}
    for method, cut in _cuts(plan).items():
        for onward in ONWARD:
            ensemble = _untrained(plan, cut, members).calibrate(x, batch.y, onward=onward)
            calls[method, onward] = partial(ensemble.predict, x)
    times = timing.paired({str(key): call for key, call in calls.items()}, plan.device, seconds=1.5)
    table = pd.DataFrame(list(calls), columns=["method", "onward"]).assign(ms=times.median().to_numpy())
    return table.assign(members=members, batch=len(x), hardware=provenance.hardware(plan.device))


def _cuts(plan: Plan) -> dict[str, str]:
    return {ensemble.method: ensemble.cut for ensemble in plan.ensembles if ensemble.is_cut}


def _untrained(plan: Plan, cut: str, members: int) -> SubEnsemble:
    return for_timing(SubEnsemble(plan.network.net, cut, members, plan.network.example).to(plan.device))
