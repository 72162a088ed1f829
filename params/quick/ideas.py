"""The method that 13_your_experiment.yaml names. docs/extending.md shows a network and a data set too."""

from torch import Tensor
from torch.nn import functional as F


class Smooth:
    """The added heads learn labels that leave a twentieth of the probability spread over all the classes."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets, label_smoothing=0.05)
