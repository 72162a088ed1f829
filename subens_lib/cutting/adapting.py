"""Adapts a user's network so that it maps a batch to logits. Hooks do this, so the weights keep their names."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..data.named import NamedTensors
from ..support.equivalence import agree, dry_run, probe_inputs
from ..support.runtime import copied

BOUNDED = ("softmax", "sigmoid", "tanh", "hardtanh", "relu", "relu6", "softplus", "exp")
NETWORK_ERRORS = (RuntimeError, AssertionError, IndexError, KeyError, ValueError, TypeError, AttributeError)
"""What a network raises for an input that it cannot take."""


class ManualCut(nn.Sequential):
    """A network that the user has already cut into (trunk, head)."""

    @property
    def ends(self) -> tuple[nn.Module, nn.Module]:
        return self[0], self[1]


@dataclass(frozen=True)
class Adapted:
    net: nn.Module
    """A copy of the user's network that returns logits."""
    outputs: int
    ending: str | None
    """The user's last function, if it is in `BOUNDED`. In `net`, a classifier's softmax or sigmoid is undone."""


def adapt(net: nn.Module, example: Tensor, classifies: bool = True) -> Adapted:
    net = copied(net)
    first, last = net.ends if isinstance(net, ManualCut) else (net, net)
    if isinstance(example, NamedTensors):
        first.register_forward_pre_hook(_unpack, with_kwargs=True, prepend=True)
    try:
        returned = dry_run(net, example)
    except NETWORK_ERRORS as error:
        raise ValueError(f"the network cannot take an example of shape {tuple(example.shape)}: {error}") from error
    key = "logits" if _has_logits(returned) else None
    output = _pick(returned, key)
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(example):
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ValueError(
            f"the network must give one tensor of shape (N, outputs) for a batch of N, or an object with such "
            f"`logits`, not {found}. Segmentation and other outputs per pixel or token are not supported"
        )
    keys = {False: key, True: _logits_key_in_training(net, last, example, output)}
    endings = {mode: _final_activation(net, example, mode, keys[mode]) for mode in keys}
    undone = {mode: name for mode, name in endings.items() if classifies and name in ("softmax", "sigmoid")}
    if undone or set(keys.values()) != {None}:
        last.register_forward_hook(_ToLogits(keys, undone))
    return Adapted(net, output.shape[1], endings.get(False))


@dataclass(frozen=True)
class _ToLogits:
    """A forward hook that picks out the logits and undoes a softmax or sigmoid. Its dicts are keyed by `training`."""

    places: dict[bool, Any]
    endings: dict[bool, str]

    def __call__(self, net: nn.Module, inputs: Any, returned: Any) -> Tensor:
        output = _pick(returned, self.places[net.training])
        ending = self.endings.get(net.training)
        if ending == "softmax":
            return output.clamp(min=1e-37).log()
        return output.logit(1e-7) if ending == "sigmoid" else output


def _unpack(net: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A pre-hook that passes named inputs as keyword arguments, or as one dict if `forward` does not accept those."""
    if not args or not isinstance(args[0], NamedTensors):
        return None
    try:
        inspect.signature(net.forward).bind(**args[0].tensors)
    except TypeError:
        return (dict(args[0].tensors),), kwargs
    return (), kwargs | args[0].tensors


def _has_logits(returned: Any) -> bool:
    return "logits" in returned if isinstance(returned, Mapping) else hasattr(returned, "logits")


def _pick(returned: Any, key: Any) -> Any:
    if key is None:
        return returned
    return returned[key] if isinstance(returned, Mapping) or isinstance(key, int) else getattr(returned, key)


def _logits_key_in_training(net: nn.Module, last: nn.Module, example: Tensor, output: Tensor) -> Any:
    """Find the logits among the outputs in training mode, where networks such as GoogLeNet return extra outputs."""
    hook = last.register_forward_pre_hook(lambda root, _: setattr(root, "training", True))
    try:
        returned = dry_run(net, example)  # only the outer module is in training mode, so the logits stay the same
    except NETWORK_ERRORS:
        returned = output
    finally:
        hook.remove()
    if _has_logits(returned):
        return "logits"
    if not isinstance(returned, Mapping | tuple | list):
        return None
    parts = dict(returned) if isinstance(returned, Mapping) else dict(enumerate(returned))
    return next((key for key, part in parts.items() if agree(part, output)), next(iter(parts)))


def _final_activation(net: nn.Module, example: Tensor, training: bool, key: Any) -> str | None:
    """Return the name of the function in `BOUNDED` that produces the network's output, if there is one."""
    try:
        with _LastBounded() as last:
            outputs = [_pick(dry_run(net, x, training), key) for x in probe_inputs(example)]
    except NETWORK_ERRORS:
        return None
    rows = torch.cat(outputs).float()
    if rows.shape[1] > 1 and (rows >= 0).all() and ((rows.sum(1) - 1).abs() < 1e-2).all():
        return "softmax"
    return last.name if last.produced(outputs[-1]) and last.name != "softmax" else None


class _LastBounded(TorchFunctionMode):
    """Records the last call of a function in `BOUNDED`."""

    name: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", "").rstrip("_")) in BOUNDED:
            self.name = name
            self._result, self._values = result, result.flatten().clone()
        return result

    def produced(self, output: Tensor) -> bool:
        if self.name is None or self._result.data_ptr() != output.data_ptr():
            return False
        return torch.equal(self._values, output.flatten())
