"""Cuts a network into a trunk and a head, and checks that together they give the network's outputs."""

import re
from contextlib import suppress
from functools import cached_property
from numbers import Integral

from torch import Tensor, nn

from ..support.equivalence import agree, dry_run, probe_inputs
from ..support.runtime import copied
from . import flops, heads, replaying
from .adapting import NETWORK_ERRORS
from .parts import Part, subgraph
from .points import cut_points, paper_cuts, verified_trace
from .tracing import UntraceableError, live_values, start_positions, trace

Cut = int | str


class CutNetwork:
    """A network, together with a copy of it that is cut where the submodule `name` starts."""

    def __init__(self, net: nn.Module, name: str, example: Tensor) -> None:
        self.net, self.name, self.example = net, name, example
        self.trunk, self.head = split(net, name, example)

    @cached_property
    def costs(self) -> tuple[int, int]:
        """The FLOPs of the trunk and of one head."""
        shared, features = flops.count(self.trunk, self.example)
        return shared, flops.count(self.head, features)[0]

    def fresh_head(self, seed: int) -> nn.Module:
        return heads.fresh(self.head, seed, heads.own_init(self.net))

    def fresh_parts(self, seed: int) -> tuple[nn.Module, nn.Module]:
        return split(heads.fresh(self.net, seed, heads.own_init(self.net)), self.name, self.example)


def resolve(net: nn.Module, cut: Cut, example: Tensor | None = None) -> str:
    """Turn k or "SE-k" into the name of the submodule where the head starts. "DE" and names are returned unchanged."""
    if isinstance(cut, bool) or not isinstance(cut, Integral | str):
        raise TypeError(f"cut must be 'DE', a submodule's name or a whole number, not {cut!r}")
    if isinstance(cut, str) and not re.fullmatch(r"SE-\d+", cut):
        return cut
    k = int(str(cut).removeprefix("SE-"))
    name = paper_cuts(net, example).get(f"SE-{k}")
    if name is None:
        raise no_such_block(net, cut, example)
    return name


def no_such_block(net: nn.Module, cut: Cut, example: Tensor | None = None) -> ValueError:
    valid = [f"{method} ({name})" for method, name in paper_cuts(net, example).items()]
    return ValueError(f"this network has no cut {cut!r}. Its cuts between blocks are {', '.join([*valid, 'DE'])}")


def split(net: nn.Module, cut: Cut, example: Tensor, may_trace: bool = True) -> tuple[nn.Module, nn.Module]:
    """Cut a copy of `net` into (trunk, head), by tracing or else by replaying. The trunk of "DE" is empty."""
    name = resolve(net, cut, example)
    net = copied(net)
    if name == "DE":
        return nn.Sequential(), net
    if may_trace:
        with suppress(UntraceableError):
            parts = _by_tracing(net, name, example)
            if parts and _gives_the_same(parts, net, example):
                _check_weights(set(parts[0].parameters()), set(parts[1].parameters()), net, name, example)
                return parts
            if parts is None and _is_crossed(net, name, example):
                raise _cut_error(net, name, example, "a skip connection or another value crosses it")
    timeline = replaying.record_timeline(net, example)
    if name not in timeline.runs:
        top = [cut for cut in _valid_cuts(net, example) if "." not in cut]
        raise ValueError(
            f"this network runs no submodule named {name!r}. Valid cuts include {', '.join(['DE', *top])}; "
            "cut_points lists them all"
        )
    _check_weights(*timeline.weights(net, name), net, name, example)
    parts = replaying.split(net, name, timeline)
    if not _gives_the_same(parts, net, example):
        raise ValueError(
            f"cannot cut at {name!r}: the two parts do not give what the network gives, as when a layer leaves a value "
            "in an attribute for a later one. Choose another cut, or split it by hand for SubEnsemble.from_parts"
        )
    return parts


def _by_tracing(net: nn.Module, name: str, example: Tensor) -> tuple[nn.Module, nn.Module] | None:
    """Cut the traced graph. Return None unless exactly one tensor crosses the cut, in training and in eval mode."""
    trunk_graphs, head_graphs = {}, {}
    for mode in (True, False):
        # Only the submodules that contain the cut are traced inside. The others are called as they are.
        graph = trace(net.train(mode), enter=lambda scope: name.startswith(f"{scope}."), example=example)
        position = start_positions(graph).get(name)
        crossing = [] if position is None else live_values(graph)[position]
        if len(crossing) != 1:
            return None
        nodes = list(graph.nodes)
        trunk_graphs[mode] = subgraph(nodes[0], nodes[1:position], crossing[0])
        head_graphs[mode] = subgraph(crossing[0], nodes[position:-1], nodes[-1].args[0])
    trunk, head = Part(net, trunk_graphs), Part(net, head_graphs)
    with suppress(*NETWORK_ERRORS):
        if isinstance(dry_run(trunk, example), Tensor):
            return trunk, head
    return None


def _gives_the_same(parts: tuple[nn.Module, nn.Module], net: nn.Module, example: Tensor) -> bool:
    joined = nn.Sequential(*parts)
    for x, training in [*((x, False) for x in probe_inputs(example)), (example, True)]:
        try:
            expected = dry_run(net, x, training)
        except NETWORK_ERRORS:
            continue  # the network itself cannot take it
        try:
            found = dry_run(joined, x, training)
        except NETWORK_ERRORS:
            return False
        # The parts may draw random numbers in another order. If the seed changes the outputs, only shapes are compared.
        if not isinstance(found, Tensor) or found.shape != expected.shape:
            return False
        if not agree(found, expected) and agree(dry_run(net, x, training, seed=1), expected):
            return False
    return True


def _is_crossed(net: nn.Module, name: str, example: Tensor) -> bool:
    """Whether the whole network can be traced, and its trace shows that no single tensor carries the cut."""
    graph = verified_trace(net.eval(), example)
    if graph is None or name not in start_positions(graph):
        return False
    return len(live_values(graph)[start_positions(graph)[name]]) != 1


def _check_weights(trunk: set[Tensor], head: set[Tensor], net: nn.Module, name: str, example: Tensor) -> None:
    if not head:
        raise _cut_error(net, name, example, "its head would have no weights")
    if trunk & head:
        raise _cut_error(net, name, example, "trunk and head would share weights")


def _valid_cuts(net: nn.Module, example: Tensor) -> list[str]:
    return list(cut_points(net, example)["cut"])


def _cut_error(net: nn.Module, name: str, example: Tensor, cause: str) -> ValueError:
    order = list(replaying.record_timeline(net, example).runs)
    valid = [cut for cut in _valid_cuts(net, example) if cut in order]
    earlier = [cut for cut in valid if name in order[order.index(cut) + 1 :]]
    later = [cut for cut in valid if name in order[: order.index(cut)]]
    nearest = " and ".join(map(repr, earlier[-1:] + later[:1])) or "'DE'"
    return ValueError(f"cannot cut at {name!r}: {cause}. The nearest valid cuts: {nearest}")
