"""The trunk and the head of a traced network, as modules. Their tensors keep the names that they had in the network."""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any, Self

from torch import Tensor, fx, nn

from ..support.runtime import TORCH_STATE
from .tracing import owner


class Part(nn.Module):
    """A trunk or a head. A trace holds for one value of `self.training`, so there is a graph for each mode."""

    def __init__(self, net: nn.Module, graphs: dict[bool, fx.Graph]) -> None:
        super().__init__()
        self._forwards = {mode: _Forward.of(graph) for mode, graph in graphs.items()}
        names = dict.fromkeys(owner(node) for graph in graphs.values() for node in graph.nodes)
        for name in filter(None, names):
            *path, last = name.split(".")
            source, holder = net, self
            for step in path:
                if not hasattr(holder, step):
                    holder.add_module(step, nn.Module())
                source, holder = getattr(source, step), getattr(holder, step)
            value = getattr(source, last)
            if holder is source:
                continue  # this tensor came with a submodule that has already been added
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                saved = last in source._buffers and last not in source._non_persistent_buffers_set
                holder.register_buffer(last, value, persistent=saved)
            else:
                setattr(holder, last, value)

    def forward(self, x: Tensor) -> Tensor:
        return self._forwards[self.training].function(self, x)


class _Forward:
    """The `forward` function generated from a graph. It is pickled as source code, since the function cannot be."""

    def __init__(self, source: str, modules: dict[str, str], values: dict[str, Any]) -> None:
        self._made_from = source, modules, values
        names = values | {name: importlib.import_module(module) for name, module in modules.items()}
        with TORCH_STATE:  # the code may register functions with torch.fx
            exec(source, names)
        self.function: Any = names["forward"]

    @classmethod
    def of(cls, graph: fx.Graph) -> Self:
        code = graph.python_code("self")
        used = {name: value for name, value in code.globals.items() if name in code.src}
        modules = {name: value.__name__ for name, value in used.items() if isinstance(value, ModuleType)}
        return cls(code.src, modules, {name: value for name, value in used.items() if name not in modules})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._made_from

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def subgraph(source: fx.Node, nodes: Iterable[fx.Node], result: Any) -> fx.Graph:
    """Copy `nodes` into a new graph that takes the value of `source` as its input and returns `result`."""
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
