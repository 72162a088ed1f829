"""What the notebooks share: their parameters, their results, the slider panel and some tables for reading."""

from . import summaries
from .panel import Panel
from .parameters import read_parameters
from .study import Study

__all__ = ["Panel", "Study", "read_parameters", "summaries"]
