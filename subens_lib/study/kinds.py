"""The kinds of value that a parameter can have. Each reads text, or a value typed in a notebook, and checks it."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..support import checks
from . import references

MAX_ITEMS = 100


class Kind(NamedTuple):
    words: str
    """For the manual."""
    read: Callable[[str, Any], Any]
    """From the key, which errors name, and the value as given."""


def _text(key: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Path):
        raise TypeError(f"{key} must be text, not {value!r}")
    return str(value)


def _name(key: str, value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]{0,99}", _text(key, value)):
        raise ValueError(f"{key} must be a name of up to 100 letters, digits, _ and -, not {value!r}")
    return str(value)


def _path(key: str, value: Any) -> str:
    return str(Path(_text(key, value)).expanduser().resolve())


def _flag(key: str, value: Any) -> bool:
    if (flag := yaml.SafeLoader.bool_values.get(str(value).lower())) is None:
        raise TypeError(f"{key} must be true or false, not {value!r}")
    return flag


def _cut(key: str, value: Any) -> str:
    return f"SE-{value}" if _text(key, value).isdecimal() else str(value)


def _reference(key: str, value: Any) -> str:
    if not references.is_one(_text(key, value)):
        raise ValueError(f"{key} must name something in a Python file, as {references.FORM}, not {value!r}")
    return str(value)


def _parsed(number: type, value: Any) -> Any:
    with suppress(ValueError):
        return number(value) if isinstance(value, str) else value
    return value


def _positive(key: str, value: Any) -> float:
    return checks.positive(key, _parsed(float, value))


def _probability(key: str, value: Any) -> float:
    if (p := _positive(key, value)) >= 1:
        raise ValueError(f"{key} must be above 0 and below 1, not {value}")
    return p


TEXT = Kind("text", _text)
NAME = Kind("a name", _name)
PATH = Kind("a path", _path)
FLAG = Kind("true or false", _flag)
CUT = Kind("a cut", _cut)
REFERENCE = Kind(f"`{references.FORM}`", _reference)
POSITIVE = Kind("above 0", _positive)
NOT_NEGATIVE = Kind("0 or more", lambda key, value: checks.positive(key, _parsed(float, value), or_zero=True))
PROBABILITY = Kind("between 0 and 1", _probability)


def whole(low: int, high: int) -> Kind:
    return Kind(f"{low} to {high:,}", lambda key, value: checks.whole(key, _parsed(int, value), low, high))


def factor(most: float) -> Kind:
    def read(key: str, value: Any) -> float:
        if not 1 < (number := _positive(key, value)) <= most:
            raise ValueError(f"{key} must be above 1 and up to {most:g}, not {value}")
        return number

    return Kind(f"above 1, up to {most:g}", read)


def choice(names: Collection[str], *, npz: bool = False, reference: bool = False) -> Kind:
    others = ["a path ending in .npz"] * npz + [references.FORM] * reference

    def read(key: str, value: Any) -> str:
        if npz and _text(key, value).lower().endswith(".npz"):
            return _path(key, value)
        if not (reference and references.is_one(_text(key, value))):
            checks.one_of(key, value, (*names, *others))
        return str(value)

    words = [f"`{name}`" for name in names] + ["an `.npz` file"] * npz + [REFERENCE.words] * reference
    return Kind(", ".join(words), read)


def list_of(kind: Kind) -> Kind:
    def read(key: str, value: Any) -> list[Any]:
        if isinstance(value, str):
            value = [item.strip() for item in value.strip("[]").split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_ITEMS:
            raise ValueError(f"{key} may have up to {MAX_ITEMS} items, not {len(items):,}")
        return list(dict.fromkeys(kind.read(key, item) for item in items))

    return Kind(f"a list, each {kind.words}", read)
