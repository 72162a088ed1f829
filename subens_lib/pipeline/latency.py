"""The measured time of `predict`. It depends on the architecture alone, so the members are untrained ones."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from ..ensemble import SubEnsemble, for_timing
from ..study import data, provenance
from ..study.catalogue import KNOWN
from ..study.config import Config
from ..study.networks import Network
from ..study.outputs import Outputs
from ..study.plan import Plan
from ..support import timing
from ..support.devices import device_for, pick_device

BATCHES = (1, 128)
ONWARD = (0.05, 0.1, 0.2, 0.3, 0.5, 1.0)
"""The shares of the inputs that go on to the other heads, for which early exit is timed."""


@dataclass(frozen=True)
class Timed:
    """The ensembles to time, and the inputs to time them on."""

    network: Network
    x: Tensor
    device: torch.device
    cuts: dict[str, str]
    """Each method's, the deepest last."""
    members: int
    scored_members: int
    """The largest M at which every cut has scores."""

    @classmethod
    def planned(cls, plan: Plan) -> Self:
        cuts = {ensemble.method: ensemble.cut for ensemble in plan.ensembles if ensemble.is_cut}
        x, members = plan.data.train.x[: BATCHES[-1]], plan.config.members
        return cls(plan.network, x, plan.device, cuts, members, members)

    @classmethod
    def published(cls, config: Config, outputs: Outputs) -> Self:
        """Noise of the right shape stands in for images that would have to be downloaded."""
        if config.dataset in KNOWN and (shape := KNOWN[config.dataset].train_shape):
            # On much fainter or louder noise, an untrained network's entropies tie, and no threshold can part them.
            x = torch.randn(BATCHES[-1], *shape[1:], generator=torch.Generator().manual_seed(0))
        else:
            x = data.prepare(config, False).train.x
        network = Network(config, x, outputs.description["classes"] or 2)
        device = device_for(network.net, network.example, pick_device(config.device))
        cuts = {method: outputs.ensembles[method].cut for method in outputs.cuts}
        return cls(network, x[: BATCHES[-1]], device, cuts, config.members, outputs.shared_members)

    def untrained(self, cut: str, members: int) -> SubEnsemble:
        return for_timing(SubEnsemble(self.network.net, cut, members, self.network.example).to(self.device))


def by_members(timed: Timed) -> pd.DataFrame:
    cuts, rows = timed.cuts, []
    deepest = list(cuts.values())[-1]
    own_sizes = sorted({min(m, timed.members) for m in (1, 2, 3, 4, 5, 10, 15)})
    ensembles = {(cut, m): timed.untrained(cut, m) for cut in dict.fromkeys(cuts.values()) for m in own_sizes}
    for batch in BATCHES:
        x = timed.x[:batch].to(timed.device)
        calls = {str(key): partial(ensemble.predict, x) for key, ensemble in ensembles.items()}
        times = timing.paired(calls, timed.device, seconds=1.5, rounds=9)
        for method, cut in cuts.items():
            for m in own_sizes:
                own = times[str((cut, m))]
                # Against the deepest cut, round by round. The interval is that of the median, from the binomial.
                ratios = (times[str((deepest, m))] / own).sort_values().to_numpy()
                outer = int(stats.binom.ppf(0.025, len(ratios), 0.5)) - 1
                speedup = {"speedup": np.median(ratios), "low": ratios[outer], "high": ratios[-1 - outer]}
                rows.append({"method": method, "members": m, "batch": len(x), "ms": own.median(), **speedup})
    return pd.DataFrame(rows).assign(hardware=provenance.hardware(timed.device))


def with_early_exit(timed: Timed) -> pd.DataFrame:
    """Each threshold is set on the timed batch itself, so that just that share of it goes on. No label bears on it."""
    x, members, calls = timed.x.to(timed.device), timed.scored_members, {}
    for method, cut in timed.cuts.items():
        for onward in ONWARD:
            ensemble = timed.untrained(cut, members).calibrate(x, [0] * len(x), onward=onward)
            calls[method, onward] = partial(ensemble.predict, x)
    times = timing.paired({str(key): call for key, call in calls.items()}, timed.device, seconds=1.5, rounds=15)
    table = pd.DataFrame(list(calls), columns=["method", "onward"]).assign(ms=times.median().to_numpy())
    return table.assign(members=members, batch=len(x), hardware=provenance.hardware(timed.device))
