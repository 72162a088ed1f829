"""Reads streams. A stream is a `Dataset`, a `DataLoader` or any collection of (x, y) batches."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, SequentialSampler

from ..support.runtime import seeded
from .named import NamedTensors, labels_in

log = logging.getLogger("subens")

Check = Callable[[Any, Any, int], tuple[Tensor, Tensor]]
"""Turns (x, y, the number of the batch's first row) into checked tensors. Error messages use the row number."""


def as_loader(data: Any, batch_size: int, shuffle: bool) -> Iterable[Any]:
    if isinstance(data, Dataset):
        if isinstance(data, Sized) and not len(data):
            raise ValueError("the data set is empty")
        return DataLoader(data, batch_size, shuffle=shuffle and not isinstance(data, IterableDataset))
    if isinstance(data, Iterator):
        raise TypeError("an iterator can be read only once: pass a Dataset, a DataLoader or a list of (x, y) batches")
    if hasattr(data, "shape") or not isinstance(data, Iterable) or isinstance(data, str):
        raise TypeError(f"pass x and y, a Dataset or a DataLoader, not only a {type(data).__name__}")
    return data


def is_list_of_batches(data: Any) -> bool:
    """Whether `data` is a list of batches, rather than a list of rows or one pair (x, y)."""
    last = data[-1] if isinstance(data, tuple | list) and data else None
    if isinstance(last, tuple | list) and len(last) == 2:
        return isinstance(last[0], Mapping) or np.ndim(last[0]) > max(1, np.ndim(last[1]))
    return isinstance(last, Mapping)


def as_pair(validation: Any) -> tuple[Any, Any]:
    """Return (x, y) for a pair of arrays, and (validation, None) for a stream or a table."""
    if isinstance(validation, tuple | list) and len(validation) == 2 and not is_list_of_batches(validation):
        return validation[0], validation[1]
    return validation, None


def warn_of_disorder(loader: Any) -> None:
    """Warn if a loader reorders or drops rows, because the predictions would then not line up with its data set."""
    if not isinstance(loader, DataLoader):
        return
    batches = loader.batch_sampler
    sampler = loader.sampler if batches is None else getattr(batches, "sampler", batches)
    is_fixed = isinstance(sampler, SequentialSampler | Sequence) or isinstance(loader.dataset, IterableDataset)
    if not is_fixed or not loader.in_order:
        log.warning("This DataLoader shuffles or samples, so the predictions are not in the order of its data set.")
    if getattr(batches, "drop_last", False):
        log.warning("This DataLoader has drop_last=True, so the last rows may get no prediction.")


def pairs(loader: Iterable[Any], check: Check) -> Iterator[tuple[Tensor, Tensor]]:
    row = 0
    for batch in loader:
        if isinstance(batch, Mapping) and labels_in(batch) is not None:
            batch = batch, labels_in(batch)
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise TypeError(
                "each batch must be a pair (x, y), or a mapping with 'labels', "
                f"but the one at row {row} is a {type(batch).__name__}"
            )
        x, y = check(batch[0], batch[1], row)
        row += len(x)
        yield x, y


def check_all(loader: Iterable[Any], check: Check) -> tuple[list[int], Tensor]:
    """Read a stream once, so that a bad row is found before training. Return the batch sizes and all the targets."""
    targets = [y.clone() for _, y in pairs(loader, check)]
    return [len(y) for y in targets], torch.cat(targets) if targets else torch.empty(0)


def first_inputs(x: Any, y: Any) -> Any:
    """Return inputs to use as an example: `x` itself, or the first batch of the stream `x` if `y` is None."""
    if y is not None:
        return x
    with seeded(0):
        for inputs, _ in pairs(as_loader(x, 2, shuffle=False), lambda inputs, targets, row: (inputs, targets)):
            return inputs
    raise ValueError("the data set is empty")


def draw(x: Any, y: Any, check: Check, most: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """Sample up to `most` rows, in random order, as one batch. About twice as many are held in memory at most.

    Each row gets a random key, and the rows with the lowest keys are kept. A stream of mappings is sampled in whole
    batches instead, because its batches may differ in sequence length.
    """
    kept: list[tuple[Tensor, ...]] = []
    whole: list[tuple[Any, ...]] = []

    def lowest() -> tuple[Tensor, ...]:
        keys, *columns = map(torch.cat, zip(*kept, strict=True))
        rows = keys.argsort()[:most]
        return keys[rows], *(column[rows] for column in columns)

    with seeded(seed):
        for inputs, targets in pairs([(x, y)] if y is not None else as_loader(x, 64, shuffle=False), check):
            if isinstance(inputs, NamedTensors) and y is not None:
                rows = torch.randperm(len(inputs))[:most]
                return [(inputs[rows], targets[rows])]
            if isinstance(inputs, NamedTensors):
                whole = sorted([*whole, (float(torch.rand(())), inputs, targets)], key=lambda part: part[0])
                while sum(len(part[2]) for part in whole) > most and len(whole) > 2:
                    whole.pop()
                continue
            kept.append((torch.rand(len(inputs)), inputs.cpu(), targets))
            if sum(len(part[0]) for part in kept) > 2 * most:
                kept = [lowest()]
    return [(inputs, targets) for _, inputs, targets in (whole or [lowest()])]
