"""A figure with two layers: a background that is drawn once, and a foreground that follows the sliders."""

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from ..study.results import FIGURES, View
from . import style

WIDTH = 9.6


@dataclass(frozen=True)
class Slider:
    label: str
    options: Mapping[Any, str]
    """Each position's value, and its words."""
    start: Any


def cut_slider(view: View) -> Slider:
    layers = dict(view.table("blocks")[["block", "layers"]].to_numpy())
    heads = dict(view.table("heads")[["method", "head"]].to_numpy())
    named = {cut: ", ".join(f"{block} ({layers[block]})" for block in heads[cut].split(", ")) for cut in view.cuts}
    options = {cut: f"{cut}. Head: {'the whole network' if cut == 'DE' else named[cut]}" for cut in view.cuts}
    return Slider("cut", options, view.cuts[min(1, max(0, len(view.cuts) - 2))])


def members_slider(sizes: Iterable[int], start: int | None = None) -> Slider:
    options = {int(m): f"M = {m}" for m in sorted(set(sizes))}
    return Slider("M", options, start or max(options))


def cut_and_members(view: View, least: int = 1) -> dict[str, Slider]:
    return {"cut": cut_slider(view), "m": members_slider(range(least, view.about["members"] + 1))}


class Scene:
    """Draw the background on `axes`, then hand `follow` a function that draws the foreground and returns a headline."""

    def __init__(self, source: str, columns: int, rows: int = 1, height: float = 3.4, note: str = "", **grid: Any):
        caption = textwrap.wrap(f"{source} {note}", 180)
        self._below, self._above = 0.08 + 0.14 * len(caption), 0.38
        self.figure = Figure((WIDTH, self._below + height + self._above), dpi=100)
        self.canvas = FigureCanvasAgg(self.figure)
        with style.theme():
            self.axes: list[Axes] = list(self.figure.subplots(rows, columns, squeeze=False, **grid).flat)
            self._write(0.06, "\n".join(caption), size=7.5, color="0.35")
        self.sliders: dict[str, Slider] = {}

    def follow(self, draw: Callable[..., str], sliders: dict[str, Slider], legend: Iterable[Artist] = ()) -> "Scene":
        self._draw, self.sliders = draw, sliders
        height, handles = self.figure.get_figheight(), list(legend)
        rows = math.ceil(len(handles) / 9)
        bottom = (self._below + 0.12 * bool(rows) + 0.18 * rows) / height
        with style.theme():
            if handles:
                where, columns = (0.5, self._below / height), math.ceil(len(handles) / rows)
                self.figure.legend(handles=handles, loc="lower center", bbox_to_anchor=where, ncols=columns)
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
        for artist in self._artists():
            if artist not in self._fixed:
                artist.remove()
        with style.theme():
            headline = self._draw(**{name: slider.start for name, slider in self.sliders.items()} | positions)
            self._write(self.figure.get_figheight() - 0.28, headline, size=10.5)
        return headline

    def png(self, **positions: Any) -> bytes:
        self.move(**positions)
        self.canvas.restore_region(self._background)
        for artist in sorted((a for a in self._artists() if a not in self._fixed), key=Artist.get_zorder):
            self.figure.draw_artist(artist)
        file, size = io.BytesIO(), self.canvas.get_width_height()
        Image.frombytes("RGBA", size, bytes(self.canvas.buffer_rgba())).convert("RGB").save(
            file, "png", compress_level=2
        )
        return file.getvalue()

    def save(self, folder: Path, name: str) -> None:
        """As PNG and PDF, with the sliders at their start."""
        self.move()
        with style.theme():
            for suffix in FIGURES:
                undated = {"CreationDate": None} if suffix == ".pdf" else {"Software": None}
                self.figure.savefig(folder / f"figure-{name}{suffix}", metadata=undated)

    def _artists(self) -> list[Artist]:
        return [*self.figure.texts, *(artist for axes in self.axes for artist in axes.get_children())]

    def _write(self, inches: float, text: str, **font: Any) -> None:
        self.figure.text(0.008, inches / self.figure.get_figheight(), text, va="bottom", parse_math=False, **font)
