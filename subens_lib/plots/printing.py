"""A figure for a paper: one column wide, without headline or caption, and with its fonts embedded as TrueType."""

import math
import pickle
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from . import style

COLUMN, PANEL_HEIGHT = 3.3, 1.9
"""In inches."""
SMALLER = 0.8
MOST_IN_A_COLUMN = 4
SCREEN_ONLY = "screen only"
"""The `gid` of words for which a column has no room."""


def save(figure: Figure, panels: Sequence[Axes], legend: Sequence[Artist], path: Path) -> None:
    """The panels of a copy of `figure` are set one below the other, so that its text stays readable."""
    figure, panels = pickle.loads(pickle.dumps((figure, panels)))  # matplotlib's way to copy a figure
    for words in [*figure.texts, *figure.legends, *figure.findobj(lambda artist: artist.get_gid() == SCREEN_ONLY)]:
        words.remove()
    columns = 1 if len(panels) <= MOST_IN_A_COLUMN else 3
    grid = figure.add_gridspec(math.ceil(len(panels) / columns), columns)
    with style.theme(), mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        for place, axes in enumerate(panels):
            axes.set_subplotspec(grid[place])
            _label_fully(axes)
        if legend:
            across = style.legend_columns(legend, COLUMN / SMALLER)
            figure.legend(handles=legend, loc="outside lower center", ncols=across, fontsize=8.5 * SMALLER)
        for axes in figure.axes:
            for text in axes.findobj(Text):
                text.set_fontsize(float(text.get_fontsize()) * SMALLER)
            axes.tick_params(labelsize=9 * SMALLER)
        figure.set_size_inches(COLUMN, PANEL_HEIGHT * grid.nrows / columns**0.4 + 0.4 * bool(legend))
        figure.set_layout_engine("constrained")
        figure.savefig(path, dpi=300)


def _label_fully(axes: Axes) -> None:
    """A panel that borrowed the scale of its neighbour on the left needs its own."""
    labels = [other.get_ylabel() for other in axes.get_shared_y_axes().get_siblings(axes)]
    axes.set_ylabel(axes.get_ylabel() or max(labels))
    axes.tick_params(labelleft=True)
