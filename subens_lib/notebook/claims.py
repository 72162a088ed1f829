"""The paper's claims, each as effects with 95% intervals, and the verdicts that follow from them."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..study import paper
from ..study.results import View
from ..study.tables.intervals import half_width

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell at this scale"
# The paper's words, as numbers.
GREAT_RISE = 0.05
CLOSE_POINTS = 1.0
APPEARS = 0.8
SAME_SPEEDUP = 0.03


class Effect(NamedTuple):
    """The claim is that what `name` describes lies between `least` and `most`."""

    name: str
    value: float
    low: float
    high: float
    least: float = -math.inf
    most: float = math.inf

    @property
    def verdict(self) -> str:
        if self.least < self.low and self.high < self.most:
            return HOLDS
        return FAILS if self.high < self.least or self.low > self.most else UNKNOWN

    @property
    def claimed(self) -> str:
        if self.least == -math.inf or self.most == math.inf:
            return f"below {self.most:g}" if self.least == -math.inf else f"above {self.least:g}"
        return f"{self.least:g} to {self.most:g}"


def judge(claim: Callable[[View], Iterable[Effect]], views: Iterable[View]) -> pd.DataFrame:
    views = {view.about["title"]: view for view in views}.values()  # the quick profile repeats its digits
    rows = [
        (view.about["title"], e.name, e.value, e.low, e.high, e.claimed, e.verdict)
        for view in views
        for e in claim(view)
    ]
    table = pd.DataFrame(rows, columns=["data", "effect", "value", "low", "high", "claimed", "verdict"])
    return table.set_index(["data", "effect"]).round(4)


def overall(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A claim holds on a data set if all its effects do, and does not if one of them does not."""

    def together(verdicts: pd.Series) -> str:
        worst = next(verdict for verdict in (FAILS, UNKNOWN, HOLDS) if verdict in set(verdicts))
        return f"{worst} ({(verdicts == HOLDS).sum()} of {len(verdicts)} hold)"

    rows = {name: table.groupby("data", sort=False)["verdict"].agg(together) for name, table in tables.items()}
    return pd.concat(rows, names=["claim"]).to_frame()


def members_help(view: View) -> Iterator[Effect]:
    for cut in view.cuts:
        for score in ("error_pct", "nll"):
            yield from _difference(view, cut, score, "M = 1", most=0)


def depth_helps(view: View) -> Iterator[Effect]:
    """From the shallowest head to the deepest that is not DE's."""
    if len(shared := [cut for cut in view.cuts if cut != "DE"]) > 1:
        for score in ("error_pct", "nll"):
            yield from _difference(view, shared[-1], score, shared[0], most=0)


def flop_speedups(view: View) -> Iterator[Effect]:
    blocks, theirs = view.table("blocks"), paper.classification(view.about["dataset"])
    whole, heads = blocks["flops"].sum(), dict(zip(blocks["method"], blocks["flops"][::-1].cumsum()[::-1], strict=True))
    for row in theirs.query("members == 15 and method != 'DE' and method in @heads").itertuples():
        ours = 15 * whole / (whole + 14 * heads[row.method])
        yield Effect(f"{row.method}, M = 15", ours, ours, ours, row.speedup - SAME_SPEEDUP, row.speedup + SAME_SPEEDUP)


def timed_speedups(view: View) -> Iterator[Effect]:
    table = view.table("latency").merge(view.scores()[["method", "members", "flops"]]).query("members == members.max()")
    for row in table[table["method"] != view.cuts[-1]].itertuples():
        counted = table["flops"].max() / row.flops
        name = f"{row.method}, M = {row.members}, batch {row.batch}: measured / counted"
        yield Effect(name, row.speedup / counted, row.low / counted, row.high / counted, least=APPEARS)


def auroc_rises(view: View, score: str = "entropy") -> Iterator[Effect]:
    for cut in view.cuts:
        yield from _difference(view, cut, score, "M = 1", least=GREAT_RISE, called="AUROC")


def auroc_rises_unscaled(view: View) -> Iterator[Effect]:
    return auroc_rises(view, "entropy_unscaled")


def correlation_order(view: View) -> Iterator[Effect]:
    first, *middle, last = view.cuts if len(view.cuts) > 1 else view.cuts * 2
    for cut in [*middle, last]:
        yield from _difference(view, cut, "pairwise", first, most=0, called="correlation")
    for cut in middle:
        yield from _difference(view, cut, "pairwise", last, least=0, called="correlation")


def correlation_falls(view: View) -> Iterator[Effect]:
    for cut in view.cuts:
        yield from _difference(view, cut, "newcomer", "M = 2", most=0, called="correlation")


def confidence_order(view: View) -> Iterator[Effect]:
    for shallow, deep in pairwise(view.cuts):
        yield from _difference(view, deep, "mean_accuracy_pct", shallow, least=0)
    yield from _difference(view, "SE-3", "mean_accuracy_pct", "DE", least=-CLOSE_POINTS, most=CLOSE_POINTS)


def best_p(view: View) -> Iterator[Effect]:
    """How much error the paper's p adds to the best one's. Only the paper's recipe can tell, as p depends on it."""
    telling = view.about["recipe"]["name"] == "paper"
    for row in view.table("choice").itertuples():
        if row.p == paper.DROP_PROBABILITIES.get((view.about["dataset"], row.method)):
            low, high = (row.low, row.high) if telling else (math.nan, math.nan)
            yield Effect(f"{row.method}: extra error at p = {row.p:g}", row.above_best, low, high, most=0.1)


def toy_repaired(view: View) -> Iterator[Effect]:
    """The NLLs span orders of magnitude, so seeds are compared by ratio. One seed gives no interval."""
    table, most = view.table("metrics").query("split == 'test'").set_index(["method", "members"]), view.about["members"]
    for cut in view.cuts:
        one, many = (table.sort_index().loc[[(cut, m)]] for m in (1, most))
        ratios = np.log10(many["nll"].to_numpy() / one["nll"].to_numpy())
        yield _over_seeds(f"{cut}: log10 of the NLL at M = {most} over that at 1", ratios)._replace(most=0)
        yield _over_seeds(f"{cut}: coverage of the 95% interval", many["coverage_95"].to_numpy())._replace(least=0.8)


def _over_seeds(name: str, values: np.ndarray) -> Effect:
    mean, half = float(values.mean()), float(half_width(values)) if len(values) > 1 else math.nan
    return Effect(name, mean, mean - half, mean + half)


def _difference(
    view: View, cut: str, score: str, against: str, least: float = -math.inf, most: float = math.inf, called: str = ""
) -> Iterator[Effect]:
    table, m = view.table("differences"), view.about["members"]
    wanted = (table[["method", "members", "score", "against"]] == [cut, m, score, against]).all(axis=1)
    for row in table[wanted].itertuples():
        name = f"{called or score}: {cut} at M = {m}, minus {against}"
        yield Effect(name, row.difference, row.low, row.high, least, most)
