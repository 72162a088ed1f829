"""Telling OOD examples from ID ones."""

import numpy as np
import pandas as pd

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import cut_and_members


def detection(view: View, score: str = "entropy") -> Scene:
    curves, shares = view.table("roc").query("scaling == 'alike'"), view.table("histograms")
    found = _means(view, score).query("scaling == 'alike'")
    scene = Scene(view.caption, 2, height=3.6, note="OOD is the positive class.")
    roc, histogram = scene.axes
    roc.plot([0, 1], [0, 1], ":", color="0.6")
    roc.set(xlim=(-0.01, 1), ylim=(0, 1.01), xlabel="ID examples flagged (FPR)", ylabel="OOD examples flagged (TPR)")
    roc.set_title(f"flagging by {style.label(score)}")
    # The first release kept the histograms of the entropy alone.
    binned, suffix = (score, f"_{score}") if f"id_{score}" in shares else ("entropy", "")
    centres = shares["entropy"].unique()
    edges = np.linspace(0, 1 if binned == "max_probability" else centres[0] + centres[-1], len(centres) + 1)
    histogram.set(xlim=(0, edges[-1]), yscale="log", ylim=(5e-4, 3), xlabel=style.label(binned))
    histogram.set(ylabel="share of the examples", title="" if binned == score else "this run kept only the entropy's")

    def draw(cut: str, m: int) -> str:
        style.each_method(roc, style.each_up_to(curves, m), "fpr", score, cut)
        own, colour = style.at(shares, cut, m), style.colour(cut)
        histogram.stairs(own[f"id{suffix}"], edges, baseline=1e-4, fill=True, color="0.75")
        histogram.stairs(own[f"alike{suffix}"], edges, baseline=1e-4, color=colour, linewidth=2.5, zorder=3)
        histogram.text(0.97, 0.94, f"grey: ID. Line: OOD. Both for {cut}", transform=histogram.transAxes, ha="right")
        row = style.at(found, cut, m).iloc[0]
        return f"{cut}, M = {m}: AUROC {row.auroc:.3f}, AUPR {row.aupr:.3f}, FPR95 {row.fpr_at_95_tpr:.3f}."

    return scene.follow(draw, cut_and_members(view, found), style.keys(curves["method"]))


def scaling(view: View) -> Scene:
    found, curves = _means(view, "entropy"), view.table("roc").query("scaling == 'unscaled'")
    tables = [found[found["scaling"] == name] for name in ("alike", "unscaled")]
    few = view.about["sizes"]["ood_unscaled"]
    scene = Scene(view.caption, 3, note=f"Scored by entropy. The unscaled set is the first {few:,} OOD images.")
    *trends, roc = scene.axes
    for axes, table, title in zip(trends, tables, ("both sets scaled alike", "OOD left at 0..255"), strict=True):
        style.against_members(axes, table, "auroc")
        axes.set(title=title, ylabel="AUROC", ylim=(min(0.5, found["auroc"].min()) - 0.03, 1.01))
    roc.plot([0, 1], [0, 1], ":", color="0.6")
    roc.set(xlim=(-0.01, 1), ylim=(-0.01, 1.01), xlabel="FPR", ylabel="TPR", title="ROC, OOD left at 0..255")

    def draw(cut: str, m: int) -> str:
        for axes, table in zip(trends, tables, strict=True):
            style.highlight(axes, table, "members", "auroc", cut, m)
        style.each_method(roc, style.each_up_to(curves, m), "fpr", "entropy", cut)
        fair, unfair = (style.at(t, cut, m)["auroc"].iloc[0] - style.at(t, cut, 1)["auroc"].iloc[0] for t in tables)
        return f"{cut}, from M = 1 to {m}: AUROC moves by {fair:+.3f} when scaled alike, and by {unfair:+.3f} when not."

    return scene.follow(draw, cut_and_members(view, found), style.keys(found["method"]))


def _means(view: View, score: str) -> pd.DataFrame:
    rows = view.table("detection").query("score == @score")
    return rows.groupby(["method", "members", "scaling"], sort=False, as_index=False).mean(numeric_only=True)
