"""Where and how a network runs: the device, the memory layout, the mode and the random state."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

CHUNK = 256
"""Examples per pass where nothing is learnt."""


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The device named, or else CUDA, MPS or the CPU: the first that is there."""
    gpus = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if device is None:
        return torch.device(next((kind for kind, count in gpus.items() if count), "cpu"))
    names = ["cpu", *(name for kind, count in gpus.items() for i in range(count) for name in (kind, f"{kind}:{i}"))]
    if str(device) not in names:
        raise ValueError(f"device must be one of {', '.join(dict.fromkeys(names))} on this machine, not {device!r}")
    return torch.device(device)


def derive_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone, and is unrelated to the seed of any other parts."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch for a block, and give the caller's random state back after it."""
    gpu = device if device is not None and device.type != "cpu" else None
    with torch.random.fork_rng([gpu] if gpu else [], device_type=gpu.type if gpu else "cuda"):
        torch.default_generator.manual_seed(seed)
        if gpu:
            torch.get_device_module(gpu).set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Each submodule gets its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode


def prefer_channels_last(module: nn.Module, example: Tensor) -> torch.memory_format:
    """Move `module` to the layout in which convolutions are fastest, unless its code (`view`, say) forbids it."""
    if example.ndim == 4:
        try:
            with evaluating(module):
                set_layout(module, torch.channels_last)(in_layout(example, torch.channels_last))
            return torch.channels_last
        except RuntimeError:
            set_layout(module, torch.contiguous_format)
    return torch.contiguous_format


def set_layout(module: nn.Module, layout: torch.memory_format) -> nn.Module:
    for parameter in module.parameters():
        if parameter.ndim == 4:
            # `contiguous` would keep the old strides of a tensor that has one channel.
            parameter.data = parameter.data.clone(memory_format=layout)
    return module


def in_layout(x: Tensor, layout: torch.memory_format) -> Tensor:
    return x.contiguous(memory_format=layout if x.ndim == 4 else torch.contiguous_format)


def as_input(x: Tensor) -> Tensor:
    """Images are held as bytes, and become floats in [0, 1] by the batch."""
    return x / 255 if x.dtype == torch.uint8 and x.ndim == 4 else x


class Frozen:
    """A copy of a module that only predicts, on `device`."""

    def __init__(self, module: nn.Module, example: Tensor, device: torch.device) -> None:
        self.device = device
        self.module = copy.deepcopy(module).to(device).eval().requires_grad_(False)
        self.layout = prefer_channels_last(self.module, as_input(example.to(device, copy=True)))

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        return self.module(in_layout(as_input(x.to(self.device)), self.layout))

    def over(self, x: Tensor) -> Tensor:
        """The outputs for any number of examples, a chunk at a time."""
        first = self(x[:CHUNK].clone())
        layout = self.layout if first.ndim == 4 else torch.contiguous_format
        out = torch.empty(len(x), *first.shape[1:], dtype=first.dtype, device=first.device, memory_format=layout)
        out[:CHUNK] = first
        for start in range(CHUNK, len(x), CHUNK):
            out[start : start + CHUNK] = self(x[start : start + CHUNK].clone())
        return out
