"""Computes the members' outputs quickly.

It runs folded copies of the trunk and the heads (see `cutting.folding`), with channels last in memory. For small
batches and for dense heads, it stacks all the heads into one network.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from ..cutting import replaying, stacks
from ..cutting.adapting import NETWORK_ERRORS
from ..cutting.folding import ADDITIONS, fast_copy, layer_of
from ..cutting.preparation import NetworkInfo
from ..support.equivalence import agree
from ..support.runtime import copied, evaluating, has_hooks, in_layout, set_layout

CHUNK_VALUES = 200_000
"""The number of input values in one chunk on a CPU, which then stays in the cache. A GPU takes eight times as many."""
CHUNK_TEXTS = 32
"""The number of rows in one chunk of a mapping. A count of tokens would say little about the memory that it needs."""
STACKED_UP_TO = 8
"""The largest batch at which grouped convolutions beat a loop over the heads."""
STACKED_WEIGHTS = 5_000_000
"""The most weights in a head with convolutions that is stacked. For a larger head, the loop is faster."""
ExitRule = Callable[[Tensor], Tensor]
"""Maps member 1's logits (N, C) to whether each input (N,) needs the other heads."""


def can_copy(owner: nn.Module, trunk: nn.Module) -> bool:
    """Whether fast copies can stand in for the modules of the ensemble `owner`."""
    return not has_hooks(owner) and not isinstance(trunk, replaying.Trunk)


class Predictor:
    """Runs fast copies of an ensemble's trunk and heads. It must be replaced when the ensemble changes.

    Args:
        owner: The ensemble.
        trunk: Its trunk.
        heads: Its heads.
        plain: Runs the original modules. It is used wherever the copies could give other outputs.
        rows: Real inputs, on which each copy is compared with its original. The comparison runs on the CPU, because
            the TF32 rounding of a GPU would fail it.
        network_info: What is known about the network from cutting it.
    """

    def __init__(
        self,
        owner: nn.Module,
        trunk: nn.Module,
        heads: Sequence[nn.Module],
        plain: Callable[[Tensor], Tensor],
        rows: Tensor,
        network_info: NetworkInfo,
    ) -> None:
        self.owner = owner
        self.plain = plain
        self.device = rows.device
        self.takes_one_row = network_info.takes_one_row
        self.mixes_rows = network_info.mixes_rows
        self.chunk_size = None if self.mixes_rows else _chunk_size(rows)
        self.heads: list[nn.Module] = []  # It stays empty if there are no fast copies.
        if can_copy(owner, trunk):
            with suppress(*NETWORK_ERRORS):
                self._prepare(trunk, heads, rows.cpu())

    def __call__(self, x: Tensor, needs_all_heads: ExitRule | None = None) -> Tensor:
        """Return the members' outputs (M, N, outputs). The other heads may skip the inputs that exit early."""
        if len(x) == 1 and not self.takes_one_row:
            return self(x[[0, 0]], needs_all_heads)[:, :1]
        if self.heads:
            # The copies may fail on an input of a new size. The original modules then take it, or raise the error.
            with suppress(RuntimeError):
                return self._fast(x, None if self.mixes_rows else needs_all_heads)
        with evaluating(self.owner):
            return self.plain(x)

    def for_export(self) -> nn.Module | None:
        """Return the trunk and all the heads as one network, if the heads are dense and can be stacked."""
        if not self.heads or self.convolves or self.stacked is None:
            return None
        return _StackedEnsemble(set_layout(self.trunk, torch.contiguous_format), self.stacked, len(self.heads))

    def _prepare(self, trunk: nn.Module, heads: Sequence[nn.Module], rows: Tensor) -> None:
        self.trunk, self.layout, self.features = fast_copy(trunk, rows, self.device)
        copies, layouts, _ = zip(*(fast_copy(head, self.features, self.device) for head in heads), strict=True)
        self.convolves = any(weight.ndim > 2 for weight in heads[0].parameters())
        self.head_weights = sum(weight.numel() for weight in heads[0].parameters())
        if len(set(layouts)) == 1:
            self.heads = list(copies)
            self.head_layout = layouts[0]

    def _fast(self, x: Tensor, needs_all_heads: ExitRule | None) -> Tensor:
        features = in_layout(self.trunk(in_layout(x.clone(), self.layout)), self.head_layout)
        if needs_all_heads is None:
            return self._run_heads(features, 0)
        # Every member starts with member 1's outputs, which stay in place for the inputs that exit early.
        outputs = self.heads[0](features.clone()).repeat(len(self.heads), 1, 1)
        rows = needs_all_heads(outputs[0]).nonzero()[:, 0]
        if len(rows) == 1 and not self.takes_one_row:
            rows = rows.repeat(2)
        if len(rows):
            outputs[1:, rows] = self._run_heads(in_layout(features[rows], self.head_layout), 1)
        return outputs

    def _run_heads(self, features: Tensor, start: int) -> Tensor:
        """Return the outputs of the heads from index `start` on."""
        is_small = len(features) <= STACKED_UP_TO and self.head_weights <= STACKED_WEIGHTS
        if (is_small or not self.convolves) and self.stacked is not None:
            return _by_member(self.stacked(features), len(self.heads))[start:]
        return torch.stack([head(features.clone()) for head in self.heads[start:]])

    @cached_property
    def stacked(self) -> nn.Module | None:
        """All the heads as one network, or None if they cannot be stacked without changing their outputs."""
        folded = [_on_cpu(head) for head in self.heads if isinstance(head, fx.GraphModule)]
        features = in_layout(self.features, self.head_layout)
        with suppress(*NETWORK_ERRORS):
            if len(folded) == len(self.heads) > 1 and (stacked := _stack(folded, features)):
                outputs = _by_member(set_layout(stacked, self.head_layout)(features.clone()), len(folded))
                if all(agree(output, head(features.clone())) for output, head in zip(outputs, folded, strict=True)):
                    return stacked.to(self.device)
        return None


class _StackedEnsemble(nn.Module):
    def __init__(self, trunk: nn.Module, stacked: nn.Module, members: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.stacked = stacked
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        return _by_member(self.stacked(self.trunk(x.clone())), self.members)


def _chunk_size(rows: Tensor) -> int:
    """Return how many rows like these to run at once on their device."""
    size = max(8, CHUNK_VALUES // rows[0].numel()) if isinstance(rows, Tensor) else CHUNK_TEXTS
    if rows.device.type != "cpu":
        size *= 8
    return min(1024, size)


def _by_member(side_by_side: Tensor, members: int) -> Tensor:
    """Reshape the outputs of stacked heads from (N, M * outputs) to (M, N, outputs)."""
    return side_by_side.unflatten(1, (members, -1)).transpose(0, 1)


def _on_cpu[AnyModule: nn.Module](module: AnyModule) -> AnyModule:
    return module if all(weight.is_cpu for weight in module.parameters()) else copied(module).cpu()


def _stack(heads: Sequence[fx.GraphModule], features: Tensor) -> fx.GraphModule | None:
    """Return one network that gives all the heads' outputs side by side, or None if some layer cannot be stacked."""
    if len({len(head.graph.nodes) for head in heads}) > 1:
        return None
    ShapeProp(heads[0]).propagate(features.clone())
    graph = fx.Graph()
    layers = {}
    copies: dict[fx.Node, fx.Node] = {}  # Maps each node of the first head to its node in the new graph.
    shared: set[fx.Node] = set()  # These values are still the same for every head, so they are computed once.

    def for_each_head(node: fx.Node) -> fx.Node:
        if node in shared:
            return graph.call_function(torch.cat, ([copies[node]] * len(heads), 1))
        return copies[node]

    for nodes in zip(*(head.graph.nodes for head in heads), strict=True):
        if len({(node.op, repr(layer_of(node) or node.target)) for node in nodes}) > 1:
            return None  # The heads do different things at this step.
        node = nodes[0]
        layer = layer_of(node)
        sources = node.all_input_nodes
        from_shared = all(source in shared for source in sources)
        flattens = node.target is torch.flatten and node.args[1:] == (1,) and not node.kwargs
        adds = node.target in ADDITIONS and len(sources) == 2
        if node.op in ("placeholder", "output") or flattens or adds or (layer and stacks.per_channel(layer)):
            # This step has no weights, and treats each channel separately. So one copy serves all the heads.
            copies[node] = graph.node_copy(node, copies.__getitem__ if from_shared else for_each_head)
            layers[node.target] = layer
            if from_shared:
                shared.add(node)
        elif layer and stacks.joinable(layer, len(sources[0].meta["tensor_meta"].shape)):
            # Layers that read the same input become one wider layer. Otherwise each head is a group of its own.
            widens = from_shared and isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1
            head_layers = [head_layer for head_layer in map(layer_of, nodes) if head_layer]
            layers[node.target] = stacks.stack(head_layers, one_input=widens).eval()
            copies[node] = graph.node_copy(node, copies.__getitem__ if widens else for_each_head)
        else:
            return None
    return fx.GraphModule({str(name): layer for name, layer in layers.items() if layer}, graph).requires_grad_(False)
