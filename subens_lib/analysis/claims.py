"""The paper's claims, each as effects with 95% intervals, and the verdicts that follow from them."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..metrics.intervals import of_repeats
from . import paper, verdicts, words
from .results import View
from .verdicts import FAILS, HOLDS, TOO_SHORT, UNKNOWN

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
    too_short: bool = False
    in_paper: float = math.nan
    """The same quantity from the paper's tables, where they give it."""

    @property
    def verdict(self) -> str:
        return TOO_SHORT if self.too_short else verdicts.verdict(self.low, self.high, self.least, self.most)

    @property
    def claimed(self) -> str:
        if self.least == -math.inf or self.most == math.inf:
            return f"below {self.most:g}" if self.least == -math.inf else f"above {self.least:g}"
        return f"{self.least:g} to {self.most:g}"


def judge(claim: Callable[[View], Iterable[Effect]], views: Iterable[View]) -> pd.DataFrame:
    views = {view.about["title"]: view for view in views}.values()  # the quick profile repeats its digits
    rows = [
        (view.about["title"], e.name, e.in_paper, e.value, e.low, e.high, e.claimed, e.verdict, view.profile)
        for view in views
        for e in claim(view)
    ]
    table = pd.DataFrame(rows, columns=["data", "effect", "paper", "value", "low", "high", "claimed", "verdict", "run"])
    return table.set_index(["data", "effect"])


def worst(found: pd.Series) -> str:
    """A claim holds on a data set if all its effects do, and does not if one of them does not."""
    return next(verdict for verdict in (FAILS, UNKNOWN, TOO_SHORT, HOLDS) if verdict in set(found))


def together(found: pd.Series) -> str:
    return f"{worst(found)} ({(found == HOLDS).sum()} of {len(found)} hold)"


def overall(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    rows = {name: table.groupby("data", sort=False)["verdict"].agg(together) for name, table in tables.items()}
    return pd.concat(rows, names=["claim"]).to_frame()


def members_help(view: View) -> Iterator[Effect]:
    for cut in view.plain_cuts:
        for score in ("error_pct", "nll"):
            yield from _difference(view, cut, score, "M = 1", most=0)


def depth_helps(view: View) -> Iterator[Effect]:
    """To approach DE, the shallowest head must fall short of it, and the deepest that is not DE's must do better."""
    shared = [cut for cut in view.plain_cuts if cut != "DE"]
    for score in ("error_pct", "nll"):
        if shared:
            yield from _difference(view, shared[0], score, "DE", least=0)
        if len(shared) > 1:
            yield from _difference(view, shared[-1], score, shared[0], most=0)


def flop_speedups(view: View) -> Iterator[Effect]:
    blocks, theirs = view.table("blocks"), view.papers_scores
    whole, heads = blocks["flops"].sum(), dict(zip(blocks["method"], blocks["flops"][::-1].cumsum()[::-1], strict=True))
    for row in theirs.query("members == 15 and method != 'DE' and method in @heads").itertuples():
        ours = 15 * whole / (whole + 14 * heads[row.method])
        least, most = row.speedup - SAME_SPEEDUP, row.speedup + SAME_SPEEDUP
        yield Effect(f"DE's FLOPs over {row.method}'s, M = 15", ours, ours, ours, least, most, in_paper=row.speedup)


def timed_speedups(view: View) -> Iterator[Effect]:
    table = view.table("latency").query("members == members.max()")
    for row in table[table["method"].isin(view.plain_cuts[:-1])].itertuples():
        counted = view.flops(view.deepest, row.members) / view.flops(row.method, row.members)
        name = f"{row.method}, M = {row.members}, batch {row.batch}: speed-up in time over that in FLOPs"
        yield Effect(name, row.speedup / counted, row.low / counted, row.high / counted, least=APPEARS)


def auroc_rises(view: View, score: str = "entropy") -> Iterator[Effect]:
    for cut in view.plain_cuts:
        yield from _difference(view, cut, score, "M = 1", least=GREAT_RISE)


def auroc_rises_unscaled(view: View) -> Iterator[Effect]:
    return auroc_rises(view, "entropy_unscaled")


def correlation_order(view: View) -> Iterator[Effect]:
    first, *middle, last = view.plain_cuts if len(view.plain_cuts) > 1 else view.plain_cuts * 2
    for cut in [*middle, last]:
        yield from _difference(view, cut, "pairwise", first, most=0)
    for cut in middle:
        yield from _difference(view, cut, "pairwise", last, least=0)


def correlation_falls(view: View) -> Iterator[Effect]:
    for cut in view.plain_cuts:
        yield from _difference(view, cut, "newcomer", "M = 2", most=0)


def confidence_order(view: View) -> Iterator[Effect]:
    for shallow, deep in pairwise(view.plain_cuts):
        yield from _difference(view, deep, "mean_accuracy_pct", shallow, least=0)
    yield from _difference(view, "SE-3", "mean_accuracy_pct", "DE", least=-CLOSE_POINTS, most=CLOSE_POINTS)


def best_p(view: View) -> Iterator[Effect]:
    """How much error the paper's p adds to the best one's. Only the paper's recipe can tell, as p depends on it."""
    telling = view.about["recipe"]["name"] == "paper"
    choices = view.with_intervals("choice")
    for row in choices.itertuples():
        if row.p == paper.DROP_PROBABILITIES.get((view.about["dataset"], row.method)):
            low, high = (row.low, row.high) if telling else (math.nan, math.nan)
            if telling and row.chosen:  # it may have won by luck, so ask how much better a rival could be
                rivals = choices[(choices["method"] == row.method) & ~choices["chosen"]]
                high = (-rivals["low"]).clip(lower=0).max()
            name = f"{row.method}: extra error (%) at p = {row.p:g}"
            yield Effect(name, row.above_best, low, high, most=0.1, in_paper=0)


def toy_repaired(view: View) -> Iterator[Effect]:
    """The NLLs span orders of magnitude and may be negative, so seeds are compared by asinh: a logarithm for both."""
    nll = view.table("metrics").query("split == 'test'").set_index(["method", "members", "seed"])["nll"].sort_index()
    theirs = np.arcsinh(paper.regression().set_index(["method", "members"])["test"] + 0.5 * math.log(2 * math.pi))
    for cut in view.plain_cuts:
        m = view.largest(cut)
        changes = np.arcsinh(nll[cut, m]) - np.arcsinh(nll[cut, 1])
        in_paper = theirs.get((cut, m), math.nan) - theirs.get((cut, 1), math.nan)
        name = f"asinh of the NLL: {cut} at M = {m}, minus one network"
        yield Effect(name, *of_repeats(changes.to_numpy()), most=0, in_paper=in_paper)


def _difference(
    view: View, cut: str, score: str, against: str, least: float = -math.inf, most: float = math.inf
) -> Iterator[Effect]:
    """At the largest M that both sides have."""
    table = view.with_intervals("differences")
    wanted = table[(table[["method", "score", "against"]] == [cut, score, against]).all(axis=1)]
    too_short = view.is_short and verdicts.depends_on_length(score, cut, against)
    for row in wanted.nlargest(1, "members").itertuples() if len(wanted) else []:
        name = f"{words.of_score(score)}: {cut} at M = {row.members}, minus {words.of_reference(against)}"
        in_paper = view.papers_gain(cut, row.members, against) if score == "error_pct" else math.nan
        yield Effect(name, row.difference, row.low, row.high, least, most, too_short, in_paper)
