"""The outcome of `advise`."""

import pandas as pd
from matplotlib.ticker import EngFormatter

from . import style
from .scene import Scene
from .sliders import Slider, members_slider


def advice(table: pd.DataFrame, basis: str) -> Scene:
    cost = "ms" if "ms" in table else "flops"
    best, several = table[table["recommended"]].iloc[0], table[table["members"] > 1]
    alone = table[table["members"] == 1]
    methods = list(dict.fromkeys(several["method"])) or [best.method]
    # Every cut's line starts from the one network that they share.
    lines = pd.concat([*(alone.assign(method=method) for method in methods), several])
    scene = Scene(basis, 1, note="Hollow points are extrapolated.")
    (axes,) = scene.axes
    style.each_method(axes, lines, cost, "nll")
    style.each_method(axes, lines[~lines["extrapolated"]], cost, "nll", linestyle="none", marker="o")
    style.each_method(axes, lines[lines["extrapolated"]], cost, "nll", linestyle="none", marker="o", mfc="white")
    axes.plot(best[cost], best.nll, "*", markersize=24, color="#F0E442", markeredgecolor="0.3", zorder=1.9)
    axes.set(xlabel="ms per batch" if cost == "ms" else "FLOPs per example", ylabel="validation NLL")
    if cost == "flops":
        axes.xaxis.set_major_formatter(EngFormatter())

    def draw(cut: str, m: int) -> str:
        if (own := style.at(lines, cut, m)).empty:
            return f"{cut}, M = {m} is over the budget."
        style.highlight(axes, lines, cost, "nll", cut, m)
        return f"{cut}, M = {m}: NLL {own['nll'].iloc[0]:.3f} for {style.flops(own['flops'].iloc[0])}."

    starts = dict(table[["method", "cut"]].to_numpy())
    options = {
        method: f"{method}. Head: " + ("the whole network" if method == "DE" else f"from {starts[method]} on")
        for method in methods
    }
    sliders = {
        "cut": Slider("cut", options, best.method if best.method in methods else methods[0]),
        "m": members_slider(lines["members"], int(best.members)),
    }
    star = style.key("recommended", marker="*", markersize=13, color="#F0E442", markeredgecolor="0.3", ls="none")
    return scene.follow(draw, sliders, [*style.keys(methods), star])
