"""The members' outputs, quickly: folded channels-last copies, and for small batches all heads as one network."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain

import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from ..cutting import replaying, stacks
from ..cutting.adapting import NETWORK_ERRORS
from ..cutting.dissecting import Anatomy
from ..support.proofs import agree
from ..support.runtime import AnyModule, copied, evaluating, in_layout, prefer_channels_last, set_layout
from .folding import ADDITIONS, fold, layer_of

CHUNK_VALUES = 200_000
"""Input values per pass on a CPU. A pass this small stays in the cache. A GPU takes eight times as many."""
CHUNK_TEXTS = 32
"""The same in rows, for a mapping. A token is one value, and says nothing of the memory that it takes."""
STACKED_UP_TO = 8
"""The largest batch at which grouped convolutions beat a loop over the heads."""
GoesOn = Callable[[Tensor], Tensor]


class Predictor:
    """Runs copies of `trunk` and `heads` that are good while `is_current`. `plain` serves where they would differ.

    Each copy is compared with its original on `rows`, which are real inputs. That is done on the CPU, because the
    rounding of a GPU's TF32 would fail the comparison.
    """

    def __init__(
        self,
        owner: nn.Module,
        trunk: nn.Module,
        heads: Sequence[nn.Module],
        plain: Callable[[Tensor], Tensor],
        rows: Tensor,
        anatomy: Anatomy,
    ) -> None:
        self.owner, self.plain, self.device = owner, plain, rows.device
        self._watch = _Watch(owner)
        self.takes_one_row, self.mixes_rows = anatomy.takes_one_row, anatomy.mixes_rows
        size = min(1024, max(8, CHUNK_VALUES // rows[0].numel())) if isinstance(rows, Tensor) else CHUNK_TEXTS
        self.chunk = None if self.mixes_rows else min(1024, size * (1 if self.device.type == "cpu" else 8))
        hooked = any(part._forward_hooks or part._forward_pre_hooks for part in owner.modules())
        self.heads: list[nn.Module] = []
        if not hooked and not isinstance(trunk, replaying.Trunk):
            with suppress(*NETWORK_ERRORS):
                self._prepare(trunk, heads, rows.cpu())

    def is_current(self) -> bool:
        return self._watch.unchanged()

    def __call__(self, x: Tensor, goes_on: GoesOn | None = None) -> Tensor:
        """(M, N, outputs). The other heads may skip an input that `goes_on` rejects by member 1's outputs."""
        if len(x) == 1 and not self.takes_one_row:
            return self(x[[0, 0]], goes_on)[:, :1]
        if self.heads:
            with suppress(RuntimeError):  # as for an input of a new size, which the plain route judges
                return self._fast(x, None if self.mixes_rows else goes_on)
        return self._plain(x)

    def for_export(self) -> nn.Module | None:
        """The trunk and all the heads as one network, if the heads are dense ones that can be stacked."""
        if not self.heads or self.convolves or self.stacked is None:
            return None
        return _Joined(set_layout(self.trunk, torch.contiguous_format), self.stacked, len(self.heads))

    def _plain(self, x: Tensor) -> Tensor:
        with evaluating(self.owner):
            return self.plain(x)

    def _prepare(self, trunk: nn.Module, heads: Sequence[nn.Module], rows: Tensor) -> None:
        self.trunk, self.layout, self.features = _proved_copy(trunk, rows, self.device)
        copies, layouts, _ = zip(*(_proved_copy(head, self.features, self.device) for head in heads), strict=True)
        self.convolves = any(p.ndim > 2 for p in heads[0].parameters())
        if len(set(layouts)) == 1:
            self.heads, self.head_layout = list(copies), layouts[0]

    def _fast(self, x: Tensor, goes_on: GoesOn | None) -> Tensor:
        features = in_layout(self.trunk(in_layout(x.clone(), self.layout)), self.head_layout)
        if goes_on is None:
            return self._run_heads(features, 0)
        outputs = self.heads[0](features.clone()).repeat(len(self.heads), 1, 1)
        rows = goes_on(outputs[0]).nonzero()[:, 0]
        if len(rows) == 1 and not self.takes_one_row:
            rows = rows.repeat(2)
        if len(rows):
            outputs[1:, rows] = self._run_heads(in_layout(features[rows], self.head_layout), 1)
        return outputs

    def _run_heads(self, features: Tensor, start: int) -> Tensor:
        if (len(features) <= STACKED_UP_TO or not self.convolves) and self.stacked is not None:
            return _by_member(self.stacked(features), len(self.heads))[start:]
        return torch.stack([head(features.clone()) for head in self.heads[start:]])

    @cached_property
    def stacked(self) -> nn.Module | None:
        folded = [_on_cpu(head) for head in self.heads if isinstance(head, fx.GraphModule)]
        features = in_layout(self.features, self.head_layout)
        with suppress(*NETWORK_ERRORS):
            if len(folded) == len(self.heads) > 1 and (joined := _stack(folded, features)):
                found = _by_member(set_layout(joined, self.head_layout)(features.clone()), len(folded))
                if all(agree(own, head(features.clone())) for own, head in zip(found, folded, strict=True)):
                    return joined.to(self.device)
        return None


class _Joined(nn.Module):
    def __init__(self, trunk: nn.Module, stacked: nn.Module, members: int) -> None:
        super().__init__()
        self.trunk, self.stacked, self.members = trunk, stacked, members

    def forward(self, x: Tensor) -> Tensor:
        return _by_member(self.stacked(self.trunk(x.clone())), self.members)


def _by_member(side_by_side: Tensor, members: int) -> Tensor:
    return side_by_side.unflatten(1, (members, -1)).transpose(0, 1)


def _on_cpu(module: AnyModule) -> AnyModule:
    return module if all(weight.is_cpu for weight in module.parameters()) else copied(module).cpu()


def _proved_copy(
    module: nn.Module, rows: Tensor, device: torch.device
) -> tuple[nn.Module, torch.memory_format, Tensor]:
    """A folded copy of `module` in the fastest layout, if that gives the same outputs, and else a plain copy.

    Those outputs come with it.
    """
    plain = copied(module).cpu().eval().requires_grad_(False)
    expected = plain(rows.clone())
    for make in (partial(fold, example=rows), copied):
        with suppress(*NETWORK_ERRORS):
            fast = make(plain)
            layout = prefer_channels_last(fast, rows.clone(), device)
            if agree(fast(in_layout(rows.clone(), layout)), expected):
                return fast.to(device), layout, expected
    return plain.to(device), torch.contiguous_format, expected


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
