"""Converts and checks a parameter's value, as its annotation in `Config` says.

A value arrives as text from a file or from `--set`, and as a Python object from a notebook.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import yaml

from ..support import checks
from . import references

MAX_ITEMS = 100


class Reader(NamedTuple):
    description: str
    """What the parameter takes, in the words of docs/parameters.md."""
    read: Callable[[str, Any], Any]
    """Takes the key and the given value. It returns the value in its proper type, or raises an error."""


def reader_for(annotation: Any) -> Reader:
    """The reader for `str`, `bool`, `Annotated[T, Reader]`, or a sequence or an optional value of one of those."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        return arguments[1]
    if get_origin(annotation) is Sequence:
        return _list_of(reader_for(arguments[0]))
    if type(None) in arguments:
        return reader_for(arguments[0])
    return {str: Reader("text", _text), bool: Reader("true or false", _flag)}[annotation]


def between(low: int, high: int) -> Reader:
    """A whole number from `low` to `high`."""
    return Reader(f"{low} to {high:,}", lambda key, value: checks.whole(key, _parse(int, value), low, high))


def number(description: str, is_allowed: Callable[[float], bool] = lambda _: True) -> Reader:
    """A finite number that is not negative, and that `is_allowed` accepts."""

    def read(key: str, value: Any) -> float:
        found = checks.positive(key, _parse(float, value), or_zero=True)
        if not is_allowed(found):
            raise ValueError(f"{key} must be {description}, not {value}")
        return found

    return Reader(description, read)


def one_of(names: Collection[str], *, npz: bool = False, reference: bool = False) -> Reader:
    """One of `names`. The flags also allow the path of an `.npz` file, and a reference to the user's own code."""
    choices = list(names)
    if npz:
        choices.append("a path ending in .npz")
    if reference:
        choices.append(references.FORM)

    def read(key: str, value: Any) -> str:
        if npz and _text(key, value).lower().endswith(".npz"):
            return _path(key, value)
        if not (reference and references.is_one(_text(key, value))):
            checks.one_of(key, value, choices)
        return str(value)

    return Reader(", ".join(choice if " " in choice else f"`{choice}`" for choice in choices), read)


def _list_of(item_reader: Reader) -> Reader:
    def read(key: str, value: Any) -> list[Any]:
        if isinstance(value, str):
            value = [item.strip() for item in value.strip("[]").split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_ITEMS:
            raise ValueError(f"{key} may have up to {MAX_ITEMS} items, not {len(items):,}")
        return list(dict.fromkeys(item_reader.read(key, item) for item in items))

    return Reader(f"a list, each {item_reader.description}", read)


def _parse(number_type: type, value: Any) -> Any:
    """Text that is not a number stays as it is, so that the check which follows can quote it."""
    with suppress(ValueError):
        return number_type(value) if isinstance(value, str) else value
    return value


def _text(key: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Path):
        raise TypeError(f"{key} must be text, not {value!r}")
    return str(value)


def _flag(key: str, value: Any) -> bool:
    if (flag := yaml.SafeLoader.bool_values.get(str(value).lower())) is None:
        raise TypeError(f"{key} must be true or false, not {value!r}")
    return flag


def _name(key: str, value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]{0,99}", _text(key, value)):
        raise ValueError(f"{key} must be a name of up to 100 letters, digits, _ and -, not {value!r}")
    return str(value)


def _path(key: str, value: Any) -> str:
    path = Path(_text(key, value))
    with suppress(RuntimeError):  # in a name such as ~old.npz, the tilde stands for no user's folder
        path = path.expanduser()
    return str(path.resolve())


def _cut(key: str, value: Any) -> str:
    if value == "":
        raise ValueError(f"{key} has an empty item")
    return f"SE-{value}" if _text(key, value).isdecimal() else str(value)


def _reference(key: str, value: Any) -> str:
    if not references.is_one(_text(key, value)):
        raise ValueError(f"{key} must name something in a Python file, as {references.FORM}, not {value!r}")
    return str(value)


Name = Annotated[str, Reader("a name", _name)]
FilePath = Annotated[str, Reader("a path", _path)]
Cut = Annotated[str, Reader("a cut", _cut)]
Reference = Annotated[str, Reader(f"`{references.FORM}`", _reference)]
NotNegative = Annotated[float, number("0 or more")]
Positive = Annotated[float, number("above 0", lambda value: value > 0)]
Probability = Annotated[float, number("above 0 and below 1", lambda p: 0 < p < 1)]
