"""Lists the places where a network can be cut, using its trace if that is reliable, or else a forward pass."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, fx, nn

from ..data.inputs import as_example
from ..support.equivalence import agree, dry_run, probe_inputs
from ..support.runtime import copied
from . import flops, replaying
from .adapting import NETWORK_ERRORS, adapt
from .tracing import UntraceableError, live_values, scopes, start_positions, trace


class _Point(NamedTuple):
    cut: str
    place: int
    """The position in the network, which is 0 at the input. Submodules that start together have the same one."""
    trunk_flops: int
    head_flops: int
    trunk_parameters: int
    head_parameters: int
    features: int


def cut_points(net: nn.Module, example: Tensor) -> pd.DataFrame:
    """List the places where a network can be cut into a trunk and a head, with the cost of each part.

    Args:
        net: A network that maps a batch to (N, outputs), or to an object with such `logits`. It is not changed.
        example: A batch of real inputs, (N, ...), or a mapping of such tensors. Its first two rows are used.

    Returns:
        A DataFrame with a row per cut, from input to output. `cut` is the submodule where the head starts, which
        `SubEnsemble` accepts as its `cut`. `method` is the paper's name for the cut ("DE", "SE-1", ...), or "".
        `trunk_flops`, `head_flops`, `trunk_parameters` and `head_parameters` give the cost of the trunk and of one
        head. `features` is the number of values that enter that submodule. FLOPs and features are per example.

    Example:
        >>> cut_points(models.digits_cnn(), torch.rand(2, 1, 8, 8))
    """
    example = as_example(example, net)
    net = adapt(net, example).net.eval()
    methods = {name: method for method, name in paper_cuts(net, example).items()}
    graph = verified_trace(net, example)
    rows: dict[int, dict[str, Any]] = {}
    for point in _from_run(net, example) if graph is None else _from_trace(net, graph, example):
        row = rows.setdefault(point.place, point._asdict() | {"method": "" if point.place else "DE"})
        row["method"] = row["method"] or methods.get(point.cut, "")
    table = pd.DataFrame(rows.values(), columns=["cut", "method", *_Point._fields[2:]])
    table[["trunk_flops", "head_flops", "features"]] //= len(example)
    return table


def paper_cuts(net: nn.Module, example: Tensor | None = None) -> dict[str, str]:
    """Map "SE-k" to the k-th last top-level block with weights. `example` is needed if `net` cannot be traced."""
    try:
        nodes = trace(copied(net).eval(), enter=lambda name: False, example=example).nodes
        called = [scopes(node)[0] for node in nodes if node.op == "call_module"]
    except UntraceableError:
        assert example is not None
        timeline = replaying.record_timeline(net, example)
        called = [name for name in timeline.runs if name in timeline.called]
        called = [name for name in called if not any(name.startswith(f"{outer}.") for outer in timeline.called)]
    blocks = [name for name in dict.fromkeys(called) if set(net.get_submodule(name).parameters())]
    return {f"SE-{k}": blocks[-k] for k in range(1, len(blocks))}


def verified_trace(net: nn.Module, example: Tensor) -> fx.Graph | None:
    """Trace all of `net`, a copy in eval mode. Return None if that fails or the trace gives other outputs."""
    try:
        graph = trace(net, example=example, whole=True)
        traced = fx.GraphModule(net, graph)
        return graph if all(agree(dry_run(traced, x), dry_run(net, x)) for x in probe_inputs(example)) else None
    except NETWORK_ERRORS:
        return None


def _from_run(net: nn.Module, example: Tensor) -> Iterator[_Point]:
    timeline = replaying.record_timeline(net, example)
    for name, run in timeline.runs.items():
        trunk, head = timeline.weights(net, name)
        # A head reruns the layers without weights, so two cuts differ only if the trunk's weights do.
        if list(net.get_submodule(name).parameters()) and not trunk & head:
            sizes = sum(p.numel() for p in trunk), sum(p.numel() for p in head)
            yield _Point(name, sizes[0], run.flops_before, timeline.flops - run.flops_before, *sizes, run.features)


def _from_trace(net: nn.Module, graph: fx.Graph, example: Tensor) -> Iterator[_Point]:
    """Yield the cuts at which a single tensor separates trunk from head."""
    live = live_values(graph)
    before, sizes = _measure(net, graph, example)
    first_use, last_use = _parameter_uses(net, list(graph.nodes))
    for name, position in start_positions(graph).items():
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
    """Return the positions of the first and of the last node that uses each parameter."""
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
