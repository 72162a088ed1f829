"""What the notebooks share: their parameters, their results, the sliders, and tables with captions."""

import gc

import pandas as pd

from .panel import Panel, explore
from .parameters import read_parameters, without_traceback
from .study import Study
from .table import Table

__all__ = ["Panel", "Study", "Table", "explore", "read_parameters", "without_traceback"]

pd.set_option("display.html.use_mathjax", False)  # a class such as "$5 to $10" is not a formula
# Each step of a slider discards a set of axes, which soon starts Python's garbage collector. Searching all the objects
# of torch and pandas would stall that step for about 200 ms. They live as long as the process, so it may skip them.
gc.freeze()
