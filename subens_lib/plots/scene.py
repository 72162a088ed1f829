"""A figure with two layers: a background that is drawn once, and a foreground that follows the sliders."""

import io
import math
import os
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from ..analysis.results import FIGURES
from . import printing, style
from .sliders import Slider

WIDTH = 9.6
HEADLINE = 120
"""The characters that fit across. A longer headline is set smaller."""


class Scene:
    """Draw the background on `axes`, then hand `follow` a function that draws the foreground and returns a headline."""

    def __init__(self, source: str, columns: int, rows: int = 1, height: float = 3.4, note: str = "", **grid: Any):
        self._caption = textwrap.wrap(f"{source} {note}", 180)
        self._below, self._above = 0.08 + 0.14 * len(self._caption), 0.38
        self.figure = Figure((WIDTH, self._below + height + self._above), dpi=100)
        self.canvas = FigureCanvasAgg(self.figure)
        with style.theme():
            self.axes: list[Axes] = list(self.figure.subplots(rows, columns, squeeze=False, **grid).flat)
            self._write_caption()
        self.sliders: dict[str, Slider] = {}

    def follow(self, draw: Callable[..., str], sliders: dict[str, Slider], legend: Iterable[Artist] = ()) -> "Scene":
        self._draw, self.sliders, self._legend = draw, sliders, list(legend)
        height, columns = self.figure.get_figheight(), style.legend_columns(self._legend, WIDTH) if self._legend else 1
        rows = math.ceil(len(self._legend) / columns)
        bottom = (self._below + 0.12 * bool(rows) + 0.18 * rows) / height
        with style.theme():
            if self._legend:
                where = (0.5, self._below / height)
                self.figure.legend(handles=self._legend, loc="lower center", bbox_to_anchor=where, ncols=columns)
            for axes in self.axes:
                axes.title.set_fontsize(9.5)
            ConstrainedLayoutEngine(rect=(0, bottom, 1, 1 - bottom - self._above / height)).execute(self.figure)
            for axes in self.axes:
                axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
            self.canvas.draw()
        self._background, self._fixed = self.canvas.copy_from_bbox(self.figure.bbox), set(self._artists())
        return self

    def move(self, **positions: Any) -> str:
        """Redraw the foreground, with the sliders that are not named at their start. Returns the headline."""
        self._clear()
        at, note = {name: slider.start for name, slider in self.sliders.items()} | positions, ""
        if "m" in at and (sizes := self.sliders["m"].only.get(at.get("cut", ""))) and at["m"] not in sizes:
            note = f"No M = {at['m']} for this cut. "
            at["m"] = max((m for m in sizes if m < at["m"]), default=sizes[0])
        with style.theme():
            headline = note + self._draw(**at)
            size = min(10.5, 10.5 * HEADLINE / max(1, len(headline)))
            self._write(self.figure.get_figheight() - 0.28, headline, size=size)
        return headline

    def png(self, **positions: Any) -> bytes:
        self.move(**positions)
        self._paint()
        file, size = io.BytesIO(), self.canvas.get_width_height()
        Image.frombytes("RGBA", size, bytes(self.canvas.buffer_rgba())).convert("RGB").save(
            file, "png", compress_level=1
        )
        return file.getvalue()

    def save(self, folder: Path, name: str) -> None:
        """As PNG and PDF, with the sliders at their start."""
        self.move()
        with style.theme():
            for suffix in FIGURES:
                undated = {"CreationDate": None} if suffix == ".pdf" else {"Software": None}
                self.figure.savefig(folder / f"figure-{name}{suffix}", metadata=undated)

    def save_for_paper(self, path: str | os.PathLike[str], **positions: Any) -> None:
        """One column wide, without headline or caption. The path's ending gives the format, such as `.pdf`."""
        self.move(**positions)
        printing.save(self.figure, self.axes, self._legend, Path(path))

    def _clear(self) -> None:
        for artist in self._foreground():
            artist.remove()

    def _paint(self) -> None:
        self.canvas.restore_region(self._background)
        for artist in sorted(self._foreground(), key=Artist.get_zorder):
            self.figure.draw_artist(artist)

    def _foreground(self) -> list[Artist]:
        return [artist for artist in self._artists() if artist not in self._fixed]

    def _artists(self) -> list[Artist]:
        return [*self.figure.texts, *(artist for axes in self.axes for artist in axes.get_children())]

    def _write_caption(self) -> None:
        self._write(0.06, "\n".join(self._caption), size=7.5, color="0.35")

    def _write(self, inches: float, text: str, **font: Any) -> None:
        self.figure.text(0.008, inches / self.figure.get_figheight(), text, va="bottom", parse_math=False, **font)
