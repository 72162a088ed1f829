"""The data sets and networks that a parameter file can name. A row here is all that another one needs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import subens_lib  # whose `models` loads torch only when a network is built, and not when a file is checked

if TYPE_CHECKING:
    from torch import Tensor, nn


class Known(NamedTuple):
    title: str
    network: str
    test_size: int
    torchvision: str = ""
    folder: str = ""
    files: tuple[str, ...] = ()
    megabytes: int = 0
    """Of its download."""
    train_shape: tuple[int, ...] = ()


_IDX = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_BATCHES = (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch", "batches.meta")
KNOWN = {
    "toy": Known("Toy sinusoid", "toy_mlp", 1000),
    "digits": Known("8x8 digits", "digits_cnn", 0),
    "mnist": Known("MNIST", "mnist_cnn", 10_000, "MNIST", "MNIST/raw", _IDX, 12, (60_000, 1, 28, 28)),
    "fashion_mnist": Known(
        "Fashion-MNIST", "mnist_cnn", 10_000, "FashionMNIST", "FashionMNIST/raw", _IDX, 31, (60_000, 1, 28, 28)
    ),
    "cifar10": Known(
        "CIFAR-10", "resnet20", 10_000, "CIFAR10", "cifar-10-batches-py", _BATCHES, 170, (50_000, 3, 32, 32)
    ),
    "svhn": Known(
        "SVHN", "svhn_vgg", 26_032, "SVHN", "", ("train_32x32.mat", "test_32x32.mat"), 246, (73_257, 3, 32, 32)
    ),
}

NETWORKS: dict[str, Callable[["Tensor", int, float], "nn.Module"]] = {
    "mnist_cnn": lambda x, outputs, width: subens_lib.models.mnist_cnn(outputs, width=width),
    "svhn_vgg": lambda x, outputs, width: subens_lib.models.svhn_vgg(outputs, width=width),
    "resnet20": lambda x, outputs, width: subens_lib.models.resnet20(outputs, width=width),
    "digits_cnn": lambda x, outputs, width: subens_lib.models.digits_cnn(outputs, x.shape[1], width=width),
    "toy_mlp": lambda x, outputs, width: subens_lib.models.toy_mlp(),
    "mlp": lambda x, outputs, width: subens_lib.models.mlp(x.shape[1], outputs, [round(64 * width)] * 2, x),
}
"""From the training inputs, the number of outputs and a factor on its width to a network."""
