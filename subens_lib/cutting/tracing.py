"""A network as a `torch.fx` graph, and the places where one tensor carries all of its state."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import fx, nn


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, enter: Callable[[str], bool]) -> None:
        super().__init__()
        self.enter = enter
        self.failed: str | None = None

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return super().is_leaf_module(m, module_qualified_name) or not self.enter(module_qualified_name)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            return super().call_module(m, forward, args, kwargs)
        except Exception:
            self.failed = self.failed or self.path_of_module(m)
            raise


def trace(net: nn.Module, enter: Callable[[str], bool] = lambda name: True) -> fx.Graph:
    """The graph of `net` in its present mode, going into the submodules whose names `enter` accepts.

    A submodule that cannot be traced stays whole. Tracing may add constants to `net`, so pass a copy.
    """
    opaque: set[str] = set()
    while True:
        tracer = _Tracer(lambda name: name not in opaque and enter(name))
        try:
            graph = tracer.trace(net)
            break
        except Exception as error:
            if tracer.failed is None or tracer.failed in opaque:
                raise ValueError(
                    f"torch.fx cannot trace this {type(net).__name__} ({error}). Split it by hand and call "
                    "SubEnsemble.from_parts(trunk, head, members=..., example=...)"
                ) from error
            opaque.add(tracer.failed)
    for extra in graph.find_nodes(op="placeholder")[1:]:
        if not extra.args:
            raise ValueError(f"the network must take one tensor, but its forward also needs {extra.target!r}")
        for user in list(extra.users):
            user.args, user.kwargs = fx.map_arg(
                (user.args, user.kwargs),
                lambda node: extra.args[0] if node is extra else node,  # noqa: B023
            )
        graph.erase_node(extra)
    return graph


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
            parts = scope.split(".")
            for depth in range(1, len(parts) + 1):
                found.setdefault(".".join(parts[:depth]), position)
    return found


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
