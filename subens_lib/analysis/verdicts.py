"""The one rule by which an interval becomes a verdict."""

import math

import pandas as pd

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell at this scale"
TOO_SHORT = "cannot tell from a short run"
"""A head trains for all its epochs on a finished trunk, so until learning ends it has had twice DE's training."""
ROUNDING = 2e-5
"""Published logits are float16, which moves a score by up to this."""
MARGINS = {"error_pct": 0.5, "nll": 0.02}
"""To match DE, a score may be worse by this much."""


def verdict(low: float, high: float, least: float = -math.inf, most: float = math.inf) -> str:
    """Whether a quantity with this interval lies between `least` and `most`. With no interval, nobody can tell."""
    if least + ROUNDING < low and high < most - ROUNDING:
        return HOLDS
    if high < least - ROUNDING or low > most + ROUNDING:
        return FAILS
    return UNKNOWN


def side(low: float, high: float, of: float = 0, below: str = "lower", above: str = "higher") -> str:
    return {HOLDS: below, FAILS: above, UNKNOWN: "cannot tell"}[verdict(low, high, most=of)]


def depends_on_length(score: str, method: str, against: str) -> bool:
    """Whether this comparison is one of quality between DE and a method with a trunk."""
    cuts = [name.split()[0] for name in (method, against)]  # a user's method is named like "DE Smooth"
    with_de = "DE" in cuts and not against.startswith("M = ") and not method.startswith("MC-")
    return with_de and score not in ("newcomer", "pairwise", "disagreement_pct")


def of_targets(targets: pd.DataFrame, short: bool) -> pd.DataFrame:
    """`targets.csv` with its results. The first release's had no margins, and passed any interval that was wide."""
    margins = {f"{score} minus DE's": f"below {margin}" for score, margin in MARGINS.items()}
    goals, results = targets["score"].map(margins).fillna(targets["goal"]), []
    for row, goal in zip(targets.itertuples(), goals, strict=True):
        direction, limit = goal.split()
        words = ("met", "missed") if direction == "below" else ("missed", "met")
        results.append(TOO_SHORT if short and "DE's" in row.score else side(row.low, row.high, float(limit), *words))
    return targets.assign(goal=goals, result=results)
