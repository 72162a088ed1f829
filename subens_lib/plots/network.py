"""The idea in one picture: a shared trunk, M heads, and what they cost."""

import numpy as np
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Rectangle

from ..analysis.results import View
from . import printing, style
from .scene import Scene
from .sliders import Slider, members_slider, start_cut

MOST = 15


def network(view: View) -> Scene:
    blocks = view.table("blocks").fillna({"layers": ""})
    starts = {cut: place for place, cut in enumerate(blocks["method"])}  # trained or not: the cost is known
    costs, count = blocks["flops"].to_numpy(), len(blocks)
    scene = Scene(
        view.caption,
        2,
        height=3.6,
        note="Each coloured row is one member's head. FLOPs are counted, per example.",
        width_ratios=[3, 1.1],
    )
    drawing, bars = scene.axes
    drawing.set(xlim=(-0.55, count + 0.5), ylim=(-MOST / 2 - 3.6, MOST / 2 + 0.3))
    drawing.axis("off")
    drawing.text(-0.3, 0, "input", ha="right", va="center")
    drawing.text(count + 0.25, 0, "mean", va="center")
    for i, block in enumerate(blocks.itertuples()):
        detail = f"\n{block.layers}\n{style.flops(costs[i])}"
        for words, gid in ((block.block, None), (detail, printing.SCREEN_ONLY)):
            drawing.text(i + 0.45, -MOST / 2 - 0.5, words, ha="center", va="top", size=7.5, gid=gid)
    bars.set(ylim=(0, 1.05 * MOST * costs.sum() / 1e6), xlim=(-0.6, 2.6), ylabel="MFLOPs")
    bars.set_xticks(range(3), ["one\nnetwork", "this\ncut", "DE"])
    bars.xaxis.grid(False)
    bars.bar([0], [costs.sum() / 1e6], color="0.7")

    def draw(cut: str, m: int) -> str:
        shared = starts[cut]
        rows, colour = np.arange(m) - (m - 1) / 2, style.colour(cut)
        start, fork = (-0.27, 0), (shared - 0.25, 0)
        wires = [[start, fork], *([fork, (shared + 0.1, y), (count - 0.2, y), (count + 0.2, 0)] for y in rows)]
        drawing.add_collection(LineCollection(wires, colors="0.6", linewidths=0.7))
        trunk = [Rectangle((i + 0.12, -1.2), 0.62, 2.4) for i in range(shared)]
        heads = [Rectangle((i + 0.12, y - 0.35), 0.62, 0.7) for i in range(shared, count) for y in rows]
        drawing.add_collection(PatchCollection(trunk, facecolor="0.7", zorder=3))
        drawing.add_collection(PatchCollection(heads, facecolor=colour, zorder=3))
        once, each = costs[:shared].sum(), m * costs[shared:].sum()
        heights = np.array([once, each, m * costs.sum()]) / 1e6
        bars.bar([1, 1, 2], heights, bottom=[0, heights[0], 0], color=["0.7", colour, style.colour("DE")])
        saving = m * costs.sum() / (once + each)
        return f"{cut}, M = {m}: {style.flops(once + each)}. A deep ensemble of {m} costs {saving:.2f} times as much."

    legend = [style.key("trunk: shared, and run once", color="0.7", lw=7)]
    options = {cut: f"{cut}. Head: from {blocks['block'].iloc[starts[cut]]} on" for cut in reversed(starts)}
    cuts = Slider("cut", options, start_cut(list(options)))
    return scene.follow(draw, {"cut": cuts, "m": members_slider(range(1, MOST + 1), 5)}, legend)
