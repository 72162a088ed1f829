"""Which cut, and how many members, give the most within a budget: a brief trial of a few cuts."""

import math
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, cycle
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from . import metrics
from .cutting.dissecting import Anatomy
from .cutting.points import cut_points
from .data import meaning, streams
from .data.intake import unpacked
from .ensemble import SubEnsemble, for_timing
from .metrics.pooling import mean_and_variance
from .support import checks, timing
from .support.devices import device_for, pick_device
from .support.runtime import chunks
from .training.phases import recipe_for
from .training.recipe import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRIED = 4
"""Members trained for each cut. The NLL of more is extrapolated."""
MOST_CUTS = 5
# Colour-blind readers can tell these apart. They are from the palettes of Okabe and Ito, and of Paul Tol.
COLOURS = {"SE-1": "#0072B2", "SE-2": "#009E73", "SE-3": "#E69F00", "SE-4": "#CC79A7", "DE": "#222222"}
SPARE_COLOURS = ("#882255", "#56B4E9", "#D55E00", "#332288", "#999933")


@dataclass(frozen=True)
class Advice:
    cut: str
    members: int
    table: pd.DataFrame
    """Each (cut, members) within the budget: `method`, `flops`, `ms` if asked, `nll`, `extrapolated`, `recommended`."""
    basis: str
    """What the trial was, in words."""

    def __repr__(self) -> str:
        return f"Use cut={self.cut!r} and members={self.members}. {self.basis}"

    def plot(self) -> "Figure":
        """Draw the validation NLL against the cost, with a line for each cut and a point for each M.

        Hollow points are extrapolated, and a star marks the recommendation.

        Returns:
            A matplotlib `Figure`. Its `savefig` writes it to a file. A notebook shows it after `%matplotlib inline`.
        """
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter

        table = self.table
        cost = "ms" if "ms" in table else "flops"
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        ax = figure.subplots()

        single_network = table[table["members"] == 1]
        spare_colours = cycle(SPARE_COLOURS)
        for method, rows in table[table["members"] > 1].groupby("method", sort=False):
            colour = COLOURS.get(method) or next(spare_colours)
            line = pd.concat([single_network, rows])  # At M = 1, every cut is the same single network.
            ax.plot(line[cost], line["nll"], "o-", color=colour, label=method)
            extrapolated = rows[rows["extrapolated"]]
            ax.plot(extrapolated[cost], extrapolated["nll"], "o", color=colour, markerfacecolor="white")
        if len(single_network):
            ax.plot(single_network[cost], single_network["nll"], "s", color="grey", markersize=8, label="one network")
        if table["extrapolated"].any():
            ax.plot([], [], "o", color="grey", markerfacecolor="white", label="extrapolated")
        best = table[table["recommended"]]
        star = {"marker": "*", "s": 450, "color": "#F0E442", "edgecolor": "0.3"}
        ax.scatter(best[cost], best["nll"], label="recommended", **star)

        ax.set_title(f"Recommended: {best['method'].iloc[0]} with M = {self.members}")
        ax.set_xlabel("ms per batch" if cost == "ms" else "FLOPs per example")
        ax.set_ylabel("validation NLL")
        if cost == "flops":
            ax.xaxis.set_major_formatter(EngFormatter())
        ax.grid(color="0.92")
        ax.set_axisbelow(True)
        figure.legend(loc="outside right upper", frameon=False, labelspacing=0.9)
        return figure


def advise(
    net: nn.Module,
    x: Any,
    y: Any = None,
    *,
    flops: float | None = None,
    ms: float | None = None,
    batch: int = 1,
    cuts: list[int | str] | None = None,
    max_members: int = 15,
    examples: int = 10_000,
    recipe: Recipe | None = None,
    pretrained: bool | Literal["trunk"] = False,
    warm_start: bool = False,
    device: str | torch.device | None = None,
    **options: Any,
) -> Advice:
    """The (cut, members) with the least validation NLL within `flops` per example, or `ms` per `batch` on this machine.

    Up to `examples` rows are drawn from the data, and a fifth of them is held out. `recipe`, `pretrained`,
    `warm_start` and `device` are those of `fit`, and `options` those of `SubEnsemble`, such as `task` and `seed`.
    """
    if (flops is None) == (ms is None):
        raise ValueError("give one budget: flops per example, or ms per batch")
    unit, budget = ("flops", checks.positive("flops", flops)) if ms is None else ("ms", checks.positive("ms", ms))
    checks.whole("max_members", max_members, 1, checks.MAX_MEMBERS)
    checks.whole("batch", batch, 1, 100_000)
    example = streams.first_inputs(*(source := unpacked(x, y)))
    single = SubEnsemble(net, "DE", 1, example, **options)
    recipe, device = recipe_for(single._anatomy, recipe, epochs=3), pick_device(device)
    device = device_for(single.heads[0], single._example, device)
    check = single._source(single._meaning | meaning.of(*source), *source).check
    drawn = streams.draw(*source, check, checks.whole("examples", examples, 10), single.seed)
    if (count := sum(len(targets) for _, targets in drawn)) < 10:
        raise ValueError(f"advice needs at least 10 examples, not {count}")
    example = drawn[0][0]
    timed = example[torch.arange(batch) % len(example)].to(device) if unit == "ms" else None

    @cache
    def anatomy(cut: int | str) -> Anatomy:
        return SubEnsemble(net, cut, 1, example, **options)._anatomy

    def costs(cut: int | str, m: int) -> dict[str, Any]:
        own = anatomy(cut)
        row: dict[str, Any] = {"cut": own.cut, "members": m, "flops": own.trunk_flops + m * own.head_flops}
        if timed is not None:
            ensemble = for_timing(SubEnsemble(net, cut, m, example, **options).to(device))
            row["ms"] = float(timing.paired({"": partial(ensemble.predict, timed)}, device, 0.1)[""].median())
        return row

    alone = costs("DE", 1)
    if alone[unit] > budget:
        raise ValueError(
            f"one network alone takes {alone[unit]:,.6g} {unit}, which is over the budget of {budget:,.6g}"
        )
    points, rows = cut_points(net, example), []
    for cut in cuts or _candidates(points, budget if unit == "flops" else math.inf):
        for m in range(2, max_members + 1):
            if (row := costs(cut, m))[unit] > budget:
                break
            rows.append(row)
    table = pd.DataFrame([alone, *rows]).drop_duplicates(["cut", "members"], ignore_index=True)
    trial = _Trial(
        net, single, drawn, options, {"recipe": recipe, "device": device, "warm_start": warm_start}, pretrained
    )
    if rows and trial.trains_first_head:
        table = table[1:]  # member 1 then differs with the cut, and training a whole network is not a brief trial
    curves = {cut: trial.curve(cut, most) for cut, most in table.groupby("cut", sort=False)["members"].max().items()}
    table["nll"] = [curves[cut][m - 1] for cut, m in zip(table["cut"], table["members"], strict=True)]
    names = {cut: method for cut, method in zip(points["cut"], points["method"], strict=True) if method}
    table.insert(1, "method", [names.get(cut, cut) for cut in table["cut"]])
    best = table.sort_values(["nll", unit]).index[0]
    table = table.assign(extrapolated=table["members"] > TRIED, recommended=table.index == best)
    limit = f"{budget:,.0f} FLOPs" if unit == "flops" else f"{budget:g} ms at batch {batch}"
    basis = (
        f"Budget: {limit}. Tried with up to {TRIED} members, {recipe.epochs} epochs on {trial.rows[0]:,} "
        f"examples, and judged on {trial.rows[1]:,}."
    )
    return Advice(table["cut"][best], int(table["members"][best]), table.reset_index(drop=True), basis)


def _candidates(points: pd.DataFrame, flops: float) -> list[int | str]:
    """A few cuts between the network's largest blocks that leave room for two members, shallowest head first."""
    for depth in range(4):
        found = points[points["cut"].str.count(r"\.") <= depth]
        # Of the cuts that cost the same, one that has a name in the paper's terms stays.
        found = found.sort_values("method", kind="stable").drop_duplicates("head_flops", keep="last").sort_index()
        largest_block = -found["head_flops"].diff().min()
        if len(found) >= 3 and largest_block < 0.9 * found["head_flops"].max():
            break
    found = found[found["trunk_flops"] + 2 * found["head_flops"] <= flops]
    found = found.iloc[np.unique(np.linspace(0, len(found) - 1, MOST_CUTS).round()).astype(int) if len(found) else []]
    return ["DE" if method == "DE" else cut for cut, method in found[["cut", "method"]].to_numpy()[::-1]]


class _Trial:
    """One base network, on which every cut trains its heads."""

    def __init__(
        self,
        net: nn.Module,
        single: SubEnsemble,
        drawn: list[tuple[Tensor, Tensor]],
        options: dict[str, Any],
        fit: dict[str, Any],
        pretrained: bool | Literal["trunk"],
    ) -> None:
        self.net, self.options, self.fit, self.scale = net, options, fit, 1.0
        self.regression = single.task == "regression"
        self.trains_first_head = pretrained == "trunk" or (pretrained and single._anatomy.new_layer)
        if len(drawn) == 1:
            (x, y), held = drawn[0], len(drawn[0][1]) // 5
            drawn = [(x[:held], y[:held]), (x[held:], y[held:])]
        held = max(1, len(drawn) // 5)
        if self.regression and not pretrained:
            # The base network leaves its ensemble below, and with it the units in which it has learnt.
            targets = torch.cat([y for _, y in drawn[held:]])
            self.scale = float(targets.std()) or 1.0
            drawn = [(x, (y - targets.mean()) / self.scale) for x, y in drawn]
        self.held, self.rows = drawn[:held], [sum(len(y) for _, y in part) for part in (drawn[held:], drawn[:held])]
        self.train: tuple[Any, ...] = drawn[1] if len(drawn) == 2 else (drawn[held:],)
        self.kept = pretrained or True
        if not pretrained:
            self.net, self.options = single.fit(*self.train, **fit).heads[0], options | {"num_classes": None}

    def curve(self, cut: str, most: int) -> list[float]:
        """The validation NLL for 1 to `most` members."""
        tried, y = min(most, TRIED), torch.cat([targets for _, targets in self.held])
        ensemble = SubEnsemble(self.net, cut, tried, self.held[0][0], **self.options)
        ensemble.fit(*self.train, pretrained=self.kept, **self.fit)
        batches = (x[rows].to(ensemble._example.device) for x, _ in self.held for rows in chunks(len(x), 64))
        with torch.no_grad():
            outputs = torch.cat([ensemble(x) for x in batches], dim=1)
        # Member 1 is in every ensemble. Averaging over the choices of the others takes out some of their luck.
        choices = ([[0, *others] for others in combinations(range(1, tried), m)] for m in range(tried))
        measured = [float(np.mean([self._nll(outputs[chosen], y) for chosen in alike])) for alike in choices]
        if most == tried:
            return measured
        # What members gain by averaging falls as 1 / M.
        slope = (measured[-2] - measured[-1]) / (1 / (tried - 1) - 1 / tried)
        return measured + [measured[-1] + slope * (1 / m - 1 / tried) for m in range(tried + 1, most + 1)]

    def _nll(self, outputs: Tensor, y: Tensor) -> float:
        if not self.regression:
            return metrics.nll(metrics.pool(outputs), y)
        pooled = metrics.pool_gaussians(*mean_and_variance(outputs))
        return metrics.gaussian_nll(*pooled, y) + math.log(self.scale)
