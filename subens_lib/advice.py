"""`advise`: chooses a cut and a number of members within a budget, by training a few cuts briefly."""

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
from .cutting.points import cut_points
from .cutting.preparation import NetworkInfo
from .data import schema, streams
from .data.matching import unpacked
from .ensemble import SubEnsemble, without_untrained_warning
from .inference.calibration import Calibration
from .metrics.confidence import best_temperature
from .metrics.pooling import mean_and_variance, mix
from .support import checks, timing
from .support.devices import device_for, pick_device
from .support.runtime import chunks
from .training.phases import recipe_for
from .training.recipe import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRIED_MEMBERS = 4
"""The number of members that are trained for each cut. The NLL of larger ensembles is extrapolated."""
MAX_CUTS = 5
# Colour-blind readers can tell these apart. They are from the palettes of Okabe and Ito, and of Paul Tol.
COLOURS = {"SE-1": "#0072B2", "SE-2": "#009E73", "SE-3": "#E69F00", "SE-4": "#CC79A7", "DE": "#222222"}
SPARE_COLOURS = ("#882255", "#56B4E9", "#D55E00", "#332288", "#999933")

Batches = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Advice:
    """The result of `advise`.

    Attributes:
        cut: The recommended cut, to pass to `SubEnsemble`.
        members: The recommended M.
        table: A row for each `cut` and number of `members` within the budget. It has the paper's name for the `method`,
            the `flops`, the `ms` if the budget was a time, and the validation `nll`. It also says whether that NLL is
            `extrapolated`, and whether the row is `recommended`.
        basis: The budget and the size of the trial, in words.
    """

    cut: str
    members: int
    table: pd.DataFrame
    basis: str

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
        ax.scatter(best[cost], best["nll"], s=450, marker="*", color="#F0E442", edgecolor="0.3", label="recommended")

        ax.set_title(f"Recommended: {best['method'].iloc[0]} with M = {self.members}")
        ax.set_xlabel("ms per batch" if cost == "ms" else "FLOPs per example")
        ax.set_ylabel("validation NLL after calibration")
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
    """Recommend the cut and the number of members with the lowest validation NLL within a budget.

    It trains one base network briefly, and then up to four members for each of a few cuts. The NLL of larger ensembles
    is extrapolated. Each candidate is scored after calibration, so that none wins by correcting only what `calibrate`
    corrects. One half of the validation rows calibrates it and the other half scores it, and then the halves swap.

    Args:
        net: The network. It is not changed.
        x: The training data, in any form that `SubEnsemble.fit` takes.
        y: The targets (N,), unless `x` includes them.
        flops: The budget, in FLOPs for one example. Give either this or `ms`.
        ms: The budget, in milliseconds for one batch on this machine.
        batch: The size of the batch that is timed.
        cuts: The cuts to try. By default, up to five are chosen.
        max_members: The largest M to consider.
        examples: The most rows to draw from the data. A fifth of them is held out for validation.
        recipe: As in `fit`, but the default has 3 epochs.
        pretrained: As in `fit`. Pass data that the network was not trained on, or its NLL will look too good.
        warm_start: As in `fit`.
        device: As in `fit`.
        **options: Other arguments of `SubEnsemble`, such as `task` and `seed`.

    Returns:
        An `Advice`, with the recommended `cut` and `members`, a `table` of all the choices, and a `plot()` of them.

    Example:
        >>> from subens_lib import SubEnsemble, advise, models
        >>> net, x = models.mlp(4, 2), torch.randn(200, 4)
        >>> advice = advise(net, x, (x[:, 0] > 0).long(), flops=20_000)
        >>> SubEnsemble(net, advice.cut, advice.members, example=x).flops <= 20_000
        True
    """
    if (flops is None) == (ms is None):
        raise ValueError("give one budget: flops per example, or ms per batch")
    unit = "flops" if ms is None else "ms"
    budget = checks.positive(unit, flops if ms is None else ms)
    max_members = checks.whole("max_members", max_members, 1, checks.MAX_MEMBERS)
    batch = checks.whole("batch", batch, 1, 100_000)

    x, y = unpacked(x, y)
    base = SubEnsemble(net, "DE", 1, streams.first_inputs(x, y), **options)
    recipe = recipe_for(base._network_info, recipe, epochs=3)
    device = device_for(base.heads[0], base._example, pick_device(device))
    check = base._source(base._schema | schema.of(x, y), x, y).check
    sample = streams.draw(x, y, check, checks.whole("examples", examples, 10), base.seed)
    if _count_rows(sample) < 10:
        raise ValueError(f"advice needs at least 10 examples, not {_count_rows(sample)}")
    example = sample[0][0]

    @cache
    def network_info(cut: int | str) -> NetworkInfo:
        return SubEnsemble(net, cut, 1, example, **options)._network_info

    def costs(cut: int | str, m: int) -> dict[str, Any]:
        parts = network_info(cut)
        row: dict[str, Any] = {"cut": parts.cut, "members": m, "flops": parts.trunk_flops + m * parts.head_flops}
        if unit == "ms":
            row["ms"] = _milliseconds(SubEnsemble(net, cut, m, example, **options), example, batch, device)
        return row

    # List every ensemble that fits the budget, starting with the single network.
    rows = [costs("DE", 1)]
    if rows[0][unit] > budget:
        raise ValueError(
            f"one network alone takes {rows[0][unit]:,.6g} {unit}, which is over the budget of {budget:,.6g}"
        )
    points = cut_points(net, example)
    if cuts is None or not len(cuts):
        cuts = _candidate_cuts(points, budget if unit == "flops" else math.inf)
    for cut in cuts:
        for m in range(2, max_members + 1):
            row = costs(cut, m)
            if row[unit] > budget:
                break
            rows.append(row)
    table = pd.DataFrame(rows).drop_duplicates(["cut", "members"], ignore_index=True)
    if len(table) > 1 and (pretrained == "trunk" or (pretrained and base._network_info.new_layer)):
        # Member 1's head is then trained anew for each cut, so the cuts share no single network. Scoring the first row
        # would mean training the whole network, which is too slow for a trial.
        table = table[1:]

    fit_options = {"recipe": recipe, "device": device, "warm_start": warm_start}
    trial = _Trial(net, base, sample, options, fit_options, pretrained)
    largest_m = table.groupby("cut", sort=False)["members"].max()
    curves = {cut: trial.nll_curve(cut, m) for cut, m in largest_m.items()}
    table["nll"] = [curves[cut][m - 1] for cut, m in zip(table["cut"], table["members"], strict=True)]
    methods = dict(zip(points["cut"], points["method"], strict=True))
    table.insert(1, "method", [methods.get(cut) or cut for cut in table["cut"]])
    best = table.sort_values(["nll", unit]).index[0]
    table = table.assign(extrapolated=table["members"] > TRIED_MEMBERS, recommended=table.index == best)

    limit = f"{budget:,.0f} FLOPs" if unit == "flops" else f"{budget:g} ms at batch {batch}"
    basis = (
        f"Budget: {limit}. Tried with up to {TRIED_MEMBERS} members, {recipe.epochs} epochs on "
        f"{_count_rows(trial.training):,} examples, and judged on {_count_rows(trial.validation):,}."
    )
    return Advice(table["cut"][best], int(table["members"][best]), table.reset_index(drop=True), basis)


def _count_rows(batches: Batches) -> int:
    return sum(len(targets) for _, targets in batches)


def _milliseconds(ensemble: SubEnsemble, example: Tensor, batch: int, device: torch.device) -> float:
    """Return the median time of `predict` for `batch` rows of the example."""
    x = example[torch.arange(batch) % len(example)].to(device)
    predict = partial(without_untrained_warning(ensemble.to(device)).predict, x)
    return float(timing.paired({"predict": predict}, device, 0.1)["predict"].median())


def _candidate_cuts(points: pd.DataFrame, flops: float) -> list[int | str]:
    """Choose a few of the cut `points` at which two members fit into `flops`. The smallest head comes first."""
    # Start with the top-level blocks. Look inside them only if they are too few, or if one has nearly all the FLOPs.
    for depth in range(4):
        cuts = points[points["cut"].str.count(r"\.") <= depth]
        # Among cuts of the same cost, keep one that has a name in the paper.
        cuts = cuts.sort_values("method", kind="stable").drop_duplicates("head_flops", keep="last").sort_index()
        largest_block = -cuts["head_flops"].diff().min()
        if len(cuts) >= 3 and largest_block < 0.9 * cuts["head_flops"].max():
            break
    cuts = cuts[cuts["trunk_flops"] + 2 * cuts["head_flops"] <= flops]
    if cuts.empty:
        return []
    evenly_spaced = np.unique(np.linspace(0, len(cuts) - 1, MAX_CUTS).round()).astype(int)
    chosen = cuts.iloc[evenly_spaced[::-1]]
    return ["DE" if method == "DE" else cut for cut, method in zip(chosen["cut"], chosen["method"], strict=True)]


class _Trial:
    """Trains one base network on a sample of the data, and then trains and scores the heads of each cut on it."""

    def __init__(
        self,
        net: nn.Module,
        base: SubEnsemble,
        sample: Batches,
        options: dict[str, Any],
        fit_options: dict[str, Any],
        pretrained: bool | Literal["trunk"],
    ) -> None:
        self.net = net
        self.options = options
        self.fit_options: dict[str, Any] = fit_options | {"pretrained": pretrained or True}
        self.regression = base.task == "regression"
        self.trained_base = not pretrained

        # Hold out a fifth of the batches, or a fifth of the rows if there is only one batch.
        if len(sample) == 1:
            x, y = sample[0]
            rows = len(y) // 5
            sample = [(x[:rows], y[:rows]), (x[rows:], y[rows:])]
        held_out = max(1, len(sample) // 5)
        self.scale = 1.0
        if self.regression and not pretrained:
            # The trained network is taken out of its ensemble below, which loses the units of its targets. So the
            # targets are standardised here.
            targets = torch.cat([y for _, y in sample[held_out:]])
            self.scale = float(targets.std()) or 1.0
            sample = [(x, (y - targets.mean()) / self.scale) for x, y in sample]
        self.validation = sample[:held_out]
        self.training = sample[held_out:]

        # A single batch goes to `fit` as the arrays x and y, and several go as a list of batches.
        self.fit_data: tuple[Any, ...] = self.training[0] if len(self.training) == 1 else (self.training,)
        if not pretrained:
            self.net = base.fit(*self.fit_data, **fit_options).heads[0]
            self.options = options | {"num_classes": None}  # The trained network has its new last layer already.

    def nll_curve(self, cut: str, max_members: int) -> list[float]:
        """Return the calibrated validation NLL of this cut, for each M from 1 to `max_members`."""
        tried = min(max_members, TRIED_MEMBERS)
        ensemble = SubEnsemble(self.net, cut, tried, self.validation[0][0], **self.options)
        ensemble._network_info.may_guess = self.trained_base
        ensemble.fit(*self.fit_data, **self.fit_options)
        device = ensemble._example.device
        batches = (x[rows].to(device) for x, _ in self.validation for rows in chunks(len(x), 64))
        with torch.no_grad():
            outputs = torch.cat([ensemble(x) for x in batches], dim=1)
        targets = torch.cat([y for _, y in self.validation])

        # Member 1 is in every ensemble. Averaging over every choice of the other members lowers the variance.
        curve = []
        for m in range(1, tried + 1):
            choices = [[0, *others] for others in combinations(range(1, tried), m - 1)]
            curve.append(float(np.mean([self._nll(outputs[members], targets) for members in choices])))
        if max_members > tried:
            # The NLL approaches its limit as 1 / M. So extend the last two points as a straight line in 1 / M.
            last = curve[-1]
            slope = (curve[-2] - last) / (1 / (tried - 1) - 1 / tried)
            curve += [last + slope * (1 / m - 1 / tried) for m in range(tried + 1, max_members + 1)]
        return curve

    def _nll(self, outputs: Tensor, targets: Tensor) -> float:
        nll = _calibrated_nll(outputs.cpu().double(), targets.cpu(), self.regression)
        return nll + math.log(self.scale)  # This undoes the standardisation of a regression's targets.


def _calibrated_nll(outputs: Tensor, targets: Tensor, regression: bool) -> float:
    """Return the NLL of the members' `outputs` (M, N, C), with each half of the rows calibrated on the other half."""
    is_even = torch.arange(len(targets)) % 2 == 0
    if regression:
        pooled = mix(*mean_and_variance(outputs))
        variance = pooled.variance.clone()
        for half in (is_even, ~is_even):
            other_half = mix(*mean_and_variance(outputs[:, ~half]))
            variance[half] *= Calibration.fit_regression(other_half, targets[~half]).temperature
        return metrics.gaussian_nll(pooled.mean, variance, targets)
    log_probs = Calibration().log_probs(outputs)
    scaled = log_probs.clone()
    for half in (is_even, ~is_even):
        # A trial often has too few mistakes to fit a temperature, which would then go to zero. So it is fitted as if
        # there were one more row, whose label is random.
        scaled[half] /= best_temperature([(log_probs[~half], targets[~half])], 1 / (int((~half).sum()) + 1))
    return metrics.nll(scaled.softmax(-1), targets)
