"""Cut a network into a trunk and a head, and prove that the two together are the network."""

import re
from contextlib import suppress
from functools import cached_property
from numbers import Integral

from torch import Tensor, nn

from ..support.proofs import agree, probes, trial
from ..support.runtime import copied
from . import flops, heads, replaying
from .adapting import NETWORK_ERRORS
from .parts import Part, subgraph
from .points import blocks, cut_points, true_trace
from .tracing import UntraceableError, crossings, starts, trace

Cut = int | str


class Parts:
    """A network, with a copy of it cut where the submodule `name` starts."""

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
    """ "DE", or the name of the submodule where the head starts."""
    if isinstance(cut, bool) or not isinstance(cut, Integral | str):
        raise TypeError(f"cut must be 'DE', a submodule's name or a whole number, not {cut!r}")
    if isinstance(cut, str) and not re.fullmatch(r"SE-\d+", cut):
        return cut
    k, names = int(str(cut).removeprefix("SE-")), blocks(net, example)[:0:-1]
    if not 1 <= k <= len(names):
        raise no_such_block(net, cut, example)
    return names[k - 1]


def no_such_block(net: nn.Module, cut: Cut, example: Tensor | None = None) -> ValueError:
    names = blocks(net, example)[:0:-1]
    valid = ", ".join([*(f"SE-{k} ({name})" for k, name in enumerate(names, start=1)), "DE"])
    return ValueError(f"this network has no cut {cut!r}. Its cuts between blocks are {valid}")


def split(net: nn.Module, cut: Cut, example: Tensor, may_trace: bool = True) -> tuple[nn.Module, nn.Module]:
    """A copy of `net` as (trunk, head). The trunk of "DE" is empty."""
    name, net = resolve(net, cut, example), copied(net)
    if name == "DE":
        return nn.Sequential(), net
    if may_trace:
        with suppress(UntraceableError):
            parts = _by_tracing(net, name, example)
            if parts and _gives_the_same(parts, net, example):
                _check_weights(set(parts[0].parameters()), set(parts[1].parameters()), net, name, example)
                return parts
            if parts is None and _is_crossed(net, name, example):
                raise _refusal(net, name, example, "a skip connection or another value crosses it")
    ran = replaying.survey(net, example)
    if name not in ran.runs:
        top = [cut for cut in _valid(net, example) if "." not in cut]
        raise ValueError(
            f"this network runs no submodule named {name!r}. Valid cuts include {', '.join(['DE', *top])}; "
            "cut_points lists them all"
        )
    _check_weights(*ran.weights(net, name), net, name, example)
    parts = replaying.split(net, name, ran)
    if not _gives_the_same(parts, net, example):
        raise ValueError(
            f"cannot cut at {name!r}: the two parts do not give what the network gives, as when a layer leaves a value "
            "in an attribute for a later one. Choose another cut, or split it by hand for SubEnsemble.from_parts"
        )
    return parts


def _by_tracing(net: nn.Module, name: str, example: Tensor) -> tuple[nn.Module, nn.Module] | None:
    """None unless one tensor carries everything across the cut, in both modes."""
    trunk_graphs, head_graphs = {}, {}
    for mode in (True, False):
        # Only the submodules around the cut are opened. The others stay the modules that they are.
        graph = trace(net.train(mode), enter=lambda scope: name.startswith(f"{scope}."), example=example)
        nodes, position = list(graph.nodes), starts(graph).get(name)
        if position is None or len(live := list(crossings(graph))[position]) != 1:
            return None
        trunk_graphs[mode] = subgraph(nodes[0], nodes[1:position], live[0])
        head_graphs[mode] = subgraph(live[0], nodes[position:-1], nodes[-1].args[0])
    trunk, head = Part(net, trunk_graphs), Part(net, head_graphs)
    with suppress(*NETWORK_ERRORS):
        if isinstance(trial(trunk, example), Tensor):
            return trunk, head
    return None


def _gives_the_same(parts: tuple[nn.Module, nn.Module], net: nn.Module, example: Tensor) -> bool:
    joined = nn.Sequential(*parts)
    for x, training in [*((x, False) for x in probes(example)), (example, True)]:
        try:
            expected = trial(net, x, training)
        except NETWORK_ERRORS:
            continue  # the network itself cannot take it
        try:
            found = trial(joined, x, training)
        except NETWORK_ERRORS:
            return False
        # The parts may draw random numbers in another order, so where those matter, only the shapes can be compared.
        is_like = isinstance(found, Tensor) and found.shape == expected.shape
        if not agree(found, expected) and (not is_like or agree(trial(net, x, training, seed=1), expected)):
            return False
    return True


def _is_crossed(net: nn.Module, name: str, example: Tensor) -> bool:
    """Where the whole trace is known, a cut that one tensor does not carry is taken for a mistake."""
    graph = true_trace(net.eval(), example)
    if graph is None or name not in starts(graph):
        return False
    return len(list(crossings(graph))[starts(graph)[name]]) != 1


def _check_weights(trunk: set[Tensor], head: set[Tensor], net: nn.Module, name: str, example: Tensor) -> None:
    if not head:
        raise _refusal(net, name, example, "its head would have no weights")
    if trunk & head:
        raise _refusal(net, name, example, "trunk and head would share weights")


def _valid(net: nn.Module, example: Tensor) -> list[str]:
    return list(cut_points(net, example)["cut"])


def _refusal(net: nn.Module, name: str, example: Tensor, cause: str) -> ValueError:
    order = list(replaying.survey(net, example).runs)
    valid = [cut for cut in _valid(net, example) if cut in order]
    earlier = [cut for cut in valid if name in order[order.index(cut) + 1 :]]
    later = [cut for cut in valid if name in order[: order.index(cut)]]
    nearest = " and ".join(map(repr, earlier[-1:] + later[:1])) or "'DE'"
    return ValueError(f"cannot cut at {name!r}: {cause}. The nearest valid cuts: {nearest}")
