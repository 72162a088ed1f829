"""Finds rows that are copies of each other, so that a network is never calibrated on what it has learnt.

Two rows can also be equal by chance, as they often are in a table of three yes-or-no columns. So a row counts as a copy
only if it equals another in its inputs and its target, and a new row would be unlikely to equal it.
"""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..support.runtime import as_input
from .inputs import as_tensor
from .named import tensors_of

PARTS = 8
"""The columns are dealt into this many parts, and each part gets a hash. A wide row then needs little memory."""
SPLIT_CHANCE = 0.25
"""Equal rows stay in one split if their chance of being equal is below this."""
COPY_CHANCE = 0.025
"""`calibrate` takes a row for a copy below this chance. It is lower, so that `calibrate` accepts such a split."""
FEW_INPUTS = 16
"""With no more than this many different inputs, any of them can come again by chance."""
MIN_EXPECTED_NEW = 40
"""A shortage of new rows counts as evidence only if at least this many were expected."""
log = logging.getLogger("subens")


def copy_groups(x: Any, y: Any) -> np.ndarray:
    """Return a group number (N,) for each row of `x` (N, columns) with its target in `y` (N,).

    Rows have the same number if they are copies of each other. The numbers run from 0 without gaps.
    """
    targets = np.asarray(y)
    if targets.dtype.kind not in "biuf":
        targets = pd.factorize(targets)[0]
    hashes = hash_rows(as_tensor(x, "x"), as_tensor(targets, "y"))
    groups = pd.factorize(_joined(hashes))[0]
    own_numbers = len(groups) + np.arange(len(groups))
    return pd.factorize(np.where(_chances(hashes) < SPLIT_CHANCE, groups, own_numbers))[0]


def hash_rows(x: Tensor, y: Tensor) -> np.ndarray:
    """Return hashes (N, PARTS + 1) of a batch: one for each part of the inputs, and the last for the target.

    Values are compared in float32. Zeros at the end of a row, and tokens that a mask hides, do not change its hashes.
    """
    hashes = np.zeros((len(y), PARTS + 1), dtype=np.uint64)
    hashes[:, PARTS] = _bits(y)
    tensors = tensors_of(x)
    mask = tensors.get("attention_mask")
    for number, (_, tensor) in enumerate(sorted(tensors.items())):
        if mask is not None and mask.shape == tensor.shape:
            tensor = tensor * mask
        columns = math.prod(tensor.shape[1:])
        factors = _scrambled(np.arange(1, columns + 1, dtype=np.uint64) + np.uint64(number << 40)) | np.uint64(1)
        step = max(1, 100_000 // max(1, columns))
        for start in range(0, len(y), step):
            block = as_input(tensor[start : start + step])
            products = _bits(block).reshape(len(block), columns) * factors
            for part in range(min(PARTS, columns)):
                hashes[start : start + step, part] += products[:, part::PARTS].sum(1)
    return hashes


@dataclass(frozen=True)
class SeenRows:
    """Remembers the rows of one call of `fit`, including its validation rows.

    Attributes:
        digests: A hash of all the training rows, and one of all the validation rows. Their order does not matter.
        rows: The rows' sorted hashes. They would tell whether a person is in the data, so no file or pickle holds them.
        distinctive: Those of `rows` that a new row is unlikely to equal.
        new_share: The share of new rows that is expected to equal none of `rows`.
    """

    digests: list[str]
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    distinctive: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    new_share: float = 0.0

    @classmethod
    def of(cls, training: np.ndarray, validation: np.ndarray | None = None) -> Self:
        """Remember the rows for which `hash_rows` gave these hashes."""
        hashes = training if validation is None else np.concatenate([training, validation])
        rows = _joined(hashes)
        is_distinctive = _chances(hashes) < COPY_CHANCE
        digests = []
        for part in (slice(len(training)), slice(len(training), None)):
            if 2 * is_distinctive[part].sum() > len(rows[part]):
                digests.append(_digest(np.unique(rows[part])))
        if _counts_are_distinctive(rows[: len(training)]):
            digests.append(_digest(rows[: len(training)]))
        # Good and Turing's estimate: a new row is unlike all others as often as an old one is.
        return cls(digests, np.unique(rows), np.unique(rows[is_distinctive]), float(np.mean(_counts(rows) == 1)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.digests,)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def are_copies(hashes: np.ndarray, fits: Sequence[SeenRows]) -> np.ndarray:
    """Tell which rows (N,) are copies of rows that were seen in one of the `fits`, from their `hash_rows`."""
    rows = _joined(hashes)
    is_copy = np.zeros(len(rows), dtype=bool)
    for seen in fits:
        is_copy |= _among(rows, seen.distinctive)
    return is_copy


def refuse_seen(hashes: np.ndarray, fits: Sequence[SeenRows]) -> None:
    """Raise ValueError if all or most of the rows with these hashes were seen in the `fits`."""
    rows = _joined(hashes)
    digests = {_digest(rows), _digest(np.unique(rows))}
    copies = are_copies(hashes, fits).sum()
    for seen in fits:
        # Each row may be equal by chance, and yet far too many of them be equal.
        expected_new = seen.new_share * len(rows)
        too_few_new = expected_new >= MIN_EXPECTED_NEW and (~_among(rows, seen.rows)).sum() < expected_new / 2
        if too_few_new or 2 * copies > len(rows) or digests.intersection(seen.digests):
            raise ValueError(
                "all or most of these rows were used by fit, for training or validation, or are copies of such rows. "
                "They would make the ensemble too sure: calibrate on rows that fit has not seen"
            )
    if copies:
        log.info("%d of the %d rows were used by fit, so they do not calibrate.", copies, len(rows))


def _among(rows: np.ndarray, sorted_rows: np.ndarray) -> np.ndarray:
    return sorted_rows.searchsorted(rows, "right") > sorted_rows.searchsorted(rows, "left")


def _chances(hashes: np.ndarray) -> np.ndarray:
    """Estimate for each row how many rows of a second data set of this size would equal it by chance."""
    size = max(1, len(hashes))
    repeats = _counts(_joined(hashes))
    input_repeats = _counts(_joined(hashes[:, :PARTS]))
    shares = [_counts(part) / size for part in hashes.T]
    if_independent = size * math.prod(shares)
    # Columns can depend on each other, as the properties of a product do. Equal inputs with different targets show it.
    has_few_inputs = round(np.sum(1 / input_repeats)) <= FEW_INPUTS
    dependence = 1.0 if has_few_inputs else np.mean(input_repeats > repeats)
    if_dependent = dependence * input_repeats * shares[PARTS]
    # Chance repeats some rows more often than others. It does not leave all rows single, or repeat each four times.
    distinct_rows = np.bincount(repeats, minlength=size + 2) / np.arange(size + 2).clip(min=1)
    from_repeats = repeats * (distinct_rows[repeats + 1] + 1) / distinct_rows[repeats]
    return np.minimum(np.maximum(if_independent, if_dependent), from_repeats)


def _counts_are_distinctive(rows: np.ndarray) -> bool:
    """Whether a second data set is very unlikely to hold each of these rows exactly as often."""
    counts = torch.from_numpy(np.unique(rows, return_counts=True)[1]).double()
    multinomial = torch.distributions.Multinomial(len(rows), counts, validate_args=False)
    return bool(multinomial.log_prob(counts) < math.log(1e-8))


def _counts(values: np.ndarray) -> np.ndarray:
    """Return how often each of the values occurs among them."""
    codes = pd.factorize(values)[0]
    return np.bincount(codes)[codes]


def _bits(values: Tensor) -> np.ndarray:
    floats = values.detach().cpu().float() + 0.0  # Adding zero turns -0 into 0.
    return floats.numpy().view(np.uint32).astype(np.uint64)


def _joined(hashes: np.ndarray) -> np.ndarray:
    """Combine the hashes (N, parts) of each row into one."""
    joined = np.zeros(len(hashes), dtype=np.uint64)
    for part in hashes.T:
        joined = _scrambled(joined + part + np.uint64(1))
    return joined


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """Mix the bits of each number, as the random number generator SplitMix64 does."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def _digest(rows: np.ndarray) -> str:
    return hashlib.sha256(np.sort(rows).astype("<u8").tobytes()).hexdigest()[:16]
