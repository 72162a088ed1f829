"""Reads streams. A stream is a `Dataset`, a `DataLoader` or any collection of (x, y) batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torch.utils.data import sampler as samplers

from ..support.runtime import seeded
from .copies import hash_rows
from .named import NamedTensors, labels_in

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
    if isinstance(last, tuple | list) and len(last) >= 2:
        return isinstance(last[0], Mapping) or np.ndim(last[0]) > max(1, np.ndim(last[-1]))
    return isinstance(last, Mapping)


def as_pair(validation: Any) -> tuple[Any, Any]:
    """Return (x, y) for a pair of arrays, and (validation, None) for a stream or a table."""
    if isinstance(validation, tuple | list) and len(validation) == 2 and not is_list_of_batches(validation):
        return validation[0], validation[1]
    return validation, None


def in_order(loader: Iterable[Any]) -> Iterable[Any]:
    """Return a loader like this one that drops no row, and keeps the order of its data set."""
    if not isinstance(loader, DataLoader):
        return loader
    if isinstance(loader.dataset, IterableDataset):
        if not loader.drop_last and loader.num_workers < 2:
            return loader
        # Several workers would take turns with their shares of the rows.
        return DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn)
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    sampler = _ordered(getattr(loader, name))
    if sampler is getattr(loader, name) and loader.in_order:
        return loader
    kept = ("num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context")
    options = {key: getattr(loader, key) for key in kept} | {name: sampler}
    return DataLoader(loader.dataset, None if name == "sampler" else 1, **options)


def _ordered(sampler: Any) -> Any:
    """Return `sampler` if it has a fixed order and drops nothing, or else one that does."""
    if type(sampler) is samplers.BatchSampler:
        rows = _ordered(sampler.sampler)
        is_whole = rows is sampler.sampler and not sampler.drop_last
        return sampler if is_whole else samplers.BatchSampler(rows, sampler.batch_size, drop_last=False)
    if isinstance(sampler, samplers.SequentialSampler | Sequence | np.ndarray | Tensor):
        return sampler
    if isinstance(sampler, samplers.SubsetRandomSampler):
        return sorted(map(int, sampler.indices))
    if isinstance(sampler, samplers.RandomSampler):
        return range(len(sampler.data_source))
    if isinstance(sampler, samplers.WeightedRandomSampler):
        return range(len(sampler.weights))
    raise ValueError(
        f"this DataLoader's {type(sampler).__name__} may move or drop rows, so the predictions might not line up with "
        "the data set. Pass the data set itself, or a DataLoader without that sampler"
    )


def inputs_of(batch: Any) -> Any:
    """Return the inputs of a batch that may also hold targets. Any further input would be lost, so it is refused."""
    if not isinstance(batch, tuple | list):
        return batch
    if len(batch) > 2 or (len(batch) == 2 and math.prod(getattr(batch[1], "shape", ())[1:]) > 1):
        raise TypeError(
            "each batch must be x, or a pair (x, y) with one target for each row. "
            "Put several inputs, such as ids and a mask, into a mapping"
        )
    return batch[0]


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


def check_all(loader: Iterable[Any], check: Check) -> tuple[list[int], Tensor, np.ndarray]:
    """Read a stream once, so that a bad row is found before training.

    Returns:
        The sizes of the batches, all the targets, and the hashes of all the rows.
    """
    batches = [(y.clone(), hash_rows(x, y)) for x, y in pairs(loader, check)]
    if not batches:
        return [], torch.empty(0), np.empty(0)
    targets, hashes = zip(*batches, strict=True)
    return [len(y) for y in targets], torch.cat(targets), np.concatenate(hashes)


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
