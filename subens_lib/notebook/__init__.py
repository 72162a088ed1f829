"""What the notebooks share: their parameters, their results, the sliders, and tables with captions."""

import pandas as pd

from .panel import Panel, explore
from .parameters import read_parameters, without_traceback
from .study import Study
from .table import Table

__all__ = ["Panel", "Study", "Table", "explore", "read_parameters", "without_traceback"]

pd.set_option("display.html.use_mathjax", False)  # a class such as "$5 to $10" is not a formula
