"""FLOPs as the paper counts them: twice the multiply-adds of convolutions and matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..support.runtime import TORCH_STATE, evaluating

_UNCOUNTED = {
    torch.ops.aten.mv: lambda matrix, vector, **_: 2 * matrix.numel(),
    torch.ops.aten.dot: lambda first, second, **_: 2 * first.numel(),
    torch.ops.aten._trilinear: lambda first, weight, *_, **__: 2 * first[0] * weight.numel(),  # nn.Bilinear
}
"""FLOP formulas for the products that torch does not count. Each is called with the shapes of the arguments."""


@contextmanager
def counting() -> Iterator[FlopCounterMode]:
    """Yield torch's FLOP counter. Fused attention and recurrent kernels are turned off, because it misses them."""
    backends: Any = torch.backends
    with TORCH_STATE:
        before = backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled, backends.cudnn.enabled
        backends.mha.set_fastpath_enabled(False)
        backends.mkldnn.enabled = backends.cudnn.enabled = False
        try:
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
                yield counter
        finally:
            backends.mha.set_fastpath_enabled(before[0])
            backends.mkldnn.enabled, backends.cudnn.enabled = before[1:]


def count(module: nn.Module, example: Tensor) -> tuple[int, Tensor]:
    """Run `module` on `example`, and return the FLOPs per example and the output."""
    with evaluating(module), counting() as counter:
        output = module(example.clone())
    return counter.get_total_flops() // len(example), output
