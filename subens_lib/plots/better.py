"""Early exit and the ways of training, on the front of quality against mean FLOPs."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import Slider, cut_and_members, cut_slider, with_members

_MARKS: dict[str, dict[str, Any]] = {
    "joint": {"marker": "s", "markersize": 6},
    "repel": {"marker": "^", "markersize": 7},
}
_WIDER: dict[str, Any] = {"marker": "P", "markersize": 9, "color": "0.5", "linestyle": "none"}
_EXIT: dict[str, Any] = {"linestyle": ":", "marker": "."}


def front(view: View, training: str = "plain") -> Scene:
    table, names = _calibrated(view), ("error_pct", "nll", "auroc")
    whole, own = table[table["onward"] == 1], table[table["training"] == training]
    largest = whole[whole["members"] == whole["method"].map(view.largest)]
    scene = Scene(view.caption, 3, height=3.7, note="All are calibrated. AUROC is by entropy, and higher is better.")
    for axes, name in zip(scene.axes, names, strict=True):
        axes.plot(table["mflops"], table[name], linestyle="none")
        style.each_method(axes, whole[~whole["training"].isin(_MARKS)].query("method != 'Wider'"), "mflops", name)
        deep = style.at(table[table["training"] == "plain"], view.deepest, view.largest(view.deepest))
        style.each_method(axes, deep, "mflops", name, **_EXIT)
        for kind, mark in _MARKS.items():
            style.each_method(axes, largest[largest["training"] == kind], "mflops", name, **mark)
        axes.plot(*whole.query("method == 'Wider'")[["mflops", name]].to_numpy().T, **_WIDER)
        style.against_flops(axes, name)

    def draw(cut: str, m: int, onward: float) -> str:
        curve = style.at(own, cut, m)
        row = curve.set_index("onward").loc[onward]
        for axes, name in zip(scene.axes, names, strict=True):
            style.each_method(axes, curve, "mflops", name, cut, **_EXIT)
            style.dot(axes, row.mflops, row[name], style.colour(cut))
        scores = f"error {row.error_pct:.2f}%, NLL {row.nll:.3f}, AUROC {row.auroc:.3f}"
        return f"{cut}, M = {m}, {row.variant}: {scores}, for {style.flops(row.flops)}."

    sliders = cut_and_members(view, own[own["onward"] < 1]) | {"onward": _onward_slider(table)}
    deepest_with_a_trunk = [cut for cut in sliders["cut"].options if not cut.startswith("DE")] or [view.deepest]
    sliders |= with_members(replace(sliders["cut"], start=deepest_with_a_trunk[-1]), sliders["m"].only)
    marks = [
        style.key(kind, color="0.5", linestyle="none", **_MARKS[kind])
        for kind in _MARKS
        if kind in set(table["training"])
    ]
    wider = [style.key("wider", **_WIDER)] if "Wider" in set(table["method"]) else []
    exit_key = style.key("early exit", color="0.5", **_EXIT)
    return scene.follow(draw, sliders, [*style.keys(view.about["cuts"]), exit_key, *marks, *wider])


def exit_cost(view: View) -> Scene:
    times = view.table("exit_latency")
    table = _calibrated(view).query("training == 'plain'").merge(times, on=["method", "members", "onward"])
    table = table.eval("ood = ood_flops / 1e6")
    note = f"Time: the median of predict at batch {times['batch'].iloc[0]}"
    scene = Scene(view.caption, 3, note=f"{note}, on {times['hardware'].iloc[0]}.")
    titles = {
        "mflops": "mean MFLOPs on ID inputs",
        "ood": "mean MFLOPs on OOD inputs",
        "ms": "measured ms, with untrained members",
    }
    for axes, (name, title) in zip(scene.axes, titles.items(), strict=True):
        style.each_method(axes, table, "onward", name, marker=".")
        top = 1.05 * table["ms" if name == "ms" else "mflops"].max()
        axes.set(xlim=(0, 1.03), ylim=(0, top), xlabel="share that goes on", title=title)

    def draw(cut: str, onward: float) -> str:
        curve = table[table["method"] == cut].set_index("onward", drop=False)
        row = curve.loc[onward]
        for axes, name in zip(scene.axes, titles, strict=True):
            style.each_method(axes, curve, "onward", name, cut)
            style.dot(axes, onward, row[name], style.colour(cut))
        costs = f"{style.flops(row.flops)} on ID, {style.flops(row.ood_flops)} on OOD"
        worst = f"{style.flops(row.worst_flops)} at worst; {row.ms:.3g} ms against {curve['ms'][1.0]:.3g}"
        return f"{cut}, M = {row.members}, {onward:.0%} go on: {costs}, {worst}."

    return scene.follow(
        draw, {"cut": cut_slider(view, table), "onward": _onward_slider(table)}, style.keys(table["method"])
    )


def _calibrated(view: View) -> pd.DataFrame:
    rows = view.table("metrics").query("split == 'test' and calibrated")
    keys = ["method", "training", "variant", "members", "onward"]
    return rows.groupby(keys, sort=False, as_index=False).mean(numeric_only=True).eval("mflops = flops / 1e6")


def _onward_slider(table: pd.DataFrame) -> Slider:
    shares = sorted(table["onward"].unique().tolist())
    words = {share: f"{share:.0%} of the validation inputs run all the heads" for share in shares}
    return Slider("exit", words | {1.0: "no early exit"}, 0.2)
