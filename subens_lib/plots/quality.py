"""Error, likelihood and calibration against M."""

from typing import Any

import pandas as pd

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import cut_and_members


def paper_marks(view: View) -> pd.DataFrame:
    """The paper's results for DE and the cuts that were run: the legend names no other colour."""
    theirs = view.papers_scores
    return theirs[theirs["method"].isin([*view.cuts, "DE"])]


def quality(view: View) -> Scene:
    table, theirs = view.scores(), paper_marks(view)
    names = ("error_pct", "nll_one_vs_rest", "nll", "ece")
    note = (
        "Lower is better. For the Monte Carlo methods, M counts samples."
        if set(table["method"]) - set(view.cuts)
        else "Lower is better."
    )
    scene = Scene(view.caption, 2, 2, height=5.2, note=note)
    for axes, name in zip(scene.axes, names, strict=True):
        style.against_members(axes, table, name, theirs)

    def draw(cut: str, m: int) -> str:
        for axes, name in zip(scene.axes, names, strict=True):
            style.highlight(axes, table, "members", name, cut, m)
        row = style.at(table, cut, m).iloc[0]
        error = f"error {row.error_pct:.2f}%{style.beside(view.papers_error(cut, m), '.2f', '%')}"
        scores = f"{error}, NLL {row.nll:.3f}, ECE {row.ece:.3f}"
        return f"{cut}, M = {m}: {scores}, for {style.flops(row.flops)}."

    return scene.follow(draw, cut_and_members(view, table), style.keys(table["method"], paper=len(theirs) > 0))


def gains(view: View, against: str = "M = 1") -> Scene:
    table = view.with_intervals("differences").query("against == @against")
    methods, names = list(dict.fromkeys([*view.cuts, *table["method"]])), ("error_pct", "nll")
    reference = "one network" if against == "M = 1" else "DE of the same M"
    kind = f"Bars: {table['interval'].iloc[0]}. " if len(table) else ""
    scene = Scene(view.caption, 2, height=2.8, note=f"{kind}Left of the line is better.", sharey=True)
    for axes, name in zip(scene.axes, names, strict=True):
        rows = table[table["score"] == name]
        # Two members give so wide an interval that it would squeeze all the others. It may run off the axis.
        framed = rows[rows["members"] >= min(3, rows["members"].max())]
        span = [0, *rows["difference"], *framed["low"], *framed["high"]]
        axes.plot(span, [0] * len(span), linestyle="none")
        axes.axvline(0, color="0.3", linewidth=1)
        axes.set(xlabel=f"{style.label(name)}, minus that of {reference}", ylim=(len(methods) - 0.4, -0.6))
        axes.locator_params("x", nbins=6)
        axes.set_yticks(range(len(methods)), methods)

    def draw(cut: str, m: int) -> str:
        for row in style.each_up_to(table, m).itertuples():
            axes, y = scene.axes[names.index(row.score)], methods.index(row.method)
            width = 4 if row.method == cut else 1.2
            look: dict[str, Any] = {"color": style.colour(row.method), "lw": width, "markersize": 4 + 1.5 * width}
            axes.plot([row.low, row.difference, row.high], [y] * 3, marker="o", markevery=[1], **look)
            if row.members < m:
                axes.text(row.difference, y - 0.12, f"M = {row.members}", ha="center", size=8)
        own = style.up_to(table, cut, m).query("score == 'error_pct'")
        if own.empty:
            return f"{cut}, M = {m} has nothing to be compared with here: move a slider."
        row = own.iloc[0]
        change = f"{row.difference:+.2f} points of error [{style.interval(row, '+.2f')}]"
        theirs = style.beside(view.papers_gain(cut, row.members, against), "+.2f")
        return f"{cut}, M = {row.members} against {reference}: {change}{theirs}."

    scores = view.scores()
    return scene.follow(draw, cut_and_members(view, scores[scores["members"] <= max(table["members"], default=1)]))


def reliability(view: View) -> Scene:
    table, scores = view.table("reliability").query("method in @view.cuts"), view.scores()
    scene = Scene(view.caption, 2, note="15 equal bins. A bin with few examples is mostly noise.")
    curve, counts = scene.axes
    curve.plot([0, 1], [0, 1], ":", color="0.5")
    curve.set(xlim=(0, 1.02), ylim=(-0.03, 1.03), xlabel="confidence", ylabel="accuracy")
    counts.set(xlim=(0, 1.02), yscale="log", ylim=(0.7, 1.5 * table["count"].max()))
    counts.set(xlabel="confidence", ylabel="test examples in the bin")

    def draw(cut: str, m: int) -> str:
        rows = style.each_up_to(table, m)
        style.each_method(curve, rows, "confidence", "accuracy", cut, marker="o", markersize=4)
        style.each_method(counts, rows, "confidence", "count", cut, marker="o", markersize=4)
        own, *others = (style.up_to(scores, method, m).iloc[0] for method in view.with_rival(cut))
        beside = "".join(f" ({other.method}, M = {other.members}: {other.ece:.3f})" for other in others)
        return f"{cut}, M = {m}: ECE {own.ece:.3f}{beside}. Below the diagonal is overconfident."

    legend = [*style.keys(view.cuts), style.key("calibrated", color="0.5", linestyle=":")]
    return scene.follow(draw, cut_and_members(view, scores), legend)
