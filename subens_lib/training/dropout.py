"""The MC-Dropout and MC-DropConnect baselines: one network that stays random while it predicts."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.dropout import _DropoutNd

from ..support import checks
from ..support.runtime import FrozenModule, derive_seed, seeded

METHODS = ("MC-Dropout", "MC-DropConnect")


class _Random(nn.Module):
    """A dense or convolutional layer that loses a share `p` of its inputs (dropout) or weights (DropConnect)."""

    def __init__(self, layer: nn.Linear | nn.Conv2d, p: float, on_weights: bool) -> None:
        super().__init__()
        self.layer, self.p, self.on_weights = layer, p, on_weights

    def forward(self, x: Tensor) -> Tensor:
        if self.on_weights:
            masked = F.dropout(self.layer.weight, self.p, self.training)
            return torch.func.functional_call(self.layer, {"weight": masked}, x)
        return self.layer(F.dropout(x, self.p, self.training))


def make_random(head: nn.Module, method: str, p: float, *, takes_pixels: bool = False) -> nn.Module:
    """Make each dense and convolutional layer of `head` random, in place. Dropout is not applied to input pixels."""
    checks.one_of("method", method, METHODS)
    layers = [(name, layer) for name, layer in head.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    on_weights = method == "MC-DropConnect"
    first = 1 if takes_pixels and not on_weights else 0
    for name, layer in layers[first:]:
        head.set_submodule(name, _Random(layer, p, on_weights))
    return head


def sample(net: nn.Module, x: Tensor, samples: int, seed: int = 0, device: torch.device | None = None) -> Tensor:
    """Return (samples, N, outputs), from a copy of `net` with its random layers on and its batch norm in eval mode."""
    frozen = FrozenModule(net, x[:2], device or x.device)
    random = [layer for layer in frozen.module.modules() if isinstance(layer, _Random | _DropoutNd) and layer.p > 0]
    if not random:
        raise ValueError("this network has no dropout or DropConnect layer, so all of its samples would be equal")
    for layer in random:
        layer.training = True
    passes = []
    for number in range(checks.whole("samples", samples, 1, checks.MAX_MEMBERS)):
        with seeded(derive_seed(seed, "sample", number), frozen.device):
            passes.append(frozen.over(x))
    return torch.stack(passes)
