"""A scene that a reader's own function draws."""

import os
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from . import style
from .scene import Scene
from .sliders import Slider


class Sketch(Scene):
    """`draw(axes, cut, m)` may do anything to its axes, such as add a colour bar, so it gets new ones each time."""

    def __init__(self, source: str, draw: Callable[[Axes, str, int], str | None], sliders: dict[str, Slider]) -> None:
        super().__init__(source, 1)

        def headline(cut: str, m: int) -> str:
            words = draw(self.axes[0], cut, m)
            return words if isinstance(words, str) else f"{cut}, M = {m}"

        self._draw, self.sliders, self._legend = headline, sliders, []

    def save_for_paper(self, path: str | os.PathLike[str], **positions: Any) -> None:
        # A colour bar can be laid out again only if it was made under this engine, which is too slow for sliders.
        self.figure.clear()
        self.figure.set_layout_engine("constrained")
        try:
            super().save_for_paper(path, **positions)
        finally:
            self.figure.clear()
            self.figure.set_layout_engine(None)

    def _clear(self) -> None:
        height = self.figure.get_figheight()
        for axes in self.figure.axes:
            self.figure.delaxes(axes)  # `clear` would spend a tenth of the step on tidying them first
        self.figure.clear()
        with style.theme():
            margins = {"left": 0.09, "right": 0.98, "bottom": (self._below + 0.5) / height, "top": 1 - 0.6 / height}
            self.axes = [self.figure.subplots(gridspec_kw=margins)]
            self._write_caption()

    def _paint(self) -> None:
        with style.theme():
            self.canvas.draw()
