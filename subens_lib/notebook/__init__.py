"""What the notebooks share: their parameters, their results, the slider panel and some tables for reading."""

import pandas as pd

from . import summaries
from .panel import Panel
from .parameters import read_parameters
from .study import Study
from .table import Table

__all__ = ["Panel", "Study", "Table", "read_parameters", "summaries"]

pd.set_option("display.html.use_mathjax", False)  # a class such as "$5 to $10" is no formula
