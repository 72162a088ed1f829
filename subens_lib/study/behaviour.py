"""Notices that a user's network or method has changed although its code, and so its key, has not.

That happens if the code reads a file, an environment variable or an installed package.
"""

from contextlib import suppress

import numpy as np
import torch
from torch import nn

from ..cutting.cuts import CutNetwork
from ..support.runtime import as_input, seeded
from ..training.loop import LOSSES
from ..training.methods import Method
from .data import Data

EXAMPLES = 16


def measure(parts: CutNetwork, method: Method, data: Data) -> list[float] | None:
    """Numbers that describe an untrained member, or None if the code gives other numbers at every call."""
    with suppress(RuntimeError):  # the code may work only on a GPU, or only on whole batches
        first, second = (_describe(parts, method, data) for _ in range(2))
        if not differs(first, second):
            return first
    return None


def differs(ours: list[float] | None, theirs: list[float] | None) -> bool:
    """Whether two measurements are known to differ by more than the rounding of two machines."""
    if ours is None or theirs is None:
        return False
    return len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=1e-4, atol=1e-7, equal_nan=True)


def _describe(parts: CutNetwork, method: Method, data: Data) -> list[float]:
    """The sizes of the starting weights, of the outputs and of the loss, and the probabilities of dropout."""
    rows = data.train[:EXAMPLES]
    with seeded(0):
        trunk, head = parts.fresh_parts(0)
        net = nn.Sequential(trunk, method.start(head, parts.net)).eval()
        outputs = net(as_input(rows.x).clone())
        loss = method.loss(LOSSES[data.task], [1])(outputs, rows.y)
    sizes = [tensor.detach().abs().mean(dtype=torch.float64).item() for tensor in (*net.parameters(), outputs, loss)]
    return sizes + [p for layer in net.modules() if isinstance(p := getattr(layer, "p", None), float)]
