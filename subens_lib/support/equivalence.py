"""Checks that a transformed network gives the same outputs as the original."""

import torch
from torch import Tensor, nn

from .runtime import TORCH_STATE, seeded


def agree(found: object, expected: Tensor) -> bool:
    """Whether two tensors are equal up to rounding. The tolerance is relative to the largest expected value."""
    if not isinstance(found, Tensor) or found.shape != expected.shape:
        return False
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps) if expected.is_floating_point() else 0
    found, expected = found.cpu().double(), expected.cpu().double()
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=tolerance * largest, equal_nan=True)


def dry_run(module: nn.Module, x: Tensor, training: bool = False, seed: int = 0) -> Tensor:
    """Run `module` once with seeded random numbers. Its modes, its buffers and `x` are left unchanged."""
    modes = [(part, part.training) for part in module.modules()]
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        with TORCH_STATE, seeded(seed, x.device), torch.no_grad():
            return module.train(training)(x.clone())
    finally:
        for part, mode in modes:
            part.training = mode
        for name, buffer in module.named_buffers():
            if name in buffers and not torch.equal(buffer, buffers[name]):
                buffer.data = buffers[name]


def probe_inputs(example: Tensor) -> list[Tensor]:
    """Return the example and, if it holds floats, a noisy copy. An example of zeros would hide most differences."""
    if not example.is_floating_point():
        return [example]
    noise = torch.rand(example.shape, generator=torch.Generator().manual_seed(0))
    return [example, example + noise.to(example)]
