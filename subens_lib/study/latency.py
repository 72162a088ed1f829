"""Measures how long `predict` takes. The time depends only on the architecture, so the members are left untrained."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import stats

from ..ensemble import SubEnsemble, without_untrained_warning
from ..support import timing
from ..support.devices import device_for, pick_device
from . import data, provenance
from .catalogue import KNOWN
from .config import Config
from .networks import Network
from .outputs import Outputs
from .plan import Plan

BATCH_SIZES = (1, 128)
ONWARD = (0.05, 0.1, 0.2, 0.3, 0.5, 1.0)
"""Early exit is timed with each of these shares of the inputs going on to the other heads."""
TABLES = {"09_cost": "latency", "11_better": "exit_latency"}
"""For each notebook that shows times, the name of its table."""


class Timer:
    """Times an ensemble at each cut that `outputs` has.

    A `plan` supplies the inputs and the device. Without one, noise takes the place of images that need a download.
    """

    def __init__(self, config: Config, outputs: Outputs, plan: Plan | None = None) -> None:
        if plan:
            x = plan.data.train.x
        elif config.dataset in KNOWN and (shape := KNOWN[config.dataset].train_shape):
            # With much weaker or stronger noise, an untrained network's entropies tie, and no threshold separates them.
            x = torch.randn(BATCH_SIZES[-1], *shape[1:], generator=torch.Generator().manual_seed(0))
        else:
            x = data.prepare(config, with_ood=False).train.x
        network = Network(config, x, outputs.description["classes"] or 2)
        self.network = network
        self.device = plan.device if plan else device_for(network.net, network.example, pick_device(config.device))
        self.x = x[: BATCH_SIZES[-1]].to(self.device)
        self.cuts = {method: outputs.ensembles[method].cut for method in outputs.cuts}
        self.largest_m = config.members
        self.shared_m = outputs.shared_members

    def measure(self, table: str) -> pd.DataFrame:
        """Measure one of `TABLES`."""
        return self._by_members() if table == "latency" else self._with_early_exit()

    def _by_members(self) -> pd.DataFrame:
        """The time for each cut, M and batch size, and the speed-up over the deepest cut with its 95% interval."""
        deepest = list(self.cuts.values())[-1]
        sizes = sorted({min(m, self.largest_m) for m in (1, 2, 3, 4, 5, 10, 15)})
        ensembles = {(cut, m): self._untrained(cut, m) for cut in dict.fromkeys(self.cuts.values()) for m in sizes}
        rows = []
        for batch_size in BATCH_SIZES:
            x = self.x[:batch_size]
            calls = {str(key): partial(ensemble.predict, x) for key, ensemble in ensembles.items()}
            times = timing.paired(calls, self.device, seconds=1.5, rounds=9)
            for method, cut in self.cuts.items():
                for m in sizes:
                    own = times[str((cut, m))]
                    # Each round gives one ratio. The binomial distribution gives the interval of their median.
                    ratios = (times[str((deepest, m))] / own).sort_values().to_numpy()
                    outer = int(stats.binom.ppf(0.025, len(ratios), 0.5)) - 1
                    speedup = {"speedup": np.median(ratios), "low": ratios[outer], "high": ratios[-1 - outer]}
                    rows.append({"method": method, "members": m, "batch": len(x), "ms": own.median(), **speedup})
        return pd.DataFrame(rows).assign(hardware=provenance.hardware(self.device))

    def _with_early_exit(self) -> pd.DataFrame:
        """The time with early exit, for each cut and each share in `ONWARD`, at the largest M that every cut has."""
        calls = {}
        for method, cut in self.cuts.items():
            for onward in ONWARD:
                # The threshold is set on the timed batch, so exactly that share goes on. The labels do not affect it.
                ensemble = self._untrained(cut, self.shared_m).calibrate(self.x, [0] * len(self.x), onward=onward)
                calls[method, onward] = partial(ensemble.predict, self.x)
        times = timing.paired({str(key): call for key, call in calls.items()}, self.device, seconds=1.5, rounds=15)
        table = pd.DataFrame(list(calls), columns=["method", "onward"]).assign(ms=times.median().to_numpy())
        return table.assign(members=self.shared_m, batch=len(self.x), hardware=provenance.hardware(self.device))

    def _untrained(self, cut: str, members: int) -> SubEnsemble:
        return without_untrained_warning(
            SubEnsemble(self.network.net, cut, members, self.network.example).to(self.device)
        )
