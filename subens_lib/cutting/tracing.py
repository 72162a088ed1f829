"""Traces a network into a `torch.fx` graph, and finds the values that cross each position in that graph."""

import operator
import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

from ..support.runtime import TORCH_STATE, has_hooks


class UntraceableError(ValueError):
    """`torch.fx` cannot represent this network faithfully."""


class _Proxy(fx.Proxy):
    """`torch.fx` treats `a += b` as `a = a + b`. This proxy also updates every other name for the same tensor."""

    def _update(self, operation: Callable[[Any, Any], fx.Proxy], other: Any) -> fx.Proxy:
        self.node = operation(self, other).node
        self.node.meta["updates"] = True
        return self

    def __iadd__(self, other: Any) -> fx.Proxy:
        return self._update(operator.add, other)

    def __isub__(self, other: Any) -> fx.Proxy:
        return self._update(operator.sub, other)

    def __imul__(self, other: Any) -> fx.Proxy:
        return self._update(operator.mul, other)

    def __itruediv__(self, other: Any) -> fx.Proxy:
        return self._update(operator.truediv, other)


class _Tracer(fx.Tracer):
    """During a trace, `torch.fx` intercepts the modules of all threads. This tracer lets other threads run normally."""

    proxy_buffer_attributes = True

    def __init__(self, enter: Callable[[str], bool]) -> None:
        super().__init__()
        self.enter = enter
        self.thread = threading.get_ident()
        self.failed: str | None = None

    def create_args_for_root(self, *args: Any, **kwargs: Any) -> Any:
        """Call the network as its user would, with its hooks and the defaults of its other arguments."""
        return (lambda root, x: root._call_impl(x)), [self.root, self.create_proxy("placeholder", "x", (), {})]

    def proxy(self, node: fx.Node) -> fx.Proxy:
        # A buffer gets the plain proxy, since updates must reach the buffer itself. Checking the cut catches errors.
        return fx.Proxy(node, self) if node.op == "get_attr" else _Proxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return super().is_leaf_module(m, module_qualified_name) or not self.enter(module_qualified_name)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if threading.get_ident() != self.thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self.thread:
            return forward(*args, **kwargs)
        try:
            return super().call_module(m, forward, args, kwargs)
        except Exception:
            self.failed = self.failed or self.path_of_module(m)
            raise


def trace(
    net: nn.Module, enter: Callable[[str], bool] = lambda name: True, example: Any = None, whole: bool = False
) -> fx.Graph:
    """Trace `net` in its current mode, going inside the submodules whose names `enter` accepts.

    A submodule that cannot be traced becomes a single node, or raises UntraceableError if `whole` is set. Tracing may
    add constants to `net`, so pass a copy.
    """
    if not isinstance(example, Tensor | None):
        raise UntraceableError("only a network that takes one tensor is traced")
    opaque: set[str] = set()
    while True:
        tracer = _Tracer(lambda name: name not in opaque and enter(name))
        attributes = [(module, vars(module).copy()) for module in net.modules()]
        try:
            with TORCH_STATE:
                graph = tracer.trace(net)
            break
        except Exception as error:
            if whole or tracer.failed is None or tracer.failed in opaque:
                raise UntraceableError(f"torch.fx cannot trace this {type(net).__name__} ({error})") from error
            opaque.add(tracer.failed)
        finally:
            for module, before in attributes:  # remove the proxies that a `forward` has stored in attributes
                for name in [name for name, value in vars(module).items() if isinstance(value, fx.Proxy)]:
                    vars(module)[name] = before.get(name)
    if net.training:
        _drop_side_branches(graph, net)
    elif example is not None and any("updates" in node.meta for node in graph.nodes):
        try:
            with torch.no_grad():
                _NoViewIsUpdated(net, graph=graph).run(example.clone())
        except RuntimeError as error:
            raise UntraceableError(f"the trace of this {type(net).__name__} does not run ({error})") from error
    return graph


class _NoViewIsUpdated(fx.Interpreter):
    """Refuses a graph that reads a view of `a` after `a += b`, because the traced view would miss the update."""

    def run_node(self, n: fx.Node) -> Any:
        if "updates" in n.meta and isinstance(target := self.env[n.all_input_nodes[0]], Tensor):
            needed = [value for node, value in self.env.items() if any(user > n for user in node.users)]
            memory = [leaf.untyped_storage().data_ptr() for leaf in tensors_in(needed)]
            if target.untyped_storage().data_ptr() in memory:
                raise UntraceableError("a tensor is updated in place, and read later through a view")
        return super().run_node(n)


def _drop_side_branches(graph: fx.Graph, net: nn.Module) -> None:
    """Remove the nodes that do not lead to the logits, except those that may change a tensor in place."""
    for node in reversed(list(graph.nodes)):
        if node.users or node.op in ("placeholder", "output"):
            continue
        name = node.target if isinstance(node.target, str) else node.target.__name__
        layer = net.get_submodule(name) if node.op == "call_module" else None
        in_place = name.endswith(("_", "setitem", "_assert")) or node.kwargs.keys() & {"inplace", "out"}
        if not in_place and not getattr(layer, "inplace", False):
            graph.erase_node(node)


def scopes(node: fx.Node) -> list[str]:
    """The names of the submodules within which `node` runs, outermost first."""
    return [name for name, _ in node.meta.get("nn_module_stack", {}).values()]


def owner(node: fx.Node) -> str | None:
    """The name of the submodule or tensor that `node` uses directly."""
    return str(node.target) if node.op in ("call_module", "get_attr") else None


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def start_positions(graph: fx.Graph) -> dict[str, int]:
    """Return the position of each submodule's first node. Outer submodules come before inner ones."""
    found: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for scope in scopes(node):
            # A ModuleList is never called, so it only shows in the names of its items.
            for name in with_parents(scope):
                found.setdefault(name, position)
    return found


def with_parents(name: str) -> list[str]:
    """Turn "a.b.c" into ["a", "a.b", "a.b.c"]."""
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def live_values(graph: fx.Graph) -> list[list[fx.Node]]:
    """For each position, list the values that are computed before it and needed at or after it."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    last_use = {node: max((order[user] for user in node.users), default=0) for node in graph.nodes}
    live: list[list[fx.Node]] = [[]]
    for position, node in enumerate(graph.nodes):
        computed = [] if node.op == "get_attr" else [node]
        live.append([value for value in live[-1] + computed if last_use[value] > position])
    return live


def as_layer_list(module: nn.Module) -> list[nn.Module]:
    """Return the layers of a module that only applies `torch.nn` layers in sequence, in both modes. Otherwise []."""
    if has_hooks(module):
        return []
    layers = {}
    was_training = module.training
    try:
        for mode in (True, False):
            nodes = list(trace(module.train(mode)).nodes)
            calls = nodes[1:-1]
            is_sequence = all(node.args == (before,) and not node.kwargs for before, node in pairwise(nodes))
            if not is_sequence or any(node.op != "call_module" for node in calls):
                return []
            layers[mode] = [module.get_submodule(str(node.target)) for node in calls]
    except ValueError:
        return []
    finally:
        module.train(was_training)
    return layers[True] if layers[True] == layers[False] else []
