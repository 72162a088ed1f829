"""What all plots share: one colour per method, and the lines that put a method beside the others."""

import colorsys
import math
import zlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from ..analysis.words import WORDS

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {
    "SE-1": "#0072B2",
    "SE-2": "#009E73",
    "SE-3": "#E69F00",
    "SE-4": "#CC79A7",
    "DE": "#222222",
    "MC-Dropout": "#56B4E9",
    "MC-DropConnect": "#D55E00",
}
_SPARE = ("#882255", "#999933", "#332288", "#AA4499", "#8C564B", "#00C2C7", "#EE3377", "#888888")
_given: dict[str, str] = {}
_THEME: Any = {
    **sns.axes_style("whitegrid"),
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.2,
}


def theme() -> AbstractContextManager[None]:
    return mpl.rc_context(_THEME)


def label(column: str) -> str:
    return WORDS.get(column, column)


def colour(method: str) -> str:
    """Any other method gets a spare colour by its name, or if that is taken the next. No two share one."""
    if method not in _COLOURS and method not in _given:
        number = zlib.crc32(method.encode())
        turn = number % len(_SPARE)
        free = [spare for spare in _SPARE[turn:] + _SPARE[:turn] if spare not in _given.values()]
        _given[method] = free[0] if free else to_hex(colorsys.hsv_to_rgb(number / 2**32, 0.8, 0.7))
    return _COLOURS.get(method) or _given[method]


def line(method: str) -> dict[str, Any]:
    is_a_researchers = " " in method
    dashes = "--" if method.startswith("MC-") else "-." if is_a_researchers else "-"
    return {"color": colour(method), "linestyle": dashes}


def paper_mark(method: str = "DE") -> dict[str, Any]:
    return {"color": colour(method), "marker": "D", "markerfacecolor": "none", "markersize": 5, "linestyle": "none"}


def key(label: str, **look: Any) -> Line2D:
    return Line2D([], [], label=label, **look)


def keys(methods: Iterable[str], paper: bool = False) -> list[Line2D]:
    own = [key(method, **line(method)) for method in dict.fromkeys(methods)]
    return [*own, key("the paper's", **paper_mark())] if paper else own


def legend_columns(handles: Sequence[Artist], inches: float) -> int:
    """As few rows as fit that width, evenly filled."""
    widths = sorted((0.5 + 0.068 * len(str(handle.get_label())) for handle in handles), reverse=True)
    across = max(1, sum(total <= inches for total in accumulate(widths)))
    return math.ceil(len(handles) / math.ceil(len(handles) / across))


def each_method(axes: Axes, table: pd.DataFrame, x: str, y: str, chosen: str | None = None, **look: Any) -> None:
    """A thin line per method, and a thick one for `chosen`."""
    for method, rows in table.groupby("method", sort=False):
        weight = {"linewidth": 3, "zorder": 3} if method == chosen else {"linewidth": 1.1, "alpha": 0.8}
        axes.plot(rows[x].to_numpy(), rows[y].to_numpy(), **line(str(method)) | weight | look)


def against_members(axes: Axes, table: pd.DataFrame, y: str, paper: pd.DataFrame | None = None) -> None:
    """The background of a score against M, with the paper's values where it has them."""
    each_method(axes, table, "members", y, marker=".", markersize=4)
    sizes = set(table["members"])
    if paper is not None and y in paper:
        sizes |= set(paper["members"])
        for method, rows in paper.groupby("method"):
            axes.plot(rows["members"], rows[y], **paper_mark(str(method)))
    ticks = [m for m in (1, 2, 3, 4, 5, 10, 15, 50, 100, 1000) if min(sizes) <= m <= max(sizes)]
    axes.set(xscale="log", xlabel="M", ylabel=label(y))
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()


def against_flops(axes: Axes, y: str) -> None:
    axes.set(xscale="log", xlabel="MFLOPs per example", ylabel=label(y))
    least, most = axes.get_xlim()
    ticks = (1, 2, 3, 5) if most > 3 * least else (1, 1.2, 1.5, 2, 3, 4, 6, 8)
    axes.xaxis.set(major_locator=LogLocator(subs=ticks), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")


def highlight(axes: Axes, table: pd.DataFrame, x: str, y: str, cut: str, m: int) -> None:
    """Thicken the line of `cut` up to `m`, and mark that point."""
    rows = table[(table["method"] == cut) & (table["members"] <= m)]
    each_method(axes, rows, x, y, cut)
    dot(axes, rows[x].iloc[-1], rows[y].iloc[-1], colour(cut))


def dot(axes: Axes, x: float, y: float, color: Any) -> None:
    axes.plot([x], [y], "o", color=color, markersize=9, markeredgecolor="white", zorder=5)


def at(table: pd.DataFrame, method: str, m: int) -> pd.DataFrame:
    return table[(table["method"] == method) & (table["members"] == m)]


def up_to(table: pd.DataFrame, method: str, m: int) -> pd.DataFrame:
    return each_up_to(table[table["method"] == method], m)


def each_up_to(table: pd.DataFrame, m: int) -> pd.DataFrame:
    """Each method's rows at `m`, or if it stops sooner, its last."""
    rows = table[table["members"] <= m]
    return rows[rows["members"] == rows.groupby("method")["members"].transform("max")]


def interval(row: Any, digits: str) -> str:
    return "no interval" if pd.isna(row.low) else f"{row.low:{digits}} to {row.high:{digits}}"


def beside(paper: float, digits: str, unit: str = "") -> str:
    """For a headline: the paper's figure, where it has one."""
    return "" if math.isnan(paper) else f" (paper: {paper:{digits}}{unit})"


def flops(count: float) -> str:
    unit, size = next(
        (unit, size) for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1)) if count >= size or size == 1
    )
    return f"{count / size:.3g} {unit}FLOPs"
