"""The networks of the study. Each function returns an untrained `nn.Sequential` of named blocks.

The cut SE-k puts the last k blocks into the head.

Example:
    >>> digits_cnn()(torch.rand(4, 1, 8, 8)).shape
    torch.Size([4, 10])
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .data.inputs import as_tensor, check_finite, is_constant
from .support import checks

__all__ = ["digits_cnn", "mlp", "mnist_cnn", "resnet20", "svhn_vgg", "toy_mlp"]


def mnist_cnn(num_classes: int = 10, *, width: float = 1) -> nn.Module:
    """Build the paper's network for MNIST.

    It maps images (N, 1, 28, 28) in [0, 1] to logits (N, num_classes). `width` multiplies the channels of every
    convolution. Its blocks are `conv1`, `conv2` and `classifier`.
    """
    a, b = _channels(width, 32, 64)
    return _network(
        _glorot,
        conv1=nn.Sequential(*_conv(1, a, padding=0)),
        conv2=nn.Sequential(*_conv(a, b, padding=0)),
        classifier=nn.Sequential(
            nn.MaxPool2d(2), nn.Flatten(), nn.Linear(b * 12 * 12, 128), nn.ReLU(), nn.Linear(128, num_classes)
        ),
    )


def svhn_vgg(num_classes: int = 10, *, width: float = 1) -> nn.Module:
    """Build the paper's network for SVHN, in the style of VGG.

    It maps images (N, 3, 32, 32) in [0, 1] to logits (N, num_classes). `width` multiplies the channels of every
    convolution. Its blocks are `vgg1` to `vgg4`, and `classifier`.
    """
    a, b, c = _channels(width, 32, 64, 128)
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
    """Build the paper's network for CIFAR-10, a ResNet-20.

    It maps images (N, 3, 32, 32) in [0, 1] to logits (N, num_classes). `width` multiplies the channels of every
    convolution. Its blocks are `stem`, and `stack1` to `stack3`. The last stack includes the output layer.
    """
    a, b, c = _channels(width, 16, 32, 64)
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
    """Build a small network for scikit-learn's 8 x 8 digits. It takes images of any size from 4 x 4.

    It maps images (N, channels, H, W) in [0, 1] to logits (N, num_classes). `width` multiplies the channels of every
    convolution. Its blocks are `conv1` to `conv3`, `dense` and `output`.
    """
    a, b, c = _channels(width, 8, 16, 32)
    return _network(
        _glorot,
        conv1=nn.Sequential(*_conv(channels, a)),
        conv2=nn.Sequential(*_conv(a, b), nn.MaxPool2d(2)),
        conv3=nn.Sequential(*_conv(b, c), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)),
        dense=nn.Sequential(nn.Flatten(), nn.Linear(4 * c, 32), nn.ReLU(), nn.BatchNorm1d(32)),
        output=nn.Linear(32, num_classes),
    )


def toy_mlp() -> nn.Module:
    """Build the toy problem's 1-32-32-2 network. It maps inputs (N, 1) to a mean and a raw variance (N, 2)."""
    return mlp(1, 2, hidden=(32, 32))


def mlp(inputs: int, outputs: int, hidden: Sequence[int] = (64, 64), standardise: Any = None) -> nn.Module:
    """Build a dense ReLU network, which maps rows of numbers (N, inputs) to (N, outputs).

    Args:
        inputs: The number of columns.
        outputs: The number of classes. In regression it is 2, for a mean and a raw variance.
        hidden: The width of each hidden layer. Their blocks are `hidden1`, `hidden2` and so on, followed by `output`.
        standardise: Training rows (N, inputs). If they are given, the network first standardises each column with
            their mean and standard deviation.
    """
    widths = [inputs, *hidden]
    blocks: dict[str, nn.Module] = {} if standardise is None else {"standardise": _Standardise(standardise)}
    for number, (fan_in, fan_out) in enumerate(pairwise(widths), start=1):
        blocks[f"hidden{number}"] = nn.Sequential(nn.Linear(fan_in, fan_out), nn.ReLU())
    return _network(_glorot, **blocks, output=nn.Linear(widths[-1], outputs))


def with_saved_standardisation(net: nn.Module, saved: Mapping[str, Tensor]) -> nn.Module:
    """Return `net`, with a standardising layer in front if the `saved` ensemble has one and `net` lacks it.

    This lets `SubEnsemble.load` take an `mlp` that was built without the training rows.
    """
    means = [saved[name] for name in ("trunk.standardise.mean", "heads.0.standardise.mean") if name in saved]
    if not means or hasattr(net, "standardise") or getattr(net, "subens_init", None) is not _glorot:
        return net
    first = _Standardise(means[0][None]).to(next(net.parameters()))
    whole = nn.Sequential(OrderedDict(standardise=first, **dict(net.named_children())))
    whole.subens_init = _glorot
    return whole


class _Standardise(nn.Module):
    """Subtracts the mean of `rows` from each column, and divides it by their standard deviation."""

    mean: Tensor
    scale: Tensor

    def __init__(self, rows: Any) -> None:
        super().__init__()
        rows = as_tensor(rows, "standardise").cpu().double()
        check_finite(rows, "standardise")
        scale, mean = torch.std_mean(rows, dim=0, correction=0)
        scale = torch.where(is_constant(scale, mean), mean.abs().clamp(min=1), scale)
        self.register_buffer("mean", mean.float())
        self.register_buffer("scale", scale.float())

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


def _channels(width: float, *channels: int) -> list[int]:
    """Multiply each number of channels by `width`."""
    return [max(1, round(checks.positive("width", width) * count)) for count in channels]


def _residual_stack(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [_Residual(inputs, outputs, stride), _Residual(outputs, outputs, 1), _Residual(outputs, outputs, 1)]


def _conv(inputs: int, outputs: int, padding: int = 1) -> list[nn.Module]:
    # The paper's code puts batch norm after the ReLU.
    return [nn.Conv2d(inputs, outputs, 3, padding=padding), nn.ReLU(), nn.BatchNorm2d(outputs)]


def _vgg(inputs: int, outputs: int) -> list[nn.Module]:
    return [*_conv(inputs, outputs), *_conv(outputs, outputs), nn.MaxPool2d(2)]


def _glorot(layer: nn.Module) -> None:
    _initialise(layer, nn.init.xavier_uniform_)


def _he(layer: nn.Module) -> None:
    _initialise(layer, nn.init.kaiming_normal_)


def _initialise(layer: nn.Module, distribution: Callable[[Tensor], Tensor]) -> None:
    if isinstance(layer, nn.Conv2d | nn.Linear):
        distribution(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


def _network(init: Callable[[nn.Module], None], **blocks: nn.Module) -> nn.Module:
    """Join the blocks in sequence. The network keeps its initialiser, so that fresh heads are drawn in the same way."""
    net = nn.Sequential(OrderedDict(blocks)).apply(init)
    net.subens_init = init  # type: ignore[assignment]
    return net
