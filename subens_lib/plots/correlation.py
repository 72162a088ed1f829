"""How alike the members are."""

import seaborn as sns
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import cut_and_members

_TITLES = {
    "newcomer": "member M against those before",
    "pairwise": "mean over pairs of members",
    "disagreement_pct": "pairs that name different classes",
}


def similarity(view: View) -> Scene:
    table = view.table("correlation").groupby(["method", "members"], sort=False, as_index=False).mean(numeric_only=True)
    scene = Scene(
        view.caption, 3, note="Pearson's correlation of the test probabilities. The left panel is the paper's measure."
    )
    for axes, (name, title) in zip(scene.axes, _TITLES.items(), strict=True):
        style.against_members(axes, table, name)
        axes.set(title=title, ylabel=style.label(name) if name.endswith("_pct") else "correlation")

    def draw(cut: str, m: int) -> str:
        for axes, name in zip(scene.axes, _TITLES, strict=True):
            style.highlight(axes, table, "members", name, cut, m)
        row = style.at(table, cut, m).iloc[0]
        return f"{cut}, M = {m}: pairs correlate by {row.pairwise:.3f} and disagree on {row.disagreement_pct:.1f}%."

    return scene.follow(draw, cut_and_members(view, table), style.keys(view.cuts))


def pairs(view: View) -> Scene:
    table = view.table("pairs").query("first != second")
    most = int(table["first"].max())
    panels = min(2, len(view.cuts))
    note = "Left: the chosen cut. Right: the deepest, or else the shallowest." if panels == 2 else ""
    scene = Scene(view.caption, panels, height=3.6, note=note)
    shades, span = sns.color_palette("mako", as_cmap=True), Normalize(*table["correlation"].agg(["min", "max"]))
    for axes in scene.axes:
        axes.set(xlim=(0.5, most + 0.5), ylim=(most + 0.5, 0.5), xlabel="member", ylabel="member", aspect="equal")
        axes.set_title(" ")  # leaves room for the method's name
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    with style.theme():
        scene.figure.colorbar(ScalarMappable(span, shades), ax=scene.axes, label="correlation")

    def draw(cut: str, m: int) -> str:
        means = []
        for axes, method in zip(scene.axes, view.with_rival(cut), strict=True):
            rows = table[(table["method"] == method) & (table["first"] <= m) & (table["second"] <= m)]
            grid = rows.pivot(index="first", columns="second", values="correlation")
            axes.pcolormesh(grid.columns, grid.index, grid, cmap=shades, norm=span, shading="nearest")
            axes.text(0.5, 1.02, method, transform=axes.transAxes, ha="center")
            means.append(f"{method} of {len(grid)}, mean {rows['correlation'].mean():.3f}")
        return f"{'. '.join(means)}. Darker pairs are less alike."

    return scene.follow(draw, cut_and_members(view, table.query("first > 1").rename(columns={"first": "members"})))
