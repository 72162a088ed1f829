"""The figures that several notebooks share. `Plot` turns any drawing function into such a figure."""

from .plot import Plot
from .quality import gains, quality

__all__ = ["Plot", "gains", "quality"]
