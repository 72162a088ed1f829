"""Split conformal prediction, which gives each input a set of classes that is likely to hold the true one.

A score says how badly a class is predicted for an input. A class is in a set if its score is within a limit, and the
limits come from the scores of the true classes in a calibration set.
"""

import math
from typing import Any

import torch
from torch import Tensor

from . import arrays

FEW_CLASSES = 3
"""This many classes can be in every set, if they have too few calibration rows. More would make the sets useless."""


def conformal_threshold(probs: Any, labels: Any, level: float = 0.95) -> float:
    """Return the threshold t of split conformal prediction, from `probs` (N, C) and `labels` (N,) of a validation set.

    A new example's true class has a probability of t or more, with probability `level` or more. That holds on average
    over examples like these. Pass the examples of one class to get the threshold that `conformal_sets` gives that
    class. If N is too small for this level, t is 0.
    """
    probs, labels = arrays.probs_and_labels(probs, labels)
    scores = -probs.gather(1, labels[:, None])[:, 0]
    return max(0.0, -score_limit(scores.sort().values, level))


def conformal_sets(probs: Any, labels: Any, new_probs: Any, level: float = 0.9) -> Tensor:
    """Return the sets for `new_probs` (K, C), from `probs` (N, C) and `labels` (N,) of a validation set.

    These are the sets of a calibrated `SubEnsemble`. Each class with enough examples has its own threshold, the rarer
    classes share one, and a set always holds the likeliest class.

    Returns:
        (K, C) of bool, which is True for the classes in each new example's set.
    """
    probs, labels = arrays.probs_and_labels(probs, labels)
    new_probs = arrays.probs(new_probs).cpu().double()
    if new_probs.shape[1] != probs.shape[1]:
        raise ValueError(f"probs has {probs.shape[1]} classes, but new_probs has {new_probs.shape[1]}")
    scores, order = log_odds_against(probs.log()).gather(1, labels[:, None])[:, 0].sort()
    return sets_within(new_probs.log(), class_limits(scores, labels[order], probs.shape[1], level))


def rows_needed(level: float) -> int:
    """Return the fewest calibration rows that can support this level, such as 9 for 0.9."""
    return max(1, math.ceil(arrays.level(level) / (1 - level) - 1e-6))


def score_limit(scores: Tensor, level: float) -> float:
    """Return the score that a new row stays within, with probability `level` or more.

    The `scores` (N,) of the calibration rows are in rising order. If they are too few, the limit is infinite.
    """
    if len(scores) < rows_needed(level):
        return math.inf
    rank = math.ceil((len(scores) + 1) * level - 1e-9)  # The margin absorbs the rounding of the product.
    return float(scores[min(max(1, rank), len(scores)) - 1])


def class_limits(scores: Tensor, labels: Tensor, classes: int, level: float) -> Tensor:
    """Return a limit (C,) for each class, from the rising `scores` (N,) of the calibration rows and their `labels`."""
    counts = labels.bincount(minlength=classes)
    scores_by_class = scores[labels.argsort(stable=True)].split(counts.tolist())
    limits = torch.tensor([score_limit(own, level) for own in scores_by_class], dtype=torch.float64)

    needed = rows_needed(level)
    is_rare = counts < needed
    rare_scores = scores[is_rare[labels]]
    if len(rare_scores) >= needed or len(scores) < needed:
        limits[is_rare] = score_limit(rare_scores, level)
    elif 2 * len(rare_scores) >= needed or is_rare.sum() > FEW_CLASSES:
        # The rare classes have too few rows even together. They get the most lenient limit that the rows suggest.
        limits[is_rare] = torch.cat([rare_scores, limits[~is_rare]]).max()
    return limits


def sets_within(log_probs: Tensor, limits: Tensor | float) -> Tensor:
    """Return the sets (N, C) of the classes whose score is within their limit. The likeliest class is always in."""
    sets = log_odds_against(log_probs) <= limits
    return sets.scatter(1, log_probs.argmax(1, keepdim=True).cpu(), True)


def log_odds_against(log_probs: Tensor) -> Tensor:
    """Return log((1 - p) / p) from `log_probs` (N, C). This is the conformal score of each class.

    It orders the classes as 1 - p does, but it still tells apart probabilities that round to 1.
    """
    log_probs = log_probs.cpu().double()
    is_top = torch.zeros_like(log_probs, dtype=torch.bool).scatter(1, log_probs.argmax(1, keepdim=True), True)
    others = log_probs.masked_fill(is_top, -math.inf)
    # For the likeliest class, 1 - p is summed from the other classes, because the subtraction could round to zero.
    log_complement = torch.where(is_top, others.logsumexp(1, keepdim=True), (-others.exp()).log1p())
    return log_complement - log_probs
