"""Argument checks whose messages give the cause and the valid choices."""

import math
from collections.abc import Collection
from numbers import Integral, Real

MAX_MEMBERS = 1000


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < low or (high is not None and int(value) > high):
        span = f"at least {low}" if high is None else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be {span}, not {value}")
    return int(value)


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        raise ValueError(f"{name} must be a finite number {'of 0 or more' if or_zero else 'above 0'}, not {value}")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
