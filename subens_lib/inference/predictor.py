"""The members' outputs, quickly: folded channels-last copies, and for small batches all heads as one network."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain

import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from ..cutting import stacks
from ..support.runtime import evaluating, in_layout, prefer_channels_last, set_layout
from .folding import ADDITIONS, fold, layer_of

CHUNK_VALUES = 200_000
"""Input values per pass on a CPU. A pass this small stays in the cache. A GPU takes eight times as many."""
STACKED_UP_TO = 8
"""The largest batch at which grouped convolutions beat a loop over the heads."""


class Predictor:
    """Runs copies of `trunk` and `heads` that are good while `is_current`. `plain` serves where they would differ."""

    def __init__(
        self,
        owner: nn.Module,
        trunk: nn.Module,
        heads: Sequence[nn.Module],
        plain: Callable[[Tensor], Tensor],
        example: Tensor,
    ) -> None:
        self.owner, self.plain, self.example = owner, plain, example
        self.chunk = min(1024, max(8, CHUNK_VALUES // example[0].numel()) * (1 if example.is_cpu else 8))
        self._watch = _Watch(owner)
        hooked = any(part._forward_hooks or part._forward_pre_hooks for part in owner.modules())
        self.heads: list[nn.Module] = []
        if not hooked:
            self.trunk, self.layout = _prepare(trunk, example)
            with torch.no_grad():
                self.features = self.trunk(in_layout(example.clone(), self.layout))
            self.heads, layouts = map(list, zip(*(_prepare(head, self.features) for head in heads), strict=True))
            self.head_layout = layouts[0]
            self.convolves = any(p.ndim > 2 for p in heads[0].parameters())

    def is_current(self) -> bool:
        return self._watch.unchanged()

    def __call__(self, x: Tensor, goes_on: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """(M, N, outputs). The other heads may skip an input that `goes_on` rejects by member 1's outputs."""
        if not self.heads:
            with evaluating(self.owner):
                return self.plain(x.clone())
        features = in_layout(self.trunk(in_layout(x.clone(), self.layout)), self.head_layout)
        if goes_on is None:
            return self._run_heads(features, 0)
        outputs = self.heads[0](features.clone()).repeat(len(self.heads), 1, 1)
        if (rows := goes_on(outputs[0])).any():
            outputs[1:, rows] = self._run_heads(in_layout(features[rows], self.head_layout), 1)
        return outputs

    def _run_heads(self, features: Tensor, start: int) -> Tensor:
        if (len(features) <= STACKED_UP_TO or not self.convolves) and self.stacked is not None:
            return self.stacked(features).unflatten(1, (len(self.heads), -1)).transpose(0, 1)[start:]
        return torch.stack([head(features.clone()) for head in self.heads[start:]])

    @cached_property
    def stacked(self) -> nn.Module | None:
        folded = [head for head in self.heads if isinstance(head, fx.GraphModule)]
        joined = _stack(folded, self.features) if len(folded) == len(self.heads) > 1 else None
        return joined and set_layout(joined, self.head_layout)


def _prepare(module: nn.Module, example: Tensor) -> tuple[nn.Module, torch.memory_format]:
    """A folded copy of `module`, if it can be traced and then gives the same outputs, and else a plain copy."""
    best = copy.deepcopy(module).eval().requires_grad_(False)
    try:
        folded = fold(module)
        expected = best(example.clone())
        if (folded(example.clone()) - expected).abs().max() <= 1e-4 * expected.abs().max():
            best = folded
    except (ValueError, RuntimeError, TypeError):
        pass
    return best, prefer_channels_last(best, example)


def _stack(heads: Sequence[fx.GraphModule], features: Tensor) -> fx.GraphModule | None:
    """One network that gives all the heads' outputs side by side, or None if some layer cannot be stacked."""
    ShapeProp(heads[0]).propagate(features.clone())
    graph, layers = fx.Graph(), {}
    new: dict[fx.Node, fx.Node] = {}
    shared: set[fx.Node] = set()  # values that are still the same for every head, and so exist once

    def for_each_head(node: fx.Node) -> fx.Node:
        return graph.call_function(torch.cat, ([new[node]] * len(heads), 1)) if node in shared else new[node]

    if len({len(head.graph.nodes) for head in heads}) > 1:
        return None
    for column in zip(*(head.graph.nodes for head in heads), strict=True):
        node, alike = column[0], [layer_of(own) for own in column]
        layer, sources = alike[0], node.all_input_nodes
        if len({(own.op, repr(own_layer or own.target)) for own, own_layer in zip(column, alike, strict=True)}) > 1:
            return None
        from_shared = all(source in shared for source in sources)
        flattens = node.target is torch.flatten and node.args[1:] == (1,) and not node.kwargs
        adds = node.target in ADDITIONS and len(sources) == 2
        if node.op in ("placeholder", "output") or flattens or adds or (layer and stacks.per_channel(layer)):
            new[node] = graph.node_copy(node, new.__getitem__ if from_shared else for_each_head)
            layers[node.target] = layer
            shared |= {node} if from_shared else set()
        elif layer and stacks.joinable(layer, len(sources[0].meta["tensor_meta"].shape)):
            widens = from_shared and isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1
            layers[node.target] = stacks.stack([own for own in alike if own], one_input=widens).eval()
            new[node] = graph.node_copy(node, new.__getitem__ if widens else for_each_head)
        else:
            return None
    return fx.GraphModule({str(name): layer for name, layer in layers.items() if layer}, graph).requires_grad_(False)


class _Watch:
    """Notices that a module's weights, parts or hooks have changed, in far less time than a prediction takes."""

    def __init__(self, module: nn.Module) -> None:
        kinds = ("_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks")
        self.views = [getattr(part, kind).values() for part in module.modules() for kind in kinds]
        self.held = list(chain.from_iterable(self.views))  # held, so that no other object takes one of their ids
        tensors = [value for value in self.held if isinstance(value, Tensor) and value.numel()]
        self.counted = [tensor for tensor in tensors if not tensor.is_inference()]
        self.tensors = tensors
        # A write through `.data` or by a fused optimiser leaves the version alone, but shows in the values.
        self.firsts = [t.detach().as_strided((1,), (1,)) for t in tensors if t.is_floating_point()]
        self.stamp, self.values = self._stamp(), torch.cat(self.firsts)

    def unchanged(self) -> bool:
        return self._stamp() == self.stamp and torch.equal(torch.cat(self.firsts), self.values)

    def _stamp(self) -> list[int]:
        ids = map(id, chain.from_iterable(self.views))
        return [*ids, *map(Tensor.data_ptr, self.tensors), *(tensor._version for tensor in self.counted)]
