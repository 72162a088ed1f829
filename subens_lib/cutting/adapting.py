"""Make a user's network one that takes a batch to logits, by hooks, which leave the names of its weights alone."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..data.named import Named
from ..support.proofs import agree, probes, trial
from ..support.runtime import copied

BOUNDED = ("softmax", "sigmoid", "tanh", "hardtanh", "relu", "relu6", "softplus", "exp")
NETWORK_ERRORS = (RuntimeError, AssertionError, IndexError, KeyError, ValueError, TypeError, AttributeError)
"""What a network raises for an input that it cannot take."""


class ByHand(nn.Sequential):
    """A (trunk, head) that the user has cut."""

    @property
    def ends(self) -> tuple[nn.Module, nn.Module]:
        return self[0], self[1]


@dataclass(frozen=True)
class Adapted:
    net: nn.Module
    """A copy."""
    outputs: int
    ending: str | None
    """The one of `BOUNDED` in which the user's network ends. A classifier's softmax or sigmoid has been undone."""


def adapt(net: nn.Module, example: Tensor, classifies: bool = True) -> Adapted:
    net = copied(net)
    first, last = net.ends if isinstance(net, ByHand) else (net, net)
    if isinstance(example, Named):
        first.register_forward_pre_hook(_unpack, with_kwargs=True, prepend=True)
    try:
        given = trial(net, example)
    except NETWORK_ERRORS as error:
        raise ValueError(f"the network cannot take an example of shape {tuple(example.shape)}: {error}") from error
    place = "logits" if _has_logits(given) else None
    output = _pick(given, place)
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(example):
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ValueError(
            f"the network must give one tensor of shape (N, outputs) for a batch of N, or an object with such "
            f"`logits`, not {found}. Segmentation and other outputs per pixel or token are not supported"
        )
    places = {False: place, True: _place_in_training(net, last, example, output)}
    endings = {mode: _ending(net, example, mode, places[mode]) for mode in places}
    undone = {mode: name for mode, name in endings.items() if classifies and name in ("softmax", "sigmoid")}
    if undone or set(places.values()) != {None}:
        last.register_forward_hook(_ToLogits(places, undone))
    return Adapted(net, output.shape[1], endings.get(False))


@dataclass(frozen=True)
class _ToLogits:
    """Each field has an entry for training, under True, and one for eval mode."""

    places: dict[bool, Any]
    endings: dict[bool, str]

    def __call__(self, net: nn.Module, inputs: Any, given: Any) -> Tensor:
        output, ending = _pick(given, self.places[net.training]), self.endings.get(net.training)
        if ending == "softmax":
            return output.clamp(min=1e-37).log()
        return output.logit(1e-7) if ending == "sigmoid" else output


def _unpack(net: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """By keyword, unless the network's `forward` takes the dict itself."""
    if not args or not isinstance(args[0], Named):
        return None
    try:
        inspect.signature(net.forward).bind(**args[0].tensors)
    except TypeError:
        return (dict(args[0].tensors),), kwargs
    return (), kwargs | args[0].tensors


def _has_logits(given: Any) -> bool:
    return "logits" in given if isinstance(given, Mapping) else hasattr(given, "logits")


def _pick(given: Any, place: Any) -> Any:
    if place is None:
        return given
    return given[place] if isinstance(given, Mapping) or isinstance(place, int) else getattr(given, place)


def _place_in_training(net: nn.Module, last: nn.Module, example: Tensor, output: Tensor) -> Any:
    """Where the logits are among the outputs of training, to which GoogLeNet, say, adds those of side branches."""
    hook = last.register_forward_pre_hook(lambda root, _: setattr(root, "training", True))
    try:
        given = trial(net, example)  # only that module itself is in training, so the logits are as in eval mode
    except NETWORK_ERRORS:
        given = output
    finally:
        hook.remove()
    if _has_logits(given):
        return "logits"
    if not isinstance(given, Mapping | tuple | list):
        return None
    parts = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
    return next((place for place, part in parts.items() if agree(part, output)), next(iter(parts)))


def _ending(net: nn.Module, example: Tensor, training: bool, place: Any) -> str | None:
    try:
        with _LastBounded() as last:
            outputs = [_pick(trial(net, x, training), place) for x in probes(example)]
    except NETWORK_ERRORS:
        return None
    rows = torch.cat(outputs).float()
    if rows.shape[1] > 1 and (rows >= 0).all() and ((rows.sum(1) - 1).abs() < 1e-2).all():
        return "softmax"
    return last.name if last.gave(outputs[-1]) and last.name != "softmax" else None


class _LastBounded(TorchFunctionMode):
    """Notes the last of the functions `BOUNDED` to be called."""

    name: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", "").rstrip("_")) in BOUNDED:
            self.name, self._result, self._values = name, result, result.flatten().clone()
        return result

    def gave(self, output: Tensor) -> bool:
        if self.name is None or self._result.data_ptr() != output.data_ptr():
            return False
        return torch.equal(self._values, output.flatten())
