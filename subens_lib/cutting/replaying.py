"""The cut of a network that cannot be traced, or whose trace is another function.

The trunk runs the network as far as the cut, and records what its submodules give. A head runs the whole of the
network's `forward`, with those submodules replaced by their records. So masks and skip connections cross by themselves.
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
from .tracing import with_outer

_PLAYING: ContextVar[tuple[nn.Module, dict[str, Iterator[Any]]]] = ContextVar("playing")
"""While a head runs: the trunk's network, and the records that are left."""
_RECORDING: ContextVar[dict[str, list[Any]]] = ContextVar("recording")


class _Record:
    """A submodule's output. Copying it costs time, so that is only done where the network may change it in place."""

    def __init__(self, value: Any, may_change: bool = False) -> None:
        tensors = [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]
        self.copies = may_change or any(tensor.is_inference() for tensor in tensors)  # those count no changes
        self.value = _cloned(value) if self.copies else value
        self._versions = [] if self.copies else [(tensor, tensor._version) for tensor in tensors]

    def is_changed(self) -> bool:
        return any(tensor._version != version for tensor, version in self._versions)


@dataclass
class Run:
    """One submodule in a pass. Time counts the starts and ends of submodules."""

    first: int
    last: int
    flops_before: int
    features: int
    """The size of its first input."""
    changes_input: bool = False
    output_is_changed: bool = False
    """In place, by what runs later."""


@dataclass
class Survey:
    runs: dict[str, Run] = field(default_factory=dict)
    """In the order in which they start. A list of modules runs while its items do."""
    called: set[str] = field(default_factory=set)
    flops: int = 0

    def before(self, net: nn.Module, cut: str) -> list[str]:
        """The submodules that a head replaces by their records. One that changes its input has to be rerun."""
        start = self.runs[cut].first
        return self._outermost(net, lambda run: run.last < start and not run.changes_input)

    def after(self, net: nn.Module, cut: str) -> list[str]:
        return self._outermost(net, lambda run: run.first >= self.runs[cut].first)

    def _outermost(self, net: nn.Module, wanted: Callable[[Run], bool]) -> list[str]:
        """A submodule that holds no tensor stays on both sides."""
        found: list[str] = []
        for name, run in self.runs.items():
            inside = any(name.startswith(f"{outer}.") for outer in found)
            if wanted(run) and name in self.called and not inside and _holds_tensors(net.get_submodule(name)):
                found.append(name)
        return found

    def weights(self, net: nn.Module, cut: str) -> tuple[set[Tensor], set[Tensor]]:
        """Those of the trunk and those of the head. A layer that runs on both sides is in both."""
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


def survey(net: nn.Module, example: Tensor) -> Survey:
    found, clock = Survey(), count()
    inputs: dict[str, _Record] = {}
    outputs: list[tuple[str, _Record]] = []

    def starts(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        inputs[name] = _Record(tensors)
        now, size = next(clock), tensors[0].numel() if tensors else 0
        found.called.add(name)
        for outer in with_outer(name):
            found.runs.setdefault(outer, Run(now, now, counter.get_total_flops(), size))

    def ends(name: str, module: nn.Module, args: Any, output: Any) -> None:
        found.runs[name].changes_input |= inputs[name].is_changed()
        outputs.append((name, _Record(output)))
        now = next(clock)
        for outer in with_outer(name):
            found.runs[outer].last = now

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
        found.runs[name].output_is_changed |= record.is_changed()
    found.flops = counter.get_total_flops()
    return found


def split(net: nn.Module, cut: str, found: Survey) -> tuple[nn.Module, nn.Module]:
    trunk, head = copied(net), copied(net)
    for name in found.before(net, cut):
        trunk.get_submodule(name).register_forward_hook(partial(_record, name, found.runs[name].output_is_changed))
        _replace(head, name, _Replayed(name))
    for name in found.after(net, cut):
        _replace(trunk, name, _Beyond(trunk.get_submodule(name)))
    return Trunk(trunk), Head(head)


@dataclass
class Features:
    """What a trunk gives to the heads."""

    x: Tensor
    records: dict[str, list[Any]]
    source: nn.Module
    ndim = 0

    def __len__(self) -> int:
        return len(self.x)

    def clone(self) -> Self:
        return self  # a head copies what it may change


class _Side(nn.Module):
    """It shares the network's registers, so that the weights keep the names that they have there."""

    net: nn.Module

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        vars(self)["net"] = net
        for register in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[register] = vars(net)[register]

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
        token = _PLAYING.set((features.source, {name: iter(own) for name, own in features.records.items()}))
        try:
            return self._run(features.x)
        finally:
            _PLAYING.reset(token)


class _AtTheCut(BaseException):
    """Ends the trunk's run. It is no Exception, so that the network's own code does not catch it."""


class _Beyond(nn.Module):
    """In the trunk, a submodule of the head. Its settings can still be read, but it has no weights."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        vars(self)["_shell"] = copied(module).to("meta")

    def forward(self, *args: Any, **kwargs: Any) -> None:
        raise _AtTheCut

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") else getattr(vars(self)["_shell"], name)


class _Replayed(nn.Module):
    """In a head, a submodule of the trunk. While the head runs, its attributes are those of the real one."""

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
    """Under each name that the submodule has."""
    old = net.get_submodule(name)
    for alias in [alias for alias, module in net.named_modules(remove_duplicate=False) if module is old]:
        net.set_submodule(alias, new)


def _holds_tensors(module: nn.Module) -> bool:
    return any(True for _ in module.parameters()) or any(True for _ in module.buffers())
