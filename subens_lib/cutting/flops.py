"""FLOPs as the paper counts them: twice the multiply-adds of convolutions and matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..support.runtime import evaluating


@contextmanager
def counting() -> Iterator[FlopCounterMode]:
    """torch's counter, with the fused attention kernels that it cannot see turned off."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            yield counter
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def count(module: nn.Module, example: Tensor) -> tuple[int, Tensor]:
    """The FLOPs per example, and the output."""
    with evaluating(module), counting() as counter:
        output = module(example.clone())
    return counter.get_total_flops() // len(example), output
