"""A batch of several named input tensors, as a Hugging Face model takes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

LABEL_KEYS = ("labels", "label")


class NamedTensors:
    """Tensors with the same number of rows. It has the few tensor methods needed to be used in place of a batch."""

    ndim = 0
    dtype = None

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self._first = next(iter(tensors.values()))

    @property
    def shape(self) -> tuple[Any, ...]:
        return len(self), *((name, tuple(tensor.shape[1:])) for name, tensor in sorted(self.tensors.items()))

    @property
    def device(self) -> torch.device:
        return self._first.device

    def __len__(self) -> int:
        return len(self._first)

    def __getitem__(self, rows: Any) -> Any:
        return self.each(lambda tensor: tensor[rows])

    def each(self, change: Callable[[Tensor], Tensor]) -> Any:
        return NamedTensors({name: change(tensor) for name, tensor in self.tensors.items()})

    def to(self, device: torch.device, copy: bool = False) -> Any:
        return self.each(lambda tensor: tensor.to(device, copy=copy))

    def clone(self) -> Any:
        return self.each(torch.clone)

    def is_floating_point(self) -> bool:
        return False


def labels_in(batch: Mapping[str, Any]) -> Any:
    return next((batch[key] for key in LABEL_KEYS if key in batch), None)


def tensors_of(x: Tensor | NamedTensors) -> dict[str, Tensor]:
    return x.tensors if isinstance(x, NamedTensors) else {"x": x}


def each(x: Tensor | NamedTensors, change: Callable[[Tensor], Tensor]) -> Tensor:
    return x.each(change) if isinstance(x, NamedTensors) else change(x)
