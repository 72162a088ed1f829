"""The one rule by which an interval becomes a verdict."""

import math

from ..study.outputs import Outputs
from . import paper

HOLDS = "holds"
FAILS = "does not hold"
UNKNOWN = "cannot tell"
TOO_SHORT = "cannot tell from a short run"
ROUNDING = 2e-5
"""Published logits are stored in float16, which moves a score by up to this much."""


def verdict(low: float, high: float, least: float = -math.inf, most: float = math.inf) -> str:
    """Judge the claim that a quantity lies between `least` and `most`, given its interval from `low` to `high`.

    The claim holds if the whole interval lies inside that range, and it does not hold if the whole interval lies
    outside. Otherwise, or if the interval is NaN, we cannot tell.
    """
    if least + ROUNDING < low and high < most - ROUNDING:
        return HOLDS
    if high < least - ROUNDING or low > most + ROUNDING:
        return FAILS
    return UNKNOWN


def side(low: float, high: float, of: float = 0, below: str = "lower", above: str = "higher") -> str:
    """Say on which side of the value `of` an interval lies: `below`, `above` or "cannot tell"."""
    return {HOLDS: below, FAILS: above, UNKNOWN: UNKNOWN}[verdict(low, high, most=of)]


def too_short_to_judge(outputs: Outputs, method: str, against: str) -> bool:
    """Whether a run is too short to compare the quality of `method` with that of the reference `against`.

    A head trains for all its epochs on a finished trunk, so it has had twice as much training as a member of DE. That
    favours it until both have stopped learning. So a run with fewer epochs than the paper's gets no verdict against DE.
    """
    if against not in outputs.ensembles or outputs.ensembles[method].is_random:
        return False
    involves_de = "DE" in (outputs.ensembles[method].cut, outputs.ensembles[against].cut)
    return involves_de and paper.is_shorter_run(outputs.description)
