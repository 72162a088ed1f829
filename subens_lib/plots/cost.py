"""Quality against cost: counted in FLOPs, and measured in time."""

import math

import pandas as pd

from ..analysis.results import View
from . import style
from .quality import paper_marks
from .scene import Scene
from .sliders import Slider, cut_and_members

_ROUND = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)


def pareto(table: pd.DataFrame, cost: str, score: str) -> pd.DataFrame:
    """The rows that nothing as cheap beats."""
    ordered = table.sort_values([cost, score], kind="stable")
    return ordered[ordered[score] < ordered[score].cummin().shift(fill_value=math.inf)]


def budget(view: View, choose_by: str = "nll") -> Scene:
    # A choice made on the test set would flatter itself. Only published scores can lack other rows to choose on.
    split = "validation" if "validation" in view.about["sizes"] else "test"
    table, judged = (view.scores(name).eval("mflops = flops / 1e6") for name in ("test", split))
    theirs, whole = paper_marks(view), table["mflops"].min()
    names = ("error_pct", "nll")
    scene = Scene(
        view.caption,
        2,
        height=3.8,
        note=f"Test scores. The star is chosen by {style.label(choose_by)} on the {split} set.",
    )
    for axes, name in zip(scene.axes, names, strict=True):
        front = pareto(table, "mflops", name)
        axes.step(front["mflops"], front[name], where="post", color="0.85", linewidth=7)
        style.each_method(axes, table, "mflops", name, marker=".")
        for method, rows in theirs.groupby("method") if name in theirs else []:
            axes.plot(whole * rows["members"] / rows["speedup"], rows[name], **style.paper_mark(str(method)))
        style.against_flops(axes, name)

    def draw(cut: str, m: int, most: float) -> str:
        best = pareto(judged[judged["mflops"] <= most], "mflops", choose_by).iloc[-1]
        row = style.at(table, best.method, best.members).iloc[0]
        for axes, name in zip(scene.axes, names, strict=True):
            style.highlight(axes, table, "mflops", name, cut, m)
            axes.axvspan(most, max(most, axes.get_xlim()[1]), color="0.4", alpha=0.13, linewidth=0)
            axes.plot(row.mflops, row[name], "*", markersize=17, color=style.colour(best.method), mec="white", zorder=6)
        choice = (
            "one network" if best.members == 1 and best.method in view.cuts else f"{best.method}, M = {best.members}"
        )
        dot = style.at(table, cut, m).iloc[0]
        return f"Star: {choice}, {_numbers(row)}. Dot: {cut}, M = {m}, {_numbers(dot)}."

    limits = _round_numbers(whole, max(15 * whole, table["mflops"].max()))
    budgets = Slider("budget", {most: style.flops(most * 1e6) for most in limits}, limits[3])
    legend = [
        *style.keys(table["method"], paper=len(theirs) > 0),
        style.key("Pareto front", color="0.85", lw=7),
        style.key("best within the budget", color="0.4", marker="*", markersize=12, linestyle="none"),
        style.key("your cut and M", color="0.4", marker="o", markersize=8, linestyle="none"),
    ]
    return scene.follow(draw, cut_and_members(view, table) | {"most": budgets}, legend)


def _numbers(row: pd.Series) -> str:
    return f"{style.flops(row['flops'])}, error {row.error_pct:.2f}%, NLL {row.nll:.3f}"


def _round_numbers(least: float, most: float) -> list[float]:
    """From the first that is `least` or more, to the first that is `most` or more."""
    numbers = [float(f"{digits}e{power}") for power in range(-8, 9) for digits in _ROUND]
    last = next(number for number in numbers if number >= most)
    return [number for number in numbers if least <= number <= last]


def latency(view: View) -> Scene:
    table = view.table("latency").query("method in @view.cuts")
    table["mflops"] = [view.flops(row.method, row.members) / 1e6 for row in table.itertuples()]
    tables = dict(list(table.groupby("batch")))
    note = f"Median time of predict, with untrained members, on {table['hardware'].iloc[0]}."
    scene = Scene(view.caption, len(tables), note=note)
    for axes, (batch, rows) in zip(scene.axes, tables.items(), strict=True):
        style.each_method(axes, rows, "mflops", "ms", marker=".")
        axes.set(xlim=(0, None), ylim=(0, None), xlabel="MFLOPs per example", ylabel="ms", title=f"a batch of {batch}")

    def draw(cut: str, m: int) -> str:
        ratios = []
        for axes, (batch, rows) in zip(scene.axes, tables.items(), strict=True):
            style.highlight(axes, rows, "mflops", "ms", cut, m)
            own, deepest = (style.at(rows, method, m).iloc[0] for method in (cut, view.deepest))
            ratios.append(f"{own.speedup:.2f} times as long at batch {batch}")
        counted = f"{deepest.mflops / own.mflops:.2f} times the FLOPs"
        return f"M = {m}: {view.deepest} takes {counted} of {cut}, and {' and '.join(ratios)}."

    return scene.follow(draw, cut_and_members(view, table), style.keys(view.cuts))
