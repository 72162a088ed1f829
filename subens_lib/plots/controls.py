"""Works out which sliders and menus a drawing function needs, from the names of its parameters."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ..analysis.results import View
from ..analysis.words import WORDS
from ..study.outputs import Outputs

DATA_PARAMETERS = ("outputs", "view")
"""A drawing function gets its data set through a parameter with one of these names."""


@dataclass(frozen=True)
class Control:
    """One slider or menu, apart from any widget. `options` maps each value to the words that the reader sees."""

    label: str
    options: dict[Any, str]
    start: Any
    is_slider: bool

    def nearest(self, value: Any) -> Any:
        """The option that is closest to `value`. It keeps a control in place when the reader changes the data set."""
        if value in self.options:
            return value
        if isinstance(value, Real) and isinstance(self.start, Real):
            return min(self.options, key=lambda option: abs(option - value))
        return self.start


def controls_for(
    draw: Callable[..., Any], data: Outputs | View | None, keywords: Mapping[str, Any]
) -> dict[str, Control]:
    """A control for each parameter of `draw` that has options. `Study.explore` describes the keywords."""
    parameters = dict(list(inspect.signature(draw).parameters.items())[1:])
    if unknown := [name for name in keywords if name not in parameters]:
        raise TypeError(f"the drawing function has no parameter named {unknown[0]!r}")
    controls = {}
    for name, parameter in parameters.items():
        given = keywords.get(name)
        if callable(given):
            given = given(data)
        has_default = parameter.default is not parameter.empty
        start = parameter.default if has_default else None
        if isinstance(given, Iterable) and not isinstance(given, str):
            controls[name] = _control(name, given, start)
        elif name in ("cut", "m") and data is not None:
            controls[name] = _cut_or_members(name, data, start if given is None else given)
        elif given is not None:
            controls[name] = _control(name, [given], given)
        elif name not in DATA_PARAMETERS and not has_default:
            raise TypeError(f"the drawing function's parameter {name!r} needs options: pass {name}=[...]")
    return controls


def _cut_or_members(name: str, data: Outputs | View, start: Any) -> Control:
    if name == "cut":
        return _control(name, data.cuts, start)
    sizes = [data.members(cut) for cut in data.cuts]
    # By default M starts where every cut can be compared with every other.
    return _control(name, range(1, max(sizes) + 1), start or min(sizes))


def _control(name: str, values: Iterable[Any], start: Any) -> Control:
    if isinstance(values, Mapping):
        options = {value: str(words) for words, value in values.items()}
    else:
        plain_values = values.tolist() if hasattr(values, "tolist") else values
        options = {value: _words(name, value) for value in plain_values}
    if not options:
        raise ValueError(f"there are no options for {name!r}")
    listed = list(options)
    are_numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in listed)
    usual_start = listed[0]
    if name == "m":
        usual_start = listed[-1]
    elif name == "cut" and len(listed) > 2:
        usual_start = listed[1]  # a cut between the two extremes
    label = "M" if name == "m" else name.replace("_", " ")
    is_slider = are_numbers or name == "cut"
    return Control(label, options, Control(label, options, usual_start, is_slider).nearest(start), is_slider)


def _words(name: str, value: Any) -> str:
    if name == "m":
        return f"M = {value}"
    if name == "cut" and value == "DE":
        return "DE: the deep ensemble, whose members share nothing"
    if name == "cut" and (match := re.fullmatch(r"SE-(\d+)", str(value))):
        return f"{value}: the head is the last " + ("block" if match[1] == "1" else f"{match[1]} blocks")
    return f"{value:,g}" if isinstance(value, float) else WORDS.get(value, str(value))
