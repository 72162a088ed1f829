"""The slider panel of every notebook."""

import base64
import html
import os
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from ..plots.scene import Scene
from ..plots.sliders import Slider

_LABEL = {"description_width": "75px"}
# JupyterLab saves a widget's output but not its state, and on reopening shows an error in its place. So a hidden copy
# of the picture follows each panel, and these rules swap the two wherever the widget has not come to life.
_LIFELESS = ".jp-OutputArea-child:not(:has(img))"
_SWAP = (
    f"{_LIFELESS}:has(+ * .subens-still) {{display: none}} {_LIFELESS} + * .subens-still {{display: block !important}}"
)
HINT = "Run > Run All Cells gives this picture its sliders."


class Panel:
    """A plot with its sliders. A menu picks another scene; a slider only redraws the foreground of the present one."""

    def __init__(self, plot: Callable[..., Scene], choices: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self._plot, self._choices = plot, choices or {}
        self._scenes: dict[tuple[str, ...], Scene] = {}
        self.menus = {
            key: widgets.Dropdown(
                options=list(own), description=key.replace("view", "data").replace("_", " "), style=_LABEL
            )
            for key, own in self._choices.items()
        }
        self.sliders: dict[str, widgets.SelectionSlider] = {}
        self.image = widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
        self.error = widgets.HTML()
        self._rows = widgets.VBox()
        shown = [menu for menu in self.menus.values() if len(menu.options) > 1]
        self.widget = widgets.VBox([widgets.HBox(shown), self._rows, self.error, self.image])
        self._rebuild()  # unguarded, so that a broken plot fails its cell
        for menu in self.menus.values():
            menu.observe(lambda _: self._guarded(self._rebuild), "value")

    def scene(self, **labels: str) -> Scene:
        """The scene that the menus name, or would with `labels`."""
        chosen = {key: menu.value for key, menu in self.menus.items()} | labels
        key = tuple(chosen.values())
        if key not in self._scenes:
            self._scenes[key] = self._plot(**{name: self._choices[name][label] for name, label in chosen.items()})
        return self._scenes[key]

    def save_for_paper(self, path: str | os.PathLike[str]) -> None:
        """The picture as the menus and sliders now have it: one column wide, without headline or caption."""
        self.scene().save_for_paper(path, **self._positions())

    def _positions(self) -> dict[str, Any]:
        return {name: slider.value for name, slider in self.sliders.items()}

    def _rebuild(self) -> None:
        before = self._positions()
        rows = {name: self._row(own, before.get(name)) for name, own in self.scene().sliders.items()}
        self.sliders = {name: row.children[0] for name, row in rows.items()}
        self._rows.children = list(rows.values())
        self._redraw()

    def _row(self, own: Slider, value: Any) -> widgets.HBox:
        slider = widgets.SelectionSlider(
            options=[(words, option) for option, words in own.options.items()],
            value=own.nearest(value),
            description=own.label,
            disabled=len(own.options) < 2,
            readout=False,  # the built-in one is too narrow to name a head's layers
            style=_LABEL,
            layout={"flex": "0 0 300px"},
        )
        words = widgets.HTML()  # which wraps, where a label would be cut off
        widgets.dlink((slider, "value"), (words, "value"), lambda position: html.escape(own.options[position]))
        slider.observe(lambda _: self._guarded(self._redraw), "value")
        return widgets.HBox([slider, words])

    def _redraw(self) -> None:
        self.image.value = self.scene().png(**self._positions())

    def _guarded(self, action: Callable[[], None]) -> None:
        # JupyterLab would only log an observer's exception, and leave the old picture as if it were the answer.
        try:
            action()
            self.error.value = ""
        except Exception as error:
            self.error.value = f"<b>This position could not be drawn: {html.escape(repr(error))}</b>"
        self.image.layout.visibility = "hidden" if self.error.value else "visible"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The widget, and its present picture for viewers that have no kernel."""
        picture = {"image/png": base64.b64encode(self.image.value).decode(), "text/plain": "<sliders>"}
        return {**self.widget._repr_mimebundle_(**options), **picture}

    def _ipython_display_(self) -> None:
        bundle = self._repr_mimebundle_()
        still = f'<p>{HINT}</p><img src="data:image/png;base64,{bundle["image/png"]}">'
        display(bundle, raw=True)
        hidden = f'<style>{_SWAP}</style><div class="subens-still" style="display: none">{still}</div>'
        display({"text/html": hidden}, raw=True)
