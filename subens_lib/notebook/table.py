"""A table for reading: it has a caption, headings in words, and only the digits that mean something."""

import html
from collections.abc import Mapping
from typing import Any, ClassVar

import pandas as pd

from ..analysis.words import WORDS

MISSING = "\N{EN DASH}"
_USUAL_FORMATS = {"error_pct": ".2f", "speedup": ".2f", "mflops": ",.1f"}
# A label that spans several rows stands at the top of its group, below a rule, so that each row's group is clear.
_STYLE = (
    "<style>table.subens tbody th {vertical-align: top; min-width: 4.7em} "
    "table.subens tr:has(th[rowspan]) {border-top: 1px solid #bbb}</style>"
)


class Table(pd.DataFrame):
    """A DataFrame that shows with a caption. Only its display differs, and computing with it gives a plain DataFrame.

    Columns such as `error_pct` get headings in words, and the columns `low` and `high` show as one interval.

    Args:
        frame: The contents.
        caption: Any number of sentences.
        digits: How many decimals a number shows.
        formats: A format for any column that needs its own, such as `{"accuracy": ".1%"}`.
        verbatim: Show the headings and the cells as they are. Use it for a user's own data.
    """

    _metadata: ClassVar[list[str]] = ["caption", "digits", "formats", "verbatim"]

    def __init__(
        self,
        frame: pd.DataFrame,
        *caption: str,
        digits: int = 3,
        formats: Mapping[str, str] | None = None,
        verbatim: bool = False,
    ) -> None:
        super().__init__(frame)
        self.caption = caption
        self.digits = digits
        self.formats = _USUAL_FORMATS | dict(formats or {})
        self.verbatim = verbatim

    def __repr__(self) -> str:
        return "\n".join(["" if self.empty else self._in_words().to_string(), *self.caption])

    def _repr_html_(self) -> str:
        rows = "" if self.empty else _STYLE + self._in_words().to_html(border=0, max_rows=200, classes="subens")
        caption = html.escape(" ".join(self.caption))
        return f'{rows}<p class="mathjax_ignore" style="max-width: 55em; text-align: left">{caption}</p>'

    def _in_words(self) -> pd.DataFrame:
        frame = pd.DataFrame(self)
        if self.verbatim:
            return frame.astype(object).where(frame.notna(), MISSING)
        cells = frame.astype(object)
        for name, column in frame.items():
            # A heading with several levels takes the format of the first level that has one.
            levels = name if isinstance(name, tuple) else (name,)
            style = next((self.formats[level] for level in levels if level in self.formats), f",.{self.digits}f")
            cells[name] = [_as_text(value, style) for value in column]
        if "low" in cells and "high" in cells:
            intervals = cells["low"] + "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}" + cells["high"]
            cells["low"] = intervals.where(frame["low"].notna(), MISSING)
            cells = cells.drop(columns="high").rename(columns={"low": "95% interval"})
        if "score" in cells.index.names:
            cells = cells.rename(index=WORDS, level="score")
        return cells.rename(columns=WORDS).rename_axis(index=lambda name: WORDS.get(name, name))


def _as_text(value: Any, style: str) -> str:
    if pd.isna(value):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        sign = "+" if style.startswith("+") else ""
        return format(value, f"{sign}z{style.removeprefix('+')}")  # "z" shows -0.0 as 0.0
    return str(value)
