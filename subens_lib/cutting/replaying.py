"""Cuts a network that cannot be traced, or whose trace computes something else.

The trunk runs the network as far as the cut, and records the outputs of its submodules. A head runs the network's
whole `forward`, and replays those records instead of running the submodules. So masks and skip connections still work.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..support.runtime import copied, evaluating
from . import flops
from .tracing import tensors_in, with_parents

_PLAYING: ContextVar[tuple[nn.Module, dict[str, Iterator[Any]]]] = ContextVar("playing")
"""While a head runs, this holds the trunk's network and the records that have not been replayed yet."""
_RECORDING: ContextVar[dict[str, list[Any]]] = ContextVar("recording")


class _Record:
    """A submodule's output. Copying it costs time, so that is only done where the network may change it in place."""

    def __init__(self, value: Any, may_change: bool = False) -> None:
        tensors = tensors_in(value)
        self.copies = may_change or any(tensor.is_inference() for tensor in tensors)  # these have no version counter
        self.value = _cloned(value) if self.copies else value
        self._versions = [] if self.copies else [(tensor, tensor._version) for tensor in tensors]

    def is_changed(self) -> bool:
        return any(tensor._version != version for tensor, version in self._versions)


@dataclass
class ModuleRun:
    """When a submodule first starts and last ends in a forward pass. The clock ticks at every start and end."""

    first: int
    last: int
    flops_before: int
    features: int
    """The size of its first input."""
    changes_input: bool = False
    output_is_changed: bool = False
    """Whether later code changes its output in place."""


@dataclass
class Timeline:
    runs: dict[str, ModuleRun] = field(default_factory=dict)
    """The submodules, in the order in which they start. A ModuleList counts as running while its items run."""
    called: set[str] = field(default_factory=set)
    flops: int = 0

    def before(self, net: nn.Module, cut: str) -> list[str]:
        """The submodules that a head replaces by their records. One that changes its input has to be rerun."""
        start = self.runs[cut].first
        return self._outermost(net, lambda run: run.last < start and not run.changes_input)

    def after(self, net: nn.Module, cut: str) -> list[str]:
        return self._outermost(net, lambda run: run.first >= self.runs[cut].first)

    def _outermost(self, net: nn.Module, wanted: Callable[[ModuleRun], bool]) -> list[str]:
        """Return the outermost submodules that are `wanted` and hold tensors. Those with none run in both parts."""
        found: list[str] = []
        for name, run in self.runs.items():
            inside = any(name.startswith(f"{outer}.") for outer in found)
            if wanted(run) and name in self.called and not inside and _holds_tensors(net.get_submodule(name)):
                found.append(name)
        return found

    def weights(self, net: nn.Module, cut: str) -> tuple[set[Tensor], set[Tensor]]:
        """Return the trunk's parameters and the head's. A layer that runs on both sides of the cut is in both sets."""
        trunk: set[Tensor] = set()
        head: set[Tensor] = set()
        start = self.runs[cut].first
        for name, run in self.runs.items():
            module = net.get_submodule(name)
            is_leaf = not any(f"{name}.{child}" in self.runs for child, _ in module.named_children())
            if run.last < start or (is_leaf and run.first < start):
                trunk.update(module.parameters())
            if run.first >= start or (is_leaf and run.last >= start):
                head.update(module.parameters())
        return trunk, head


def record_timeline(net: nn.Module, example: Tensor) -> Timeline:
    """Run `net` once, and note when each submodule starts and ends."""
    timeline = Timeline()
    clock = count()
    inputs: dict[str, _Record] = {}
    outputs: list[tuple[str, _Record]] = []

    def starts(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        tensors = tensors_in((args, kwargs))
        inputs[name] = _Record(tensors)
        now = next(clock)
        size = tensors[0].numel() if tensors else 0
        timeline.called.add(name)
        for outer in with_parents(name):
            timeline.runs.setdefault(outer, ModuleRun(now, now, counter.get_total_flops(), size))

    def ends(name: str, module: nn.Module, args: Any, output: Any) -> None:
        timeline.runs[name].changes_input |= inputs[name].is_changed()
        outputs.append((name, _Record(output)))
        now = next(clock)
        for outer in with_parents(name):
            timeline.runs[outer].last = now

    hooks = []
    for name, module in list(net.named_modules())[1:]:
        hooks.append(module.register_forward_pre_hook(partial(starts, name), with_kwargs=True))
        hooks.append(module.register_forward_hook(partial(ends, name)))
    try:
        with evaluating(net), flops.counting() as counter:
            net(example.clone())
    finally:
        for hook in hooks:
            hook.remove()
    for name, record in outputs:
        timeline.runs[name].output_is_changed |= record.is_changed()
    timeline.flops = counter.get_total_flops()
    return timeline


def split(net: nn.Module, cut: str, timeline: Timeline) -> tuple[nn.Module, nn.Module]:
    trunk, head = copied(net), copied(net)
    for name in timeline.before(net, cut):
        trunk.get_submodule(name).register_forward_hook(partial(_record, name, timeline.runs[name].output_is_changed))
        _replace(head, name, _Replayed(name))
    for name in timeline.after(net, cut):
        _replace(trunk, name, _Beyond(trunk.get_submodule(name)))
    return Trunk(trunk), Head(head)


@dataclass
class Features:
    """A trunk's output: the input batch, the recorded outputs of the submodules, and the network that made them."""

    x: Tensor
    records: dict[str, list[Any]]
    source: nn.Module
    ndim = 0

    def __len__(self) -> int:
        return len(self.x)

    def clone(self) -> Self:
        return self  # a head copies what it may change


class _Side(nn.Module):
    """A trunk or a head. It shares the network's dicts of modules and tensors, so that the weights keep their names."""

    net: nn.Module

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        vars(self)["net"] = net
        for attribute in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[attribute] = vars(net)[attribute]

    def _run(self, x: Tensor) -> Tensor:
        self.net.training = self.training
        return self.net(x.clone())


class Trunk(_Side):
    def forward(self, x: Tensor) -> Features:
        features = Features(x, {}, self.net)
        token = _RECORDING.set(features.records)
        try:
            with suppress(_AtTheCut):
                self._run(x)
        finally:
            _RECORDING.reset(token)
        return features


class Head(_Side):
    def forward(self, features: Features) -> Tensor:
        token = _PLAYING.set((features.source, {name: iter(kept) for name, kept in features.records.items()}))
        try:
            return self._run(features.x)
        finally:
            _PLAYING.reset(token)


class _AtTheCut(BaseException):
    """Raised to stop the trunk at the cut. As a BaseException, it passes any `except Exception` in the network."""


class _Beyond(nn.Module):
    """Stands in the trunk for a submodule of the head. It has no weights, but its attributes can still be read."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        vars(self)["_shell"] = copied(module).to("meta")

    def forward(self, *args: Any, **kwargs: Any) -> None:
        raise _AtTheCut

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") else getattr(vars(self)["_shell"], name)


class _Replayed(nn.Module):
    """Stands in a head for a submodule of the trunk. It returns the recorded output, and has the real attributes."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        source, records = _PLAYING.get()
        record = next(records.get(self._name, iter(())), None)
        if record is None or record.is_changed():  # on a branch that the trunk, or the example, did not take
            return source.get_submodule(self._name)(*args, **kwargs)
        return _cloned(record.value) if record.copies or self.training else record.value

    def __getattr__(self, name: str) -> Any:
        playing = _PLAYING.get(None)
        if playing is None or name.startswith("_"):
            return super().__getattr__(name)
        return getattr(playing[0].get_submodule(self._name), name)


def reaches_into_trunk(module: nn.Module) -> bool:
    return any(isinstance(part, _Replayed) for part in module.modules())


def _record(name: str, is_changed: bool, module: nn.Module, inputs: Any, output: Any) -> None:
    _RECORDING.get({}).setdefault(name, []).append(_Record(output, is_changed or module.training))


def _cloned(value: Any) -> Any:
    return pytree.tree_map_only(Tensor, torch.clone, value)


def _replace(net: nn.Module, name: str, new: nn.Module) -> None:
    """Replace a submodule, under every name that it has in `net`."""
    old = net.get_submodule(name)
    for alias in [alias for alias, module in net.named_modules(remove_duplicate=False) if module is old]:
        net.set_submodule(alias, new)


def _holds_tensors(module: nn.Module) -> bool:
    return any(True for _ in module.parameters()) or any(True for _ in module.buffers())
