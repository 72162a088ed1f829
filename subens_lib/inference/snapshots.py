"""Notices any change to a network, so that neither its fast copy nor its calibration outlives it.

A write through `.data` or NumPy leaves no trace but the new values. So a snapshot keeps a copy of the weights, and
compares every byte.
"""

import operator
from typing import Any

import torch
from torch import Tensor, nn

_REGISTERS = ("_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks")
_USUAL_ATTRIBUTES = set(vars(nn.Module()))


class Snapshot:
    """Records a module's submodules, their hooks and settings, and its tensors.

    Args:
        module: The module. Its own attributes are not watched, but those of its submodules are.
        with_values: Whether to record the values of the tensors too. This takes as much memory as they do.
    """

    def __init__(self, module: nn.Module, with_values: bool) -> None:
        parts = list(module.modules())
        settings = [value for part in parts[1:] for name, value in vars(part).items() if name not in _USUAL_ATTRIBUTES]
        self._containers: list[Any] = [
            *(getattr(part, register) for part in parts for register in _REGISTERS),
            *map(vars, parts[1:]),
            *(value for value in settings if type(value) in (list, dict)),
            *(vars(value) for value in settings if type(getattr(value, "__dict__", None)) is dict),
        ]
        self._contents = [list(own) if isinstance(own, list) else dict(own) for own in self._containers]

        found = (*module.parameters(), *module.buffers(), *settings)
        self._tensors = [value for value in found if isinstance(value, Tensor) and value.layout == torch.strided]
        self._places = self._current_places()
        self._description = repr(module) if with_values else None
        memory = {id(tensor): _bytes_of(tensor) for tensor in self._tensors} if with_values else {}
        copies = {
            key: bytearray(view) if isinstance(view, memoryview) else view.clone() for key, view in memory.items()
        }
        self._views = [view for view in memory.values() if isinstance(view, memoryview)]
        self._copies = [copy for copy in copies.values() if isinstance(copy, bytearray)]
        self._others = [(own, copies[id(own)]) for own in self._tensors if isinstance(copies.get(id(own)), Tensor)]
        self._weights = {name: copies.get(id(own)) for name, own in module.state_dict(keep_vars=True).items()}

    def is_current(self) -> bool:
        """Whether the module is still as it was."""
        try:
            if self._containers != self._contents or self._current_places() != self._places:
                return False
        except (RuntimeError, ValueError):  # A tensor or an array was replaced, so `!=` has no single answer.
            return False
        if not all(map(operator.eq, self._copies, self._views)):
            return False
        return all(_equal(_bytes_of(tensor), copy) for tensor, copy in self._others)

    def same_network(self, other: "Snapshot") -> bool:
        """Whether two snapshots with values have the same layers and weights, even if those are other objects."""
        if self._description != other._description or self._weights.keys() != other._weights.keys():
            return False
        return all(_equal(values, other._weights[name]) for name, values in self._weights.items())

    def _current_places(self) -> list[Any]:
        return [*map(Tensor.data_ptr, self._tensors), *map(Tensor.stride, self._tensors)]


def _bytes_of(tensor: Tensor) -> Any:
    """Return a view of the tensor's own memory, which is the quickest to compare, or else a tensor of its bytes."""
    in_memory_order = tensor.detach().permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    flat = in_memory_order.contiguous().view(-1)
    data = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
    return data.numpy().data if tensor.is_cpu and in_memory_order.is_contiguous() else data


def _equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    return (
        first.device == second.device and torch.equal(first, second) if isinstance(first, Tensor) else first == second
    )
