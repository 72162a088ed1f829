"""Rewrites a module so that it gives the same outputs in eval mode, with fewer passes over memory."""

import copy
import operator
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fusion

from ..support.equivalence import agree
from ..support.runtime import copied, in_layout, prefer_channels_last
from .adapting import NETWORK_ERRORS
from .tracing import trace

ADDITIONS = (operator.add, torch.add)


def fast_copy(module: nn.Module, rows: Tensor, device: torch.device) -> tuple[nn.Module, torch.memory_format, Tensor]:
    """Return the fastest copy of `module` that gives its outputs on `rows`, that copy's layout, and those outputs."""
    plain = copied(module).cpu().eval().requires_grad_(False)
    expected = plain(rows.clone())
    for make in (partial(fold, example=rows), copied):
        with suppress(*NETWORK_ERRORS):
            fast = make(plain)
            layout = prefer_channels_last(fast, rows.clone(), device)
            if agree(fast(in_layout(rows.clone(), layout)), expected):
                return fast.to(device), layout, expected
    return plain.to(device), torch.contiguous_format, expected


def fold(module: nn.Module, example: Tensor) -> fx.GraphModule:
    """Return a faster copy of `module` for eval mode. Raise ValueError if it cannot be traced on `example`."""
    root = nn.Sequential(copied(module)).eval().requires_grad_(False)
    folded = fx.GraphModule(root, trace(root, example=example))
    # Each call gets a layer of its own, so that changing one call leaves the others alone.
    for number, node in enumerate(folded.graph.find_nodes(op="call_module", sort=True)):
        folded.add_module(f"layer{number}", copy.copy(folded.get_submodule(str(node.target))))
        node.target = f"layer{number}"
    for node in list(folded.graph.nodes):
        _simplify(node, folded)
    # A ReLU may overwrite its input if that is a new tensor which nothing else reads.
    for node in folded.graph.nodes:
        layer = layer_of(node)
        before = _sole_source(node)
        if type(layer) is nn.ReLU and before is not None:
            input_is_new = type(layer_of(before)) in (nn.Conv2d, nn.Linear, nn.MaxPool2d) or before.target in ADDITIONS
            layer.inplace = layer.inplace or input_is_new
    folded.delete_all_unused_submodules()
    folded.recompile()
    return folded


def _simplify(node: fx.Node, folded: fx.GraphModule) -> None:
    """Merge a batch norm into the convolution before it, drop a layer that does nothing, or move a pooling earlier."""
    layer = layer_of(node)
    before = _sole_source(node)
    layer_before = layer_of(before)
    if type(layer) is nn.BatchNorm2d and type(layer_before) is nn.Conv2d and layer.track_running_stats:
        assert before is not None
        folded.add_module(str(before.target), fusion.fuse_conv_bn_eval(layer_before, layer))
        _drop(node)
    elif type(layer) in (nn.Identity, nn.Dropout):
        _drop(node)
    elif type(layer) is nn.MaxPool2d and not layer.return_indices:
        # An increasing function keeps the largest value the largest. So it can run after pooling, on fewer values.
        while before is not None and _is_increasing(layer_of(before)):
            node.target, before.target = before.target, node.target
            node = before
            before = _sole_source(node)


def layer_of(node: fx.Node | None) -> nn.Module | None:
    """Return the layer that `node` calls on a single input, or None if the node does anything else."""
    if node is None or node.op != "call_module" or len(node.args) != 1 or node.kwargs:
        return None
    assert node.graph.owning_module is not None
    return node.graph.owning_module.get_submodule(str(node.target))


def _sole_source(node: fx.Node) -> fx.Node | None:
    """Return the input of `node`, if it has just one and no other node reads it."""
    sources = node.all_input_nodes
    return sources[0] if len(sources) == 1 and len(sources[0].users) == 1 else None


def _is_increasing(layer: nn.Module | None) -> bool:
    if type(layer) is nn.BatchNorm2d:
        scale: Tensor | None = layer.weight
        return layer.track_running_stats and (scale is None or bool((scale >= 0).all()))
    return type(layer) is nn.ReLU


def _drop(node: fx.Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    node.graph.erase_node(node)
