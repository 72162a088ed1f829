"""The toy regression: what an ensemble believes, and how that scores."""

import pandas as pd
from matplotlib.axes import Axes

from ..analysis import paper
from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import cut_and_members

_BANDS = {"deviation": "#C6E2F5", "aleatoric": "#F5C87A"}


def bands(view: View) -> Scene:
    table, samples = view.table("bands"), view.table("samples")
    panels = min(2, len(view.cuts))
    note = "The first seed. Right: the deepest cut, or else the shallowest." if panels == 2 else "The first seed."
    scene = Scene(view.caption, panels, note=note, sharey=True)
    for axes in scene.axes:
        for split, shade in (("train", "0.35"), ("test", "0.6")):
            axes.plot("x", "y", ".", data=samples[samples["split"] == split], color=shade, markersize=1.5)
        axes.set(xlim=(-7, 7), ylim=(-4, 4), xlabel="x")
    scene.axes[0].set_ylabel("y")

    def draw(cut: str, m: int) -> str:
        widths = []
        for axes, method in zip(scene.axes, view.with_rival(cut), strict=True):
            band = style.up_to(table, method, m)
            _band(axes, band, table[(table["method"] == method) & (table["members"] <= m)], method)
            widths.append(f"{band.loc[band['x'].abs() > 4, 'deviation'].mean():.2f} for {method}")
        return f"M = {m}. Beyond the training data, the mean predicted deviation is {' and '.join(widths)}."

    legend = [
        style.key("training samples", color="0.35", marker=".", ls="none"),
        style.key("test samples", color="0.6", marker=".", ls="none"),
        style.key("each member", color="0.3", lw=0.5),
        style.key("their mean", color="0.3", lw=2),
        style.key("2 deviations: noise alone", color=_BANDS["aleatoric"], lw=7),
        style.key("with disagreement", color=_BANDS["deviation"], lw=7),
    ]
    return scene.follow(draw, cut_and_members(view, table), legend)


def _band(axes: Axes, band: pd.DataFrame, members: pd.DataFrame, method: str) -> None:
    x, mean, colour = band["x"].to_numpy(), band["mean"].to_numpy(), style.colour(method)
    for column, shade in _BANDS.items():
        half = 2 * band[column].to_numpy()
        axes.fill_between(x, mean - half, mean + half, color=shade, linewidth=0)
    axes.plot(x, members["newest"].to_numpy().reshape(-1, len(x)).T, color=colour, linewidth=0.5, alpha=0.7)
    axes.plot(x, mean, color=colour, linewidth=2)
    axes.text(0.5, 0.93, method, transform=axes.transAxes, ha="center", color=colour, weight="bold")


def toy_nll(view: View) -> Scene:
    tables = {split: view.scores(split) for split in ("train", "test")}
    scene = Scene(view.caption, 2, note="Means over the seeds. The paper's test range and network are not known.")
    for axes, (split, table) in zip(scene.axes, tables.items(), strict=True):
        if split == "test":
            axes.set_yscale("symlog", linthresh=1)
        theirs = paper.regression().rename(columns={split: "nll_no_constant"})
        style.against_members(axes, table, "nll_no_constant", theirs)
        axes.set(ylabel="NLL without its constant", title=f"{split} points")

    def draw(cut: str, m: int) -> str:
        for axes, table in zip(scene.axes, tables.values(), strict=True):
            style.highlight(axes, table, "members", "nll_no_constant", cut, m)
        train, test = (style.at(table, cut, m).iloc[0] for table in tables.values())
        theirs = style.at(paper.regression(), cut, m)[["train", "test"]].mean()
        return (
            f"{cut}, M = {m}: NLL {train.nll_no_constant:.2f}{style.beside(theirs.train, '.2f')} in training, and "
            f"{test.nll_no_constant:,.1f}{style.beside(theirs.test, 'g')} beyond, "
            f"where the 95% band holds {test.coverage_95:.0%}."
        )

    return scene.follow(draw, cut_and_members(view, tables["test"]), style.keys(view.cuts, paper=True))
