"""The paper's claims as notebook 99 shows them: the evidence for each, and one scorecard."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pandas as pd

from ..analysis import claims
from ..analysis.claims import *  # noqa: F403
from ..analysis.results import View
from ..plots import style
from .table import Table

_NOTHING = "Nothing here bears on this claim: its run is missing, or is not of the paper's data and network."


def evidence(claim: Callable[[View], Iterable[claims.Effect]], views: Sequence[View]) -> Table:
    table = claims.judge(claim, views)
    if table.empty:
        return Table(table, _NOTHING)
    caption = ["Each effect with its 95% interval, and the range in which the claim puts it."]
    if table["paper"].isna().any():
        caption.append("A dash under paper: it gives no number for this, or not for this data, score or M.")
    if table["low"].isna().any():
        caption.append("A dash for an interval: too few members or seeds, or another recipe than the paper's.")
    sources = [view.brief_caption for view in views if view.about["title"] in table.index.unique("data")]
    return Table(table, *caption, *dict.fromkeys(sources))


def scorecard(tables: Mapping[str, Table]) -> pd.DataFrame:
    """A row for each claim that has `evidence`, on the first of its data sets."""
    rows, sources = {}, []
    for claim, table in tables.items():
        if table.empty:
            continue
        data = table.index[0][0]
        effects = table.loc[data]
        sources += [sentence for sentence in table.caption if sentence.startswith(f"{data}, profile")]
        deciding = effects[effects["verdict"] == claims.worst(effects["verdict"])].iloc[0]
        digits = ".2f" if abs(deciding.value) >= 0.1 else ".3f"
        spread = "counted" if deciding.low == deciding.high else style.interval(deciding, digits)
        rows[claim] = {
            "deciding effect": f"{data}. {deciding.name}",
            "the paper": deciding.claimed if pd.isna(deciding.paper) else format(deciding.paper, digits),
            "ours (95% interval)": f"{deciding.value:{digits}} ({spread})",
            "run": deciding.run,
            "verdict": claims.together(effects["verdict"]),
        }
    if not rows:
        return Table(pd.DataFrame(), "There are no results to judge yet: see the list of runs below.")
    return Table(
        pd.DataFrame.from_dict(rows, orient="index"),
        "A claim holds if all of its effects do. Each row shows the first effect that decides its verdict.",
        "Where the paper gives no number, its column has the range that we take its words to mean.",
        *dict.fromkeys(sources),
    )
