"""The look of every figure: its fonts, its logarithmic axes, and one colour for each method."""

import colorsys
import zlib
from collections.abc import Sequence
from typing import Any, Literal

from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

ONE_NETWORK = "One network"
# These come from the palettes of Okabe and Ito and of Paul Tol, which colour-blind readers can tell apart.
_COLOURS = {
    ONE_NETWORK: "#999999",
    "SE-1": "#0072B2",
    "SE-2": "#009E73",
    "SE-3": "#E69F00",
    "SE-4": "#CC79A7",
    "DE": "#222222",
    "MC-Dropout": "#56B4E9",
    "MC-DropConnect": "#882255",
}
_SPARE_COLOURS = ("#D55E00", "#999933", "#332288", "#AA4499", "#8C564B", "#00C2C7", "#EE3377")

THEME: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "0.6",
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=["#4477AA", "#D55E00", "#228833", "#AA3377", "#CCBB44", "#66CCEE"]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,  # a fixed position saves matplotlib a search at every step of a slider
    "font.size": 10.5,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.linewidth": 2,
    "pdf.fonttype": 42,  # TrueType, which publishers ask for
    "ps.fonttype": 42,
    "xtick.bottom": False,
    "ytick.left": False,
}


def colour(method: str) -> str:
    """The colour of a method in every figure. "One network" is grey.

    Any other name gets a spare colour the first time that it is asked for. No two methods share a colour.
    """
    if method not in _COLOURS:
        number = zlib.crc32(method.encode())
        first = number % len(_SPARE_COLOURS)
        free = [spare for spare in _SPARE_COLOURS[first:] + _SPARE_COLOURS[:first] if spare not in _COLOURS.values()]
        _COLOURS[method] = free[0] if free else to_hex(colorsys.hsv_to_rgb(number / 2**32, 0.8, 0.7))
    return _COLOURS[method]


def log_axis(ax: Axes, which: Literal["x", "y"], ticks: Sequence[float]) -> None:
    """Make an axis logarithmic, and label it with `ticks` as plain numbers. They draw faster than powers of ten."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_ticks(ticks, [f"{tick:,.10g}" for tick in ticks])
    axis.minorticks_off()


def legend_beside(ax: Axes, **options: Any) -> None:
    """Put the legend to the right of the axes, where it hides nothing. The options are those of `ax.legend`."""
    ax.legend(loc="center left", bbox_to_anchor=(1.01, 0.5), **options)


def lines_for_papers_sizes(cut: str, largest: int) -> dict[int, dict[str, Any]]:
    """The paper's values of M, which are 1, 5, 10 and 15, each with the colour and the dashes of its line.

    A cut whose `largest` M is smaller ends with that M. M = 1 is grey, since it is the same network for every cut.
    """
    sizes = sorted({min(m, largest) for m in (5, 10, 15)} - {1})
    dashes = [":", "--", "-"][3 - len(sizes) :]
    lines: dict[int, dict[str, Any]] = {1: {"color": colour(ONE_NETWORK)}}
    return lines | {m: {"color": colour(cut), "linestyle": own} for m, own in zip(sizes, dashes, strict=True)}
