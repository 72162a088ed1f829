"""Data that is read a batch at a time: a `Dataset`, a `DataLoader` or any collection of (x, y) batches."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..support.runtime import seeded

Check = Callable[[Any, Any, int], tuple[Tensor, Tensor]]
"""(x, y, the number of the first row) to checked tensors."""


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


def pairs(loader: Iterable[Any], check: Check) -> Iterator[tuple[Tensor, Tensor]]:
    row = 0
    for batch in loader:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise TypeError(f"each batch must be a pair (x, y), but the one at row {row} is a {type(batch).__name__}")
        x, y = check(batch[0], batch[1], row)
        row += len(x)
        yield x, y


def survey(loader: Iterable[Any], check: Check) -> tuple[list[int], Tensor]:
    """Read everything once, so that a bad row stops the work before it starts. Gives the batches' sizes and targets."""
    targets = [y.clone() for _, y in pairs(loader, check)]
    return [len(y) for y in targets], torch.cat(targets) if targets else torch.empty(0)


def first_inputs(x: Any, y: Any) -> Any:
    """An example batch of arrays `x` and `y`, or with `y` None, of a stream."""
    if y is not None:
        return x[:2]
    with seeded(0):
        for inputs, _ in pairs(as_loader(x, 2, shuffle=False), lambda inputs, targets, row: (inputs, targets)):
            return inputs
    raise ValueError("the data set is empty")


def draw(x: Any, y: Any, check: Check, most: int, seed: int) -> tuple[Tensor, Tensor]:
    """Up to `most` rows at random, in random order. No more than twice as many are held at once."""
    kept: list[tuple[Tensor, ...]] = []

    def lowest() -> tuple[Tensor, ...]:
        keys, *columns = map(torch.cat, zip(*kept, strict=True))
        rows = keys.argsort()[:most]
        return keys[rows], *(column[rows] for column in columns)

    with seeded(seed):
        for inputs, targets in pairs([(x, y)] if y is not None else as_loader(x, 64, shuffle=False), check):
            kept.append((torch.rand(len(inputs)), inputs.cpu(), targets))
            if sum(len(part[0]) for part in kept) > 2 * most:
                kept = [lowest()]
    _, inputs, targets = lowest()
    return inputs, targets
