"""The study's networks: plain modules made of named blocks in sequence.

Image networks map (N, C, H, W) in [0, 1] to logits. SE-k puts the last k blocks in the head, and `width` multiplies the
channels of every convolution.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .data.inputs import as_tensor, check_finite
from .support import checks

__all__ = ["digits_cnn", "mlp", "mnist_cnn", "resnet20", "svhn_vgg", "toy_mlp"]


def mnist_cnn(num_classes: int = 10, *, width: float = 1) -> nn.Module:
    """The paper's MNIST network, for 1 x 28 x 28 images."""
    a, b = _scaled(width, 32, 64)
    return _network(
        _glorot,
        conv1=nn.Sequential(*_conv(1, a, padding=0)),
        conv2=nn.Sequential(*_conv(a, b, padding=0)),
        classifier=nn.Sequential(
            nn.MaxPool2d(2), nn.Flatten(), nn.Linear(b * 12 * 12, 128), nn.ReLU(), nn.Linear(128, num_classes)
        ),
    )


def svhn_vgg(num_classes: int = 10, *, width: float = 1) -> nn.Module:
    """The paper's SVHN network, for 3 x 32 x 32 images."""
    a, b, c = _scaled(width, 32, 64, 128)
    return _network(
        _glorot,
        vgg1=nn.Sequential(*_vgg(3, a)),
        vgg2=nn.Sequential(*_vgg(a, b)),
        vgg3=nn.Sequential(*_vgg(b, c)),
        vgg4=nn.Sequential(*_conv(c, c), *_vgg(c, c)),
        classifier=nn.Sequential(
            nn.Flatten(), nn.Linear(4 * c, 128), nn.ReLU(), nn.BatchNorm1d(128), nn.Linear(128, num_classes)
        ),
    )


def resnet20(num_classes: int = 10, *, width: float = 1) -> nn.Module:
    """The paper's CIFAR-10 network, for 3 x 32 x 32 images."""
    a, b, c = _scaled(width, 16, 32, 64)
    return _network(
        _he,
        stem=nn.Sequential(nn.Conv2d(3, a, 3, padding=1), nn.BatchNorm2d(a), nn.ReLU()),
        stack1=nn.Sequential(*_residual_stack(a, a, stride=1)),
        stack2=nn.Sequential(*_residual_stack(a, b, stride=2)),
        stack3=nn.Sequential(
            *_residual_stack(b, c, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c, num_classes)
        ),
    )


def digits_cnn(num_classes: int = 10, channels: int = 1, *, width: float = 1) -> nn.Module:
    """Five small blocks, made for scikit-learn's 8 x 8 digits. It takes images of any size from 4 x 4."""
    a, b, c = _scaled(width, 8, 16, 32)
    return _network(
        _glorot,
        conv1=nn.Sequential(*_conv(channels, a)),
        conv2=nn.Sequential(*_conv(a, b), nn.MaxPool2d(2)),
        conv3=nn.Sequential(*_conv(b, c), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)),
        dense=nn.Sequential(nn.Flatten(), nn.Linear(4 * c, 32), nn.ReLU(), nn.BatchNorm1d(32)),
        output=nn.Linear(32, num_classes),
    )


def toy_mlp() -> nn.Module:
    """The 1-32-32-2 network of the toy problem. Its outputs are a mean and a raw variance."""
    return mlp(1, 2, hidden=(32, 32))


def mlp(inputs: int, outputs: int, hidden: Sequence[int] = (64, 64), standardise: Any = None) -> nn.Module:
    """A ReLU network for rows of numbers. It first standardises them by the rows in `standardise`, if given."""
    widths = [inputs, *hidden]
    blocks: dict[str, nn.Module] = {} if standardise is None else {"standardise": _Standardise(standardise)}
    for number, (wide_in, wide_out) in enumerate(pairwise(widths), start=1):
        blocks[f"hidden{number}"] = nn.Sequential(nn.Linear(wide_in, wide_out), nn.ReLU())
    return _network(_glorot, **blocks, output=nn.Linear(widths[-1], outputs))


def to_hold(net: nn.Module, saved: Mapping[str, Tensor]) -> nn.Module:
    """`net`, with the standardising layer in front if it is an `mlp` without one and the saved tensors have one."""
    means = [saved[name] for name in ("trunk.standardise.mean", "heads.0.standardise.mean") if name in saved]
    if not means or hasattr(net, "standardise") or getattr(net, "subens_init", None) is not _glorot:
        return net
    first = _Standardise(means[0][None]).to(next(net.parameters()))
    whole = nn.Sequential(OrderedDict(standardise=first, **dict(net.named_children())))
    whole.subens_init = _glorot
    return whole


class _Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, rows: Any) -> None:
        super().__init__()
        rows = as_tensor(rows, "standardise").cpu().double()
        check_finite(rows, "standardise")
        scale, mean = torch.std_mean(rows, dim=0, correction=0)
        # Dividing by a spread that is only rounding would make the next digit of such a column outweigh all others.
        varies = scale > 4 * torch.finfo(torch.float32).eps * mean.abs()
        self.register_buffer("mean", mean.float())
        self.register_buffer("scale", torch.where(varies, scale, mean.abs().clamp(min=1)).float())

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.body(x) + self.shortcut(x))


def _scaled(width: float, *channels: int) -> list[int]:
    return [max(1, round(checks.positive("width", width) * count)) for count in channels]


def _residual_stack(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [_Residual(inputs, outputs, stride), _Residual(outputs, outputs, 1), _Residual(outputs, outputs, 1)]


def _conv(inputs: int, outputs: int, padding: int = 1) -> list[nn.Module]:
    # Batch norm after the ReLU is the order of the paper's code.
    return [nn.Conv2d(inputs, outputs, 3, padding=padding), nn.ReLU(), nn.BatchNorm2d(outputs)]


def _vgg(inputs: int, outputs: int) -> list[nn.Module]:
    return [*_conv(inputs, outputs), *_conv(outputs, outputs), nn.MaxPool2d(2)]


def _glorot(layer: nn.Module) -> None:
    _draw(layer, nn.init.xavier_uniform_)


def _he(layer: nn.Module) -> None:
    _draw(layer, nn.init.kaiming_normal_)


def _draw(layer: nn.Module, distribution: Callable[[Tensor], Tensor]) -> None:
    if isinstance(layer, nn.Conv2d | nn.Linear):
        distribution(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


def _network(init: Callable[[nn.Module], None], **blocks: nn.Module) -> nn.Module:
    """The blocks in sequence. The network carries its initialiser, so that fresh heads start as it did."""
    net = nn.Sequential(OrderedDict(blocks)).apply(init)
    net.subens_init = init  # type: ignore[assignment]
    return net
