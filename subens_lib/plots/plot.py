"""A drawing function together with its data and its controls. It makes pictures, and knows nothing about widgets."""

import inspect
import io
import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from PIL import Image

from ..analysis import results
from ..analysis.results import FIGURE_FORMATS, View
from ..study.outputs import Outputs
from .controls import DATA_PARAMETERS, controls_for
from .style import THEME

# Sizes are in inches.
WIDTH = 8.2
COLUMN_WIDTH = 3.3
LINE_HEIGHT = 0.2
HEADLINE_HEIGHT = 0.45
CHARACTERS_IN_A_LINE = 98


class Plot:
    """A figure that can be drawn at any position of its sliders and menus.

    Args:
        draw: The drawing function. `Study.explore` describes it, and the keywords.
        data: The experiment to show, if there is one.
        caption: Text to show below the figure. A sentence about the data is added to it.
        panels: The number of axes side by side, or (rows, columns). With more than one, `draw` gets an array of axes.
        height: The height of the axes and their labels, in inches.
    """

    def __init__(
        self,
        draw: Callable[..., str | None],
        data: Outputs | View | None = None,
        /,
        *,
        caption: str = "",
        panels: int | tuple[int, int] = 1,
        height: float = 3.5,
        **keywords: Any,
    ) -> None:
        self.data = data
        self.controls = controls_for(draw, data, keywords)
        source = "" if data is None else data.brief_caption if isinstance(data, View) else data.caption
        self.caption = f"{caption} {source}".strip()
        self._draw = draw
        self._arguments = {name: data for name in DATA_PARAMETERS if name in inspect.signature(draw).parameters}
        self._grid = (1, panels) if isinstance(panels, int) else panels
        self._margins: dict[tuple[Any, ...], dict[str, float]] = {}
        # The figure is made without pyplot, because pyplot's current figure is shared by all the sliders of a notebook.
        self.figure = Figure((WIDTH, height + HEADLINE_HEIGHT), dpi=100, facecolor="white")
        self._canvas = FigureCanvasAgg(self.figure)

    def move(self, **positions: Any) -> str:
        """Draw on `figure`, and return the headline. Controls that are not named are at their start."""
        for ax in self.figure.axes:
            self.figure.delaxes(ax)  # this is faster than letting `clear` tidy each of them first
        self.figure.clear()
        # The margins are worked out once for each choice in the menus. That keeps the axes still, and the sliders fast.
        menus = tuple(positions.get(name, own.start) for name, own in self.controls.items() if not own.is_slider)
        with mpl.rc_context(THEME):
            if menus in self._margins:
                self.figure.subplots_adjust(**self._margins[menus])
            headline = self._draw_on(self.figure, self._grid, positions)
            if menus not in self._margins:
                self._margins[menus] = self._fit_margins()
            lines = textwrap.fill(headline, CHARACTERS_IN_A_LINE)
            self.figure.text(0.005, 0.99, lines, va="top", parse_math=False)
        return headline

    def png(self, **positions: Any) -> bytes:
        """The picture as a PNG file, without its caption."""
        self.move(**positions)
        with mpl.rc_context(THEME):
            self._canvas.draw()
        picture = Image.frombuffer("RGBA", self._canvas.get_width_height(), self._canvas.buffer_rgba())
        file = io.BytesIO()
        picture.convert("RGB").save(file, "png", compress_level=1)
        return file.getvalue()

    def save(self, folder: Path, name: str) -> None:
        """Write `figure-NAME.png` and `.pdf`, with the caption, and with every control at its start."""
        self.move()
        lines = textwrap.wrap(self.caption, CHARACTERS_IN_A_LINE)
        area = self.figure.bbox_inches.frozen()
        area.y0 -= LINE_HEIGHT * len(lines)
        contents = {}
        with mpl.rc_context(THEME):
            self.figure.text(0.005, 0, "\n".join(lines), va="top", parse_math=False)
            for suffix in FIGURE_FORMATS:
                undated = {"CreationDate": None} if suffix == ".pdf" else {"Software": None}
                file = io.BytesIO()
                self.figure.savefig(file, format=suffix[1:], metadata=undated, bbox_inches=area)
                contents[f"figure-{name}{suffix}"] = file.getvalue()
        results.add(folder, contents)

    def save_for_paper(self, path: str | os.PathLike[str], **positions: Any) -> None:
        """Save the figure one column wide, with no headline or caption. The ending of `path` gives the format."""
        rows, columns = self._grid
        if rows == 1:
            rows, columns = columns, 1  # a column has no room for axes side by side
        with mpl.rc_context(THEME | {"font.size": 7, "lines.linewidth": 1.2, "lines.markersize": 4}):
            figure = Figure((COLUMN_WIDTH, 2.1 * rows / columns**0.5), layout="constrained")
            self._draw_on(figure, (rows, columns), positions)
            figure.savefig(Path(path), dpi=300)

    def _draw_on(self, figure: Figure, grid: tuple[int, int], positions: dict[str, Any]) -> str:
        values = {name: control.start for name, control in self.controls.items()} | positions
        sentences = [] if self.data is None else [f"{self.data.title}."]
        if self.data is not None and "m" in values and values.get("cut") in self.data.cuts:
            largest = self.data.members(values["cut"])
            if values["m"] > largest:
                values["m"] = largest
                sentences.append(f"{values['cut']} has only {largest} members.")
        axes = figure.subplots(*grid, squeeze=False).flatten()
        headline = self._draw(axes[0] if len(axes) == 1 else axes, **self._arguments, **values)
        if not isinstance(headline, str):
            names = [values.get("cut"), f"M = {values['m']}" if "m" in values else None]
            headline = ", ".join(str(name) for name in names if name)
        return " ".join([*sentences, headline]).strip()

    def _fit_margins(self) -> dict[str, float]:
        top = 1 - HEADLINE_HEIGHT / self.figure.get_figheight()
        TightLayoutEngine(pad=0.6, rect=(0.005, 0, 0.985, top)).execute(self.figure)
        names = ("left", "right", "bottom", "top", "wspace", "hspace")
        return {name: getattr(self.figure.subplotpars, name) for name in names}
