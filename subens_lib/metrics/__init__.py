"""Scores of predictions and of their uncertainty.

M is the number of members, N of examples and C of classes. Arguments are tensors or NumPy arrays of any float type.
`logits` is (M, N, C), `probs` is (N, C), and `labels`, `mean`, `variance` and `targets` are (N,). A result for each
example is a tensor, and a score of the whole set is a float. Logarithms are natural.

Example:
    >>> logits = [[[2.0, 0.0]], [[0.0, 2.0]]]  # Two members disagree on one example.
    >>> round(nll(pool(logits), labels=[0]), 3)
    0.693
"""

from .confidence import accuracy_against_confidence, apply_temperature, ece, fit_temperature, reliability
from .conformal import conformal_sets, conformal_threshold
from .detection import aupr, auroc, fpr_at_95_tpr
from .diversity import correlation, disagreement
from .intervals import difference
from .pooling import aleatoric_entropy, entropy, mutual_information, pool, pool_gaussians
from .pooling import mean_and_variance as mean_and_variance
from .scores import brier, coverage, error_pct, gaussian_nll, nll, nll_one_vs_rest
from .scores import gaussian_nlls as gaussian_nlls
from .scores import per_example as per_example

__all__ = [
    "accuracy_against_confidence",
    "aleatoric_entropy",
    "apply_temperature",
    "aupr",
    "auroc",
    "brier",
    "conformal_sets",
    "conformal_threshold",
    "correlation",
    "coverage",
    "difference",
    "disagreement",
    "ece",
    "entropy",
    "error_pct",
    "fit_temperature",
    "fpr_at_95_tpr",
    "gaussian_nll",
    "mutual_information",
    "nll",
    "nll_one_vs_rest",
    "pool",
    "pool_gaussians",
    "reliability",
]
