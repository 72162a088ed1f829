"""A network as a `torch.fx` graph, and the places where one tensor carries all of its state."""

import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

from ..support.runtime import TORCH_STATE


class UntraceableError(ValueError):
    pass


class _Proxy(fx.Proxy):
    """`torch.fx` reads `a += b` as `a = a + b`. Here every other name for that tensor sees the sum too."""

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
    """While it works, `torch.fx` sends it the modules of every thread. It lets those of the others pass."""

    proxy_buffer_attributes = True

    def __init__(self, enter: Callable[[str], bool]) -> None:
        super().__init__()
        self.enter, self.thread = enter, threading.get_ident()
        self.failed: str | None = None

    def create_args_for_root(self, *args: Any, **kwargs: Any) -> Any:
        """Call the network as its user would, with its hooks and the defaults of its other arguments."""
        return (lambda root, x: root._call_impl(x)), [self.root, self.create_proxy("placeholder", "x", (), {})]

    def proxy(self, node: fx.Node) -> fx.Proxy:
        # An update of a buffer has to reach the buffer, which the plain proxy leaves to the proof of the cut.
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
    """The graph of `net` in its present mode, going into the submodules whose names `enter` accepts.

    A submodule that cannot be traced stays closed, unless `whole` is asked for. Tracing may add constants to `net`, so
    pass a copy.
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
            for module, before in attributes:  # a `forward` that keeps a value in an attribute has kept a proxy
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
    """In the graph, `a += b` does not reach a view of `a`. Whether that shows in the outputs depends on the input."""

    def run_node(self, n: fx.Node) -> Any:
        if "updates" in n.meta and isinstance(target := self.env[n.all_input_nodes[0]], Tensor):
            needed = [value for node, value in self.env.items() if any(user > n for user in node.users)]
            memory = [leaf.untyped_storage().data_ptr() for leaf in tree_leaves(needed) if isinstance(leaf, Tensor)]
            if target.untyped_storage().data_ptr() in memory:
                raise UntraceableError("a tensor is updated in place, and read later through a view")
        return super().run_node(n)


def _drop_side_branches(graph: fx.Graph, net: nn.Module) -> None:
    """Remove what does not lead to the logits, unless it may work in place."""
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


def starts(graph: fx.Graph) -> dict[str, int]:
    """For each submodule, outer before inner, the position of its first node."""
    found: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for scope in scopes(node):
            # A ModuleList is never called, so it only shows in the names of its items.
            for name in with_outer(scope):
                found.setdefault(name, position)
    return found


def with_outer(name: str) -> list[str]:
    """The submodules that hold the one called `name`, outermost first, and then itself."""
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def crossings(graph: fx.Graph) -> Iterator[list[fx.Node]]:
    """For each position, the values that are computed before it and needed from it on."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    last_use = {node: max(map(order.__getitem__, node.users), default=0) for node in graph.nodes}
    live: list[fx.Node] = []
    for position, node in enumerate(graph.nodes):
        live = [value for value in live if last_use[value] >= position]
        yield live
        if node.op != "get_attr":
            live = [*live, node]


def chain(module: nn.Module) -> list[nn.Module] | None:
    """The layers of a module that only applies layers of `torch.nn` one after another, in either mode; else None."""
    found = []
    for part in module.modules():
        if part._forward_hooks or part._forward_pre_hooks:
            return None
    was_training = module.training
    try:
        for mode in (True, False):
            *nodes, _ = everything = list(trace(module.train(mode)).nodes)
            if any(node.args != (before,) or node.kwargs for before, node in zip(nodes, everything[1:], strict=True)):
                return None
            if any(node.op != "call_module" for node in nodes[1:]):
                return None
            found.append([module.get_submodule(str(node.target)) for node in nodes[1:]])
    except ValueError:
        return None
    finally:
        module.train(was_training)
    return found[0] if found[0] == found[1] else None
