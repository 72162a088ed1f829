"""Cut a network into a trunk and a head. Both keep the names that their tensors have in the network."""

import copy
import re
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from operator import attrgetter
from typing import Any

import pandas as pd
import torch
from torch import Tensor, fx, nn

from ..data.inputs import as_example, count_outputs
from ..support.runtime import evaluating
from . import flops, heads
from .tracing import crossings, owner, scopes, starts, trace

Cut = int | str


class Part(nn.Module):
    """A stretch of a network. Tracing fixes `self.training`, so it has one graph for each mode."""

    def __init__(self, net: nn.Module, graphs: dict[bool, fx.Graph]) -> None:
        super().__init__()
        self._forwards = {mode: type(fx.GraphModule(net, graph)).forward for mode, graph in graphs.items()}
        names = dict.fromkeys(owner(node) for graph in graphs.values() for node in graph.nodes)
        for name in filter(None, names):
            *path, last = name.split(".")
            source, holder = net, self
            for step in path:
                if not hasattr(holder, step):
                    holder.add_module(step, nn.Module())
                source, holder = getattr(source, step), getattr(holder, step)
            value = getattr(source, last)
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                saved = last in source._buffers and last not in source._non_persistent_buffers_set
                holder.register_buffer(last, value, persistent=saved)
            else:
                setattr(holder, last, value)

    def forward(self, x: Tensor) -> Tensor:
        return self._forwards[self.training](self, x)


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


def cut_points(net: nn.Module, example: Tensor) -> pd.DataFrame:
    """The places where a single tensor separates trunk from head, from input to output.

    `cut` names the submodule where the head starts, and `method` is the paper's name for it, if it has one. FLOPs and
    `features`, the size of the tensor at the cut, are per example.
    """
    example = as_example(example, net)
    net = copy.deepcopy(net).eval()
    count_outputs(net, example)
    graph = trace(net)
    nodes, live = list(graph.nodes), list(crossings(graph))
    before, shapes = _measure(net, graph, example)
    first_use, last_use = _parameter_uses(net, nodes)
    methods = {name: f"SE-{k}" for k, name in enumerate(_blocks(net)[:0:-1], start=1)}
    rows: dict[int, dict[str, Any]] = {}
    for name, position in starts(graph).items():
        trunk = sum(p.numel() for p in first_use if first_use[p] < position)
        head = sum(p.numel() for p in last_use if last_use[p] >= position)
        shape = shapes.get(live[position][0]) if len(live[position]) == 1 else None
        tied = any(first_use[p] < position <= last_use[p] for p in first_use)
        if shape is None or not head or tied:
            continue
        row = rows.setdefault(
            position,
            {
                "cut": name,
                "method": "DE" if position == 1 else "",
                "trunk_flops": before[position] // len(example),
                "head_flops": (before[-1] - before[position]) // len(example),
                "trunk_parameters": trunk,
                "head_parameters": head,
                "features": shape.numel() // len(example),
            },
        )
        row["method"] = row["method"] or methods.get(name, "")
    columns = ["cut", "method", "trunk_flops", "head_flops", "trunk_parameters", "head_parameters", "features"]
    return pd.DataFrame(rows.values(), columns=columns)


def resolve(net: nn.Module, cut: Cut) -> str:
    """ "DE", or the name of the submodule where the head starts."""
    if isinstance(cut, bool) or not isinstance(cut, Integral | str):
        raise TypeError(f"cut must be 'DE', a submodule's name or a whole number, not {cut!r}")
    if isinstance(cut, str) and not re.fullmatch(r"SE-\d+", cut):
        return cut
    k, blocks = int(str(cut).removeprefix("SE-")), _blocks(copy.deepcopy(net).eval())[:0:-1]
    if not 1 <= k <= len(blocks):
        raise no_such_block(net, cut)
    return blocks[k - 1]


def no_such_block(net: nn.Module, cut: Cut) -> ValueError:
    blocks = _blocks(copy.deepcopy(net).eval())[:0:-1]
    valid = ", ".join([*(f"SE-{k} ({name})" for k, name in enumerate(blocks, start=1)), "DE"])
    return ValueError(f"this network has no cut {cut!r}. Its cuts between blocks are {valid}")


def split(net: nn.Module, cut: Cut, example: Tensor) -> tuple[nn.Module, nn.Module]:
    """A copy of `net` as (trunk, head). The trunk of "DE" is empty."""
    name, net = resolve(net, cut), copy.deepcopy(net)
    if name == "DE":
        return nn.Sequential(), net
    trunk_graphs, head_graphs = {}, {}
    for mode in (True, False):
        # Only the submodules around the cut are opened. The others stay the modules that they are.
        graph = trace(net.train(mode), enter=lambda scope: name.startswith(f"{scope}."))
        nodes, position = list(graph.nodes), starts(graph).get(name)
        if position is None or len(live := list(crossings(graph))[position]) != 1:
            raise _refusal(net, name, example, "a skip connection or another value crosses it")
        trunk_graphs[mode] = _subgraph(nodes[0], nodes[1:position], live[0])
        head_graphs[mode] = _subgraph(live[0], nodes[position:-1], nodes[-1].args[0])
    trunk, head = Part(net, trunk_graphs), Part(net, head_graphs)
    if not set(head.parameters()):
        raise _refusal(net, name, example, "its head would have no weights")
    if set(head.parameters()) & set(trunk.parameters()):
        raise _refusal(net, name, example, "trunk and head would share weights")
    with evaluating(trunk):
        if not isinstance(trunk(example.clone()), Tensor):
            raise _refusal(net, name, example, "what crosses it is not one tensor")
    return trunk, head


def _blocks(net: nn.Module) -> list[str]:
    """The top-level blocks that have weights, in the order in which they run."""
    called = (scopes(node)[0] for node in trace(net, enter=lambda name: False).nodes if node.op == "call_module")
    return [name for name in dict.fromkeys(called) if set(net.get_submodule(name).parameters())]


def _subgraph(source: fx.Node, nodes: Iterable[fx.Node], result: Any) -> fx.Graph:
    graph = fx.Graph()
    copies = {source: graph.placeholder("x")}

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy_of)
        return copies[node]

    for node in nodes:
        if node.op != "get_attr":  # a tensor of the network goes to the side that uses it
            copy_of(node)
    graph.output(fx.map_arg(result, copy_of))
    return graph


def _measure(net: nn.Module, graph: fx.Graph, example: Tensor) -> tuple[list[int], dict[fx.Node, torch.Size]]:
    """The FLOPs spent before each node, and the shape of each node that gives a tensor."""
    before: list[int] = []
    shapes: dict[fx.Node, torch.Size] = {}

    class Recorder(fx.Interpreter):
        def run_node(self, n: fx.Node) -> Any:
            before.append(counter.get_total_flops())
            value = super().run_node(n)
            if isinstance(value, Tensor):
                shapes[n] = value.shape
            return value

    with torch.no_grad(), flops.counting() as counter:
        Recorder(net, graph=graph).run(example.clone())
    return before, shapes


def _parameter_uses(net: nn.Module, nodes: list[fx.Node]) -> tuple[dict[Tensor, int], dict[Tensor, int]]:
    first: dict[Tensor, int] = {}
    last: dict[Tensor, int] = {}
    for position, node in enumerate(nodes):
        for used in [node, *node.all_input_nodes]:
            if used.op == ("call_module" if used is node else "get_attr"):
                value = attrgetter(str(used.target))(net)
                for tensor in value.parameters() if isinstance(value, nn.Module) else [value]:
                    if isinstance(tensor, nn.Parameter):
                        first.setdefault(tensor, position)
                        last[tensor] = position
    return first, last


def _refusal(net: nn.Module, name: str, example: Tensor, cause: str) -> ValueError:
    valid, positions = list(cut_points(net, example)["cut"]), starts(trace(net.eval()))
    if name not in positions:
        top = [cut for cut in valid if "." not in cut]
        return ValueError(
            f"this network runs no submodule named {name!r}. Valid cuts include {', '.join(['DE', *top])}; "
            "cut_points lists them all"
        )
    earlier = [cut for cut in valid if positions[cut] < positions[name]]
    later = [cut for cut in valid if positions[cut] > positions[name]]
    nearest = " and ".join(map(repr, earlier[-1:] + later[:1])) or "'DE'"
    return ValueError(f"cannot cut at {name!r}: {cause}. The nearest valid cuts: {nearest}")
