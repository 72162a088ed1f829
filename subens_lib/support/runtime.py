"""Helpers for running a network: copying it, and setting its memory layout, its mode and the random state."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .locks import TORCH_STATE as TORCH_STATE

CHUNK = 256
"""The number of examples in one forward pass outside training."""


class _Detaching(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copied[AnyModule: nn.Module](module: AnyModule) -> AnyModule:
    """Deep-copy a module, even one that holds computed tensors, as those with `spectral_norm` or pruning do."""
    try:
        with _Detaching():
            return copy.deepcopy(module)
    except TypeError as error:
        raise TypeError(f"the network cannot be copied ({error}): keep that object outside it") from error


def has_hooks(module: nn.Module) -> bool:
    """Whether any submodule has a forward hook, which a rewritten copy might skip."""
    return any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())


def chunks(rows: int, size: int) -> list[slice]:
    """Split rows into slices. A lone last row joins the slice before, because `squeeze()` breaks on a batch of one."""
    starts = range(0, max(rows - 1, min(rows, 1)), size)
    return [slice(start, end) for start, end in pairwise([*starts, rows])]


def derive_seed(*parts: object) -> int:
    """Hash `parts` into a seed. Different parts give unrelated seeds."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside a `with` block, and restore the caller's random state afterwards."""
    gpu = device if device is not None and device.type != "cpu" else None
    with torch.random.fork_rng([gpu] if gpu else [], device_type=gpu.type if gpu else "cuda"):
        torch.default_generator.manual_seed(seed)
        if gpu:
            torch.get_device_module(gpu).set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Use eval mode without gradients inside a `with` block, and restore each submodule's mode afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    if any(mode for _, mode in modes):
        module.eval()
    else:
        modes = []  # nothing needs restoring, and setting every mode takes as long as a small prediction
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode


def in_precision(precision: str, device: torch.device) -> torch.autocast:
    """Inside a `with` block, use mixed precision if `precision` is "bfloat16". CUDA graphs need its cache to be off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16", cache_enabled=False)


def prefer_channels_last(module: nn.Module, example: Tensor, device: torch.device | None = None) -> torch.memory_format:
    """Switch to channels-last memory, where convolutions are fastest, if `module` runs in it. Return the layout."""
    # Before torch 2.14, batch norm's backward pass is wrong in that layout on MPS (pytorch#175189, #181411).
    if example.ndim == 4 and (device or example.device).type != "mps":
        with suppress(RuntimeError), evaluating(module):
            set_layout(module, torch.channels_last)
            output = module(in_layout(example[:2].clone(), torch.channels_last))
            if isinstance(output, Tensor):  # anything else could not be put back into the layout that a head needs
                return torch.channels_last
        set_layout(module, torch.contiguous_format)
    return torch.contiguous_format


def set_layout(module: nn.Module, layout: torch.memory_format) -> nn.Module:
    for parameter in module.parameters():
        if parameter.ndim == 4:
            # `contiguous` would keep the old strides of a tensor that has one channel.
            parameter.data = parameter.data.clone(memory_format=layout)
    return module


def in_layout(x: Tensor, layout: torch.memory_format) -> Tensor:
    if not isinstance(x, Tensor):
        return x
    return x.contiguous(memory_format=layout if x.ndim == 4 else torch.contiguous_format)


def as_input(x: Tensor) -> Tensor:
    """Convert a batch of uint8 images to floats in [0, 1]. Any other batch is returned as it is."""
    return x / 255 if x.dtype == torch.uint8 and x.ndim == 4 else x


class FrozenModule:
    """A copy of a module on `device`, in eval mode and without gradients."""

    def __init__(self, module: nn.Module, example: Tensor, device: torch.device) -> None:
        self.device = device
        self.module = copied(module).to(device).eval().requires_grad_(False)
        self.layout = prefer_channels_last(self.module, as_input(example.to(device, copy=True)))

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        return self.module(in_layout(as_input(x.to(self.device)), self.layout))

    def over(self, x: Tensor, keep_on: torch.device | None = None) -> Tensor:
        """Return the outputs for any number of examples, computed in chunks and collected on the device `keep_on`."""
        start, *others = chunks(len(x), CHUNK)
        first = self(x[start].clone())
        layout = self.layout if first.ndim == 4 else torch.contiguous_format
        device = keep_on or first.device
        out = torch.empty(len(x), *first.shape[1:], dtype=first.dtype, device=device, memory_format=layout)
        out[start] = first
        for rows in others:
            out[rows] = self(x[rows].clone())
        return out
