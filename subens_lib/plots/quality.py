"""Two figures that every classification experiment has: a score against M, and the gains with their intervals."""

from functools import lru_cache
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ..analysis import comparison, paper
from ..analysis.results import View
from ..analysis.words import WORDS
from .plot import Plot
from .style import colour, legend_beside, log_axis

differences = lru_cache(maxsize=8)(comparison.compare)
"""`compare`, with its result kept, so that a notebook's table and its figure of the gains are the same numbers."""


def quality(view: View, **controls: Any) -> Plot:
    """A test score against M, with a line for each cut, and with the paper's results for the chosen cut.

    Args:
        view: The experiment, such as `study.views[0]`.
        controls: Options or starting values for `cut`, `m` and `score`, as in `Study.explore`.
    """
    ours = view.scores().query("method in @view.cuts")
    theirs = paper.classification(view.about)

    def draw(ax: Axes, cut: str, m: int, score: str) -> str:
        for method, rows in ours.groupby("method", sort=False):
            width = 3 if method == cut else 1.2
            ax.plot(rows["members"], rows[score], color=colour(str(method)), linewidth=width, label=method)
        value = ours.set_index(["method", "members"]).loc[(cut, m), score]
        ax.plot(m, value, "o", color=colour(cut), markersize=10, markeredgecolor="white")
        words, unit = ("error", "%") if score == "error_pct" else (WORDS[score], "")
        headline = f"The {words} of {cut} with M = {m} is {value:.{2 if unit else 3}f}{unit}."
        largest = ours["members"].max()
        if score in theirs and len(theirs):
            largest = max(largest, theirs["members"].max())
            ax.update_datalim(theirs[["members", score]].to_numpy())  # so that the axis is the same for every cut
            marks = theirs[theirs["method"] == cut].set_index("members")[score]
            ax.plot(marks, "D", color=colour(cut), markerfacecolor="none", label="the paper")
            if m in marks:
                headline += f" The paper has {marks[m]:.2f}{unit}."
        log_axis(ax, "x", [size for size in (1, 2, 3, 4, 5, 10, 15, 50, 100, 1000) if size <= largest])
        ax.set(xlabel="Number of members, M", ylabel=f"Test {WORDS[score]}")
        legend_beside(ax)
        return headline

    scores = ["error_pct", "nll", "nll_one_vs_rest", "ece", "brier"]
    defaults: dict[str, Any] = {"score": scores, "caption": "Lower is better. The thick line is the chosen cut."}
    return Plot(draw, view, **defaults | controls)


def gains(view: View, **controls: Any) -> Plot:
    """Each method's score minus that of a reference, with its 95% interval, at one value of M.

    Args:
        view: The experiment, such as `study.views[0]`. It must have its members.
        controls: Options or starting values for `cut`, `m`, `score` and `against`, as in `Study.explore`. The reference
            `against` is a cut with as many members, or "M = 1" for one network.
    """
    outputs = view.outputs
    table = differences(outputs)

    def draw(ax: Axes, cut: str, m: int, score: str, against: str) -> str:
        rows = table[(table["score"] == score) & (table["against"] == against)]
        reference = "one network" if against == "M = 1" else f"{against} with as many members"
        headline = f"{cut} with M = {m} cannot be compared with {reference}."
        at_this_size = rows[rows["members"] == m].set_index("method")
        for y, method in enumerate(outputs.methods):
            if method not in at_this_size.index:
                if m > outputs.members(method):
                    ax.text(0, y, f"only {outputs.members(method)} members ", color="0.4", ha="right", va="center")
                elif method == against:
                    ax.text(0, y, "the reference ", color="0.4", ha="right", va="center")
                continue
            low, value, high = at_this_size.loc[method, ["low", "difference", "high"]]
            width = 4 if method == cut else 1.5
            look: dict[str, Any] = {"color": colour(method), "linewidth": width, "markersize": 5 + 1.5 * width}
            ax.plot([low, value, high], [y] * 3, marker="o", markevery=[1], **look)
            if method == cut:
                words, digits, unit = ("error", "+.2f", " points") if score == "error_pct" else ("NLL", "+.3f", "")
                interval = f"{value:{digits}}{unit} ({low:{digits}} to {high:{digits}})"
                headline = f"The {words} of {cut} with M = {m}, minus that of {reference}, is {interval}."
        ax.axvline(0, color="0.3", linewidth=1)
        ax.set_yticks(range(len(outputs.methods)), outputs.methods)
        ax.set(xlabel=f"Test {WORDS[score]}, minus that of {reference}")
        ax.set(xlim=_limits(rows), ylim=(len(outputs.methods) - 0.4, -0.6))
        return headline

    defaults: dict[str, Any] = {
        "m": sorted({1, *table["members"]}) if table["members"].max() > 15 else None,
        "score": ["error_pct", "nll"],
        "against": ["M = 1", *outputs.cuts[::-1]],
        "caption": "Each bar is a 95% interval. A bar that lies to the left of the line beats the reference.",
        "height": 1.2 + 0.33 * len(outputs.methods),
    }
    return Plot(draw, view, **defaults | controls)


def _limits(rows: pd.DataFrame) -> tuple[float, float]:
    """Limits that hold at every M. The interval of two members would squeeze all the others, so it may run off."""
    framed = rows[rows["members"] >= min(3, rows["members"].max())]
    values = pd.Series([0, *rows["difference"], *framed["low"], *framed["high"]])
    margin = 0.05 * (values.max() - values.min()) or 1
    return values.min() - margin, values.max() + margin
