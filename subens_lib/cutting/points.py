"""The places where a network can be cut: from its trace if that is whole and true, and else from a run."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, fx, nn

from ..data.inputs import as_example
from ..support.proofs import agree, probes, trial
from ..support.runtime import copied
from . import flops, replaying
from .adapting import NETWORK_ERRORS, adapt
from .tracing import UntraceableError, crossings, scopes, starts, trace


class _Point(NamedTuple):
    cut: str
    place: int
    """The same for submodules that start together, and 0 at the input."""
    trunk_flops: int
    head_flops: int
    trunk_parameters: int
    head_parameters: int
    features: int


def cut_points(net: nn.Module, example: Tensor) -> pd.DataFrame:
    """The places where the network can be cut, from input to output.

    `cut` names the submodule where the head starts, and `method` is the paper's name for it, if it has one. FLOPs and
    `features`, the size of the tensor that enters that submodule, are per example.
    """
    example = as_example(example, net)
    net = adapt(net, example).net.eval()
    methods = {name: f"SE-{k}" for k, name in enumerate(blocks(net, example)[:0:-1], start=1)}
    graph = true_trace(net, example)
    rows: dict[int, dict[str, Any]] = {}
    for point in _from_run(net, example) if graph is None else _from_trace(net, graph, example):
        row = rows.setdefault(point.place, point._asdict() | {"method": "" if point.place else "DE"})
        row["method"] = row["method"] or methods.get(point.cut, "")
    table = pd.DataFrame(rows.values(), columns=["cut", "method", *_Point._fields[2:]])
    table[["trunk_flops", "head_flops", "features"]] //= len(example)
    return table


def blocks(net: nn.Module, example: Tensor | None = None) -> list[str]:
    """The top-level blocks that have weights, in the order in which they run. Only the study's need no example."""
    try:
        nodes = trace(copied(net).eval(), enter=lambda name: False, example=example).nodes
        called = [scopes(node)[0] for node in nodes if node.op == "call_module"]
    except UntraceableError:
        assert example is not None
        ran = replaying.survey(net, example)
        called = [name for name in ran.runs if name in ran.called]
        called = [name for name in called if not any(name.startswith(f"{outer}.") for outer in ran.called)]
    return [name for name in dict.fromkeys(called) if set(net.get_submodule(name).parameters())]


def true_trace(net: nn.Module, example: Tensor) -> fx.Graph | None:
    """The graph of all of `net`, which is a copy in eval mode, if there is one that gives what `net` gives."""
    try:
        graph = trace(net, example=example, whole=True)
        traced = fx.GraphModule(net, graph)
        return graph if all(agree(trial(traced, x), trial(net, x)) for x in probes(example)) else None
    except NETWORK_ERRORS:
        return None


def _from_run(net: nn.Module, example: Tensor) -> Iterator[_Point]:
    ran = replaying.survey(net, example)
    for name, run in ran.runs.items():
        trunk, head = ran.weights(net, name)
        # Nothing but weights tells two such cuts apart, since a head reruns the layers that have none.
        if list(net.get_submodule(name).parameters()) and not trunk & head:
            sizes = sum(p.numel() for p in trunk), sum(p.numel() for p in head)
            yield _Point(name, sizes[0], run.flops_before, ran.flops - run.flops_before, *sizes, run.features)


def _from_trace(net: nn.Module, graph: fx.Graph, example: Tensor) -> Iterator[_Point]:
    """Where a single tensor separates trunk from head."""
    live = list(crossings(graph))
    before, sizes = _measure(net, graph, example)
    first_use, last_use = _parameter_uses(net, list(graph.nodes))
    for name, position in starts(graph).items():
        trunk = sum(p.numel() for p in first_use if first_use[p] < position)
        head = sum(p.numel() for p in last_use if last_use[p] >= position)
        size = sizes.get(live[position][0]) if len(live[position]) == 1 else None
        tied = any(first_use[p] < position <= last_use[p] for p in first_use)
        if size is not None and head and not tied:
            yield _Point(name, position - 1, before[position], before[-1] - before[position], trunk, head, size)


def _measure(net: nn.Module, graph: fx.Graph, example: Tensor) -> tuple[list[int], dict[fx.Node, int]]:
    """The FLOPs spent before each node, and the size of each node that gives a tensor."""
    before: list[int] = []
    sizes: dict[fx.Node, int] = {}

    class Recorder(fx.Interpreter):
        def run_node(self, n: fx.Node) -> Any:
            before.append(counter.get_total_flops())
            value = super().run_node(n)
            if isinstance(value, Tensor):
                sizes[n] = value.numel()
            return value

    with torch.no_grad(), flops.counting() as counter:
        Recorder(net, graph=graph).run(example.clone())
    return before, sizes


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
