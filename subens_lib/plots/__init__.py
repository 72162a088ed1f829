"""Each plot takes one experiment's tables and gives a `Scene`: a figure, and the sliders that move it."""

from .advice import advice
from .confidence import by_members, risk, threshold
from .correlation import pairs, similarity
from .cost import budget, latency
from .network import network
from .ood import detection, scaling
from .quality import gains, quality, reliability
from .toy import bands, toy_nll
from .tuning import tuning

__all__ = [
    "advice",
    "bands",
    "budget",
    "by_members",
    "detection",
    "gains",
    "latency",
    "network",
    "pairs",
    "quality",
    "reliability",
    "risk",
    "scaling",
    "similarity",
    "threshold",
    "toy_nll",
    "tuning",
]
