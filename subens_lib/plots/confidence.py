"""Answering only when confident."""

import pandas as pd
from matplotlib.axes import Axes

from ..analysis.results import View
from . import style
from .scene import Scene, Slider, cut_and_members, cut_slider

_BASELINE = {"color": "0.5", "linestyle": ":"}


def threshold(view: View) -> Scene:
    table, sizes = view.table("confidence"), view.about["sizes"]
    scene = Scene(view.caption, 2, note="Every answer on an OOD example counts as wrong.")
    accuracy, kept = scene.axes
    _accuracy_axes(accuracy, view, table)
    kept.set(xlim=(0, 1), ylim=(0, 1.04 * max(sizes["test"], sizes["ood"])))
    kept.set(xlabel="confidence threshold", ylabel="examples that remain", title="solid: ID. Dotted: OOD")

    def draw(cut: str, m: int, tau: float) -> str:
        style.each_method(accuracy, table[table["members"] == m], "threshold", "accuracy", cut)
        both = table[table["method"].isin([cut, view.deepest]) & (table["members"] == m)]
        style.each_method(kept, both, "threshold", "kept_id", cut)
        style.each_method(kept, both, "threshold", "kept_ood", cut, linestyle=":")
        row = style.at(table, cut, m).set_index("threshold").loc[tau]
        for axes, value in ((accuracy, row.accuracy), (kept, row.kept_id), (kept, row.kept_ood)):
            style.dot(axes, tau, value, style.colour(cut))
        right = f", and {row.accuracy:.1%} of the answers are right" if pd.notna(row.accuracy) else ""
        return (
            f"{cut}, M = {m}, above {tau:g}: {row.kept_id:,.0f} ID and {row.kept_ood:,.0f} OOD examples remain{right}."
        )

    taus = Slider("threshold", {tau: f"confidence above {tau:g}" for tau in table["threshold"].unique().tolist()}, 0.8)
    legend = [*style.keys(table["method"]), style.key("baseline", **_BASELINE)]
    return scene.follow(draw, cut_and_members(view, table) | {"tau": taus}, legend)


def by_members(view: View) -> Scene:
    """The layout of the paper's Figure 13."""
    table, most = view.table("confidence").query("method in @view.cuts"), view.about["members"]
    sizes = [1, 5, 10, 15] if most >= 15 else sorted({1, min(2, most), (most + 1) // 2, most})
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
        style.each_method(axes, table[table["members"] == m], "coverage", "error_pct", cut)
        errors = style.at(table, cut, m).set_index("coverage")["error_pct"]
        return (
            f"{cut}, M = {m}: error {errors[1.0]:.2f}% on everything, and {errors[0.8]:.2f}% on the most confident 80%."
        )

    return scene.follow(draw, cut_and_members(view, table), style.keys(table["method"]))
