"""Each plot takes one experiment's tables and gives a `Scene`: a figure, and the sliders that move it."""

from .advice import advice
from .better import exit_cost, front
from .confidence import by_members, risk, threshold
from .correlation import pairs, similarity
from .cost import budget, latency
from .network import network
from .ood import detection, scaling
from .quality import gains, quality, reliability
from .toy import bands, toy_nll
from .trust import closeness, conformal, shift
from .tuning import tuning

__all__ = [
    "advice",
    "bands",
    "budget",
    "by_members",
    "closeness",
    "conformal",
    "detection",
    "exit_cost",
    "front",
    "gains",
    "latency",
    "network",
    "pairs",
    "quality",
    "reliability",
    "risk",
    "scaling",
    "shift",
    "similarity",
    "threshold",
    "toy_nll",
    "tuning",
]
