"""The measured time of `predict`. It depends on the architecture alone, so the members are untrained ones."""

from functools import partial

import pandas as pd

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
    for m in (m for m in SIZES if m <= plan.config.members):
        ensembles = {
            method: SubEnsemble(plan.net, cut, m, plan.example).to(plan.device) for method, cut in cuts.items()
        }
        for batch in BATCHES:
            x = plan.data.train.x[:batch].to(plan.device)
            calls = {method: partial(ensemble.predict, x) for method, ensemble in ensembles.items()}
            times = timing.paired(calls, plan.device, seconds=0.3).median()
            rows += [{"method": method, "members": m, "batch": len(x), "ms": ms} for method, ms in times.items()]
    table = pd.DataFrame(rows).assign(hardware=provenance.hardware(plan.device))
    return {"latency": table, "differences": quality.details(scored)["differences"]}
