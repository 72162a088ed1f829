"""Joins the same layer of several heads into one layer, called a stack, so that the heads run in one call.

A stack of S layers takes their S inputs concatenated along the channels, (N, S * C, ...). Its weights are theirs,
concatenated along the first axis. Nothing mixes the heads, so each one learns and predicts as it would alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..support.runtime import copied

PER_CHANNEL = (nn.ReLU, nn.Identity, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Flatten)
"""Layers without weights or randomness that treat each channel by itself."""


class StackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.size = len(layers)
        self.weight = nn.Parameter(torch.cat([layer.get_parameter("weight") for layer in layers]))
        self.bias = nn.Parameter(torch.cat([layer.get_parameter("bias") for layer in layers]))

    def forward(self, x: Tensor) -> Tensor:
        columns = x.unflatten(1, (self.size, -1)).permute(1, 2, 0)
        weight, bias = self.weight.unflatten(0, (self.size, -1)), self.bias.view(self.size, -1, 1)
        return torch.baddbmm(bias, weight, columns).flatten(0, 1).t().contiguous()


def per_channel(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Flatten) and (layer.start_dim, layer.end_dim) != (1, -1):
        return False
    return type(layer) in PER_CHANNEL


def stackable(layer: nn.Module) -> bool:
    if type(layer) is nn.Linear:
        return layer.bias is not None
    return type(layer) is nn.BatchNorm1d or per_channel(layer)


def joinable(layer: nn.Module, axes: int) -> bool:
    """Whether `stack` can join this layer for prediction, given an input with that many axes."""
    if type(layer) in (nn.Conv2d, nn.BatchNorm2d):
        return axes == 4
    return axes == 2 and stackable(layer)


def stack(layers: Sequence[nn.Module], one_input: bool = False) -> nn.Module:
    """One layer that does the work of `layers`, which are alike. With `one_input`, they all read the same tensor."""
    if isinstance(layers[0], nn.Linear) and not one_input:
        return StackedLinear(layers)
    joined = copied(layers[0])
    if isinstance(joined, nn.Conv2d) and not one_input:
        joined.groups *= len(layers)
    states = [layer.state_dict() for layer in layers]
    for name, tensor in joined.state_dict(keep_vars=True).items():
        if tensor.ndim:
            tensor.data = torch.cat([state[name] for state in states])
    return joined


def unstack(joined: nn.Module, layer: nn.Module, slot: int, size: int) -> None:
    """Copy the tensors at position `slot` of a stack of `size` layers back into `layer`."""
    layer.load_state_dict({name: t.chunk(size)[slot] if t.ndim else t for name, t in joined.state_dict().items()})
