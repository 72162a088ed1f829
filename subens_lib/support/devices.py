"""Chooses a device. If a GPU is present but fails, the CPU is used instead, with a warning."""

import logging

import torch
from torch import Tensor, nn

from .runtime import as_input, copied, seeded

CPU = torch.device("cpu")
log = logging.getLogger("subens")


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """Return the device that was asked for. By default, return the first of CUDA, MPS and the CPU that is present."""
    gpus = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if device is None:
        device = next((kind for kind, count in gpus.items() if count), "cpu")
    names = ["cpu", *(name for kind, count in gpus.items() for i in range(count) for name in (kind, f"{kind}:{i}"))]
    if str(device) not in names:
        raise ValueError(f"device must be one of {', '.join(dict.fromkeys(names))} on this machine, not {device!r}")
    chosen = torch.device(device)
    if chosen.type == "cuda" and not torch.cuda.is_available():
        log.warning("CUDA counts a GPU but cannot start, as with an old driver. Using the CPU.")
        return CPU
    return device_for(nn.ReLU(), torch.ones(2, 2), chosen)


def device_for(net: nn.Module, example: Tensor, device: torch.device) -> torch.device:
    """Return `device` if a forward and a backward pass of `net` work there. Otherwise return the CPU."""
    if device.type == "cpu":
        return device
    try:
        _try_out(net, example, device)
    except (RuntimeError, TypeError, AssertionError) as error:
        log.warning("%s cannot run this network (%s). Using the CPU.", device, str(error).strip().partition("\n")[0])
        return CPU
    return device


def _try_out(net: nn.Module, example: Tensor, device: torch.device) -> None:
    with seeded(0, device), torch.enable_grad():
        net = copied(net).to(device).requires_grad_(True).train()
        total = net(as_input(example).to(device, copy=True)).sum()
        if total.requires_grad:
            total.backward()
        total.item()  # a GPU reports a failed kernel only when it is waited for
