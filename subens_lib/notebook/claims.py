"""The claims under the name by which the notebooks know them."""

from ..analysis.claims import *  # noqa: F403
