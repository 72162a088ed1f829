"""A table for people: with a caption, headings in words, and as many digits as mean something."""

import html
from typing import Any, ClassVar

import pandas as pd

from ..analysis.words import WORDS

MISSING = "\N{EN DASH}"
_FORMATS = {
    **dict.fromkeys(("error_pct", "disagreement_pct", "speedup", "paper_error_pct", "cost"), ".2f"),
    **dict.fromkeys(("accuracy", "coverage_95"), ".1%"),
    "gain_kept": ".0%",
    "mflops": ",.1f",
}


class Table(pd.DataFrame):
    """`frame` under the sentences of `caption`. Only the display differs: computing with it gives a plain DataFrame.

    The columns `low` and `high` show as one interval. `verbatim` leaves the headings and cells as they are.
    """

    _metadata: ClassVar[list[str]] = ["caption", "digits", "verbatim"]

    def __init__(self, frame: pd.DataFrame, *caption: str, digits: int = 3, verbatim: bool = False) -> None:
        super().__init__(frame)
        self.caption, self.digits, self.verbatim = caption, digits, verbatim

    def __repr__(self) -> str:
        return "\n".join([*self.caption, "" if self.empty else self._in_words().to_string()])

    def _repr_html_(self) -> str:
        caption = html.escape(" ".join(self.caption))
        rows = "" if self.empty else self._in_words().to_html(border=0, max_rows=200)
        return f'<p class="mathjax_ignore" style="max-width: 65em; text-align: left"><i>{caption}</i></p>{rows}'

    def _in_words(self) -> pd.DataFrame:
        frame = pd.DataFrame(self)
        if self.verbatim:
            return frame.astype(object).where(frame.notna(), MISSING)
        cells = pd.DataFrame({name: self._cells(name, column) for name, column in frame.items()}, frame.index)
        if "low" in cells and "high" in cells:
            spans = cells["low"] + "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}" + cells["high"]
            if "value" in frame:
                spans = spans.where(frame["low"] != frame["high"], "exact")
            cells["low"] = cells["low"].where(frame["low"].isna(), spans)
            cells = cells.drop(columns="high").rename(columns={"low": "95% interval"})
        if "score" in cells.index.names:
            cells = cells.rename(index=lambda score: " ".join(WORDS.get(w, w) for w in score.split()), level="score")
        if cells.index.nlevels > 1 and cells.index.names[0] == "data" and len(cells.index.unique("data")) == 1:
            cells = cells.droplevel("data")  # the caption names it
        return cells.rename(columns=WORDS).rename_axis(index=lambda name: WORDS.get(name, name))

    def _cells(self, name: Any, column: pd.Series) -> list[str]:
        style = _FORMATS.get(name, f",.{self.digits}f")
        return [_written(value, style) for value in column]


def _written(value: Any, style: str) -> str:
    if pd.isna(value):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return format(value, f"z{style}") if isinstance(value, float) else str(value)
