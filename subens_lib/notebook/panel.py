"""Shows a plot in a notebook, with a slider or a menu for each of its controls."""

import base64
import html
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from ..plots.controls import Control
from ..plots.plot import Plot

HINT = "Choose Run > Run All Cells to give this picture its sliders."
_TEXT_STYLE = "max-width: 55em; line-height: 1.45; margin: 0.3em 0"
# JupyterLab saves a widget's output but not its state, so a reopened notebook would show an error in its place. A
# second output therefore follows each panel, with the caption and a hidden copy of the picture. These rules hide that
# output while the widget works, and show it in place of the widget otherwise.
_DEAD_WIDGET = ".jp-OutputArea-child:not(:has(img))"
_STYLE_RULES = (
    f"{_DEAD_WIDGET}:has(+ * .subens-still) {{display: none}} "
    f"{_DEAD_WIDGET} + * .subens-still {{display: block !important}} "
    ".jp-OutputArea-child:has(.widget-image) + * .subens-caption {display: none}"
)


def explore(draw: Callable[..., str | None], /, **keywords: Any) -> "Panel":
    """Give sliders and menus to a drawing function that needs none of the study's results. See `Study.explore`."""
    return Panel({"": lambda: Plot(draw, **keywords)})


class Panel:
    """A plot with its widgets.

    Args:
        plots: For each entry of the menu of data sets, a function that makes its plot. It is called on first use.

    Attributes:
        data_menu: The menu of data sets.
        controls: The other widgets, by the name of the parameter that each one sets.
    """

    def __init__(self, plots: Mapping[str, Callable[[], Plot]]) -> None:
        self._plots = {label: cache(make) for label, make in plots.items()}
        self.data_menu = widgets.Dropdown(options=list(plots), **_label("data set"))
        self.controls: dict[str, widgets.Widget] = {}
        self.image = widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
        self.error = widgets.HTML()
        self._caption = widgets.HTML()
        self._control_area = widgets.VBox()
        self.widget = widgets.VBox([self._control_area, self.error, self.image, self._caption])
        self._make_controls()  # errors are not caught here, so that a broken plot fails its cell
        self.data_menu.observe(lambda _: self._showing_errors(self._make_controls), "value")

    def plot(self, data: str | None = None) -> Plot:
        """The plot for an entry of the menu of data sets. The default is the entry that is chosen."""
        return self._plots[self.data_menu.value if data is None else data]()

    def save_for_paper(self, path: str | os.PathLike[str]) -> None:
        """Save the picture as the controls have it, one column wide and with no headline or caption."""
        self.plot().save_for_paper(path, **self._positions())

    def _positions(self) -> dict[str, Any]:
        return {name: widget.value for name, widget in self.controls.items()}

    def _make_controls(self) -> None:
        earlier = self._positions()
        menus = [self.data_menu] if len(self._plots) > 1 else []
        sliders = []
        self.controls = {}
        for name, control in self.plot().controls.items():
            widget = self.controls[name] = _widget(control, control.nearest(earlier.get(name)))
            widget.observe(lambda _: self._showing_errors(self._redraw), "value")
            if len(control.options) > 1 and control.is_slider:
                sliders.append(_with_readout(widget, control))
            elif len(control.options) > 1:
                menus.append(widget)
        menu_row = [widgets.HBox(menus, layout={"flex_flow": "row wrap"})] if menus else []
        self._control_area.children = menu_row + sliders
        self._caption.value = f'<p class="mathjax_ignore" style="{_TEXT_STYLE}">{html.escape(self.plot().caption)}</p>'
        self._redraw()

    def _redraw(self) -> None:
        self.image.value = self.plot().png(**self._positions())

    def _showing_errors(self, action: Callable[[], None]) -> None:
        # JupyterLab would only log the exception, and leave the old picture as if it were the answer.
        try:
            action()
            self.error.value = ""
        except Exception as error:
            self.error.value = f"<b>This position could not be drawn: {html.escape(repr(error))}</b>"
        self.image.layout.visibility = "hidden" if self.error.value else "visible"

    def _ipython_display_(self) -> None:
        png = base64.b64encode(self.image.value).decode()
        picture = {"image/png": png, "text/plain": "<figure>"}
        if self._control_area.children:
            display(self.widget._repr_mimebundle_() | picture, raw=True)
            still = f'<p>{html.escape(HINT)}</p><img src="data:image/png;base64,{png}">'
            hidden = f'<style>{_STYLE_RULES}</style><div class="subens-still" style="display: none">{still}</div>'
        else:
            display(picture, raw=True)
            hidden = ""
        display({"text/html": f'{hidden}<div class="subens-caption">{self._caption.value}</div>'}, raw=True)


def _label(text: str) -> dict[str, Any]:
    """The keywords that label a widget. Labels have one width so that they line up, unless one needs more room."""
    return {"description": text, "style": {"description_width": f"max(130px, {0.55 * len(text):.1f}em)"}}


def _widget(control: Control, value: Any) -> widgets.Widget:
    options = [(words, option) for option, words in control.options.items()]
    common = {"options": options, "value": value, **_label(control.label)}
    if control.is_slider:
        return widgets.SelectionSlider(**common, readout=False, layout={"flex": "0 0 360px"})
    return widgets.Dropdown(**common, layout={"width": "max-content", "min_width": "300px"})


def _with_readout(slider: widgets.Widget, control: Control) -> widgets.HBox:
    """A slider's own readout is too narrow to describe a cut, so the words stand beside it."""
    words = widgets.HTML(layout={"margin": "0 0 0 14px"})
    widgets.dlink((slider, "value"), (words, "value"), lambda value: html.escape(control.options[value]))
    return widgets.HBox([slider, words])
