"""Answering only when confident."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import Slider, cut_and_members, cut_slider

_BASELINE = {"color": "0.5", "linestyle": ":"}


def threshold(view: View) -> Scene:
    table, sizes = view.table("confidence"), view.about["sizes"]
    table = table.assign(id_share=table["kept_id"] / sizes["test"], ood_share=table["kept_ood"] / sizes["ood"])
    reached = table.loc[table["id_share"] >= 0.01, "threshold"].max()
    table = table[table["threshold"] <= max(reached, 0.99)]
    note = "Every answer on an OOD example counts as wrong. The axis of thresholds is stretched towards 1."
    scene = Scene(view.caption, 2, note=note)
    accuracy, kept = scene.axes
    _accuracy_axes(accuracy, view, table)
    kept.set(ylim=(0, 1.04), xlabel="confidence threshold", ylabel="share of the set that remains")
    kept.set_title("the chosen cut. Solid: ID. Dashed: OOD")
    for axes in scene.axes:
        _stretch(axes, table["threshold"].max())

    def draw(cut: str, m: int, tau: float) -> str:
        style.each_method(accuracy, style.each_up_to(table, m), "threshold", "accuracy", cut)
        own, colour = style.at(table, cut, m), style.colour(cut)
        row = own.set_index("threshold").loc[tau]
        style.dot(accuracy, tau, row.accuracy, colour)
        for share, dashes in (("id_share", "-"), ("ood_share", "--")):
            kept.plot(own["threshold"], own[share], dashes, color=colour, linewidth=2)
            style.dot(kept, tau, row[share], colour)
        right = f", and {row.accuracy:.1%} of the answers are right" if pd.notna(row.accuracy) else ""
        return f"{cut}, M = {m}, above {tau:g}: {row.id_share:.1%} of ID and {row.ood_share:.1%} of OOD remain{right}."

    taus = Slider("threshold", {tau: f"confidence above {tau:g}" for tau in table["threshold"].unique().tolist()}, 0.8)
    legend = [*style.keys(table["method"]), style.key("baseline", **_BASELINE)]
    return scene.follow(draw, cut_and_members(view, table) | {"tau": taus}, legend)


def _stretch(axes: Axes, highest: float) -> None:
    """Each further 9 gets as much room as the one before."""
    axes.set_xlim(0, highest)
    axes.set_xscale("function", functions=(_nines, _from_nines))
    ticks = [tick for tick in (0, 0.5, 0.9, 0.99, 0.999, 0.9999, 0.999999) if tick <= highest]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])


def _nines(threshold: Any) -> Any:
    return -np.log10(np.maximum(1 - threshold, 1e-12))


def _from_nines(nines: Any) -> Any:
    return 1 - 10.0**-nines


def by_members(view: View) -> Scene:
    """The layout of the paper's Figure 13."""
    table = view.table("confidence").query("method in @view.cuts")
    shared, most = min(map(view.largest, view.cuts)), max(map(view.largest, view.cuts))
    sizes = [1, 5, 10, 15] if shared >= 15 else sorted({1, min(2, most), shared, min(5, most), most})
    scene = Scene(view.caption, len(sizes), height=3, sharey=True)
    for axes, m in zip(scene.axes, sizes, strict=True):
        _accuracy_axes(axes, view, table)
        style.each_method(axes, table[table["members"] == m], "threshold", "accuracy")
        axes.set_title(f"M = {m}")
        axes.label_outer()

    def draw(cut: str) -> str:
        for axes, m in zip(scene.axes, sizes, strict=True):
            style.each_method(axes, style.at(table, cut, m), "threshold", "accuracy", cut)
        return f"{cut} beside the other cuts. At M = 1 they are all the same network."

    return scene.follow(draw, {"cut": cut_slider(view)}, [*style.keys(view.cuts), style.key("baseline", **_BASELINE)])


def _accuracy_axes(axes: Axes, view: View, table: pd.DataFrame) -> None:
    sizes = view.about["sizes"]
    baseline = sizes["test"] / (sizes["test"] + sizes["ood"])
    axes.axhline(baseline, **_BASELINE)  # type: ignore[arg-type]
    axes.set(xlim=(0, 1), ylim=(min(baseline, table["accuracy"].min()) - 0.03, 1.01))
    axes.set(xlabel="confidence threshold", ylabel="accuracy on what remains")


def risk(view: View) -> Scene:
    table = view.table("risk")
    scene = Scene(view.caption, 1, height=3.2, note="ID examples only.")
    (axes,) = scene.axes
    top = max(table["error_pct"].max(), 0.1)
    axes.set(xlim=(0, 1), ylim=(-0.02 * top, 1.05 * top))
    axes.set(xlabel="coverage: the share answered, most confident first", ylabel="risk: their error (%)")

    def draw(cut: str, m: int) -> str:
        style.each_method(axes, style.each_up_to(table, m), "coverage", "error_pct", cut)
        errors = style.at(table, cut, m).set_index("coverage")["error_pct"]
        return (
            f"{cut}, M = {m}: error {errors[1.0]:.2f}% on everything, and {errors[0.8]:.2f}% on the most confident 80%."
        )

    return scene.follow(draw, cut_and_members(view, table), style.keys(table["method"]))
