"""What a saved ensemble says of its example, and how its tensors get back into place."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..data.named import Named

SCORES = "calibration_scores"


def described(example: Tensor, in_bytes: bool = False) -> dict[str, Any]:
    """Its shape and type, and none of its values."""
    if isinstance(example, Named):
        return {"named": {name: described(tensor) for name, tensor in example.tensors.items()}}
    return {"shape": list(example.shape), "type": "uint8" if in_bytes else str(example.dtype).removeprefix("torch.")}


def example_of(description: dict[str, Any]) -> Any:
    if "named" in description:
        # A mask of zeros would hide every token.
        return {name: example_of(own).fill_("mask" in name) for name, own in description["named"].items()}
    return torch.zeros(description["shape"], dtype=getattr(torch, description["type"]))


def keep_precise_units(ensemble: Any, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Before `load_state_dict`, which would round units in float64 to the type of those that are there."""
    if (units := state.get(f"{prefix}units")) is not None and units.dtype == torch.float64:
        ensemble.units = ensemble.units.to(units.dtype)


def from_first_release(saved: Mapping[str, Tensor], ensemble: nn.Module, net: nn.Module) -> dict[str, Tensor]:
    """Its cut kept side branches that are now dropped, and had on one side a few tensors that are now on both."""
    own, in_network = ensemble.state_dict(), net.state_dict()

    def bare(name: str) -> str:
        return re.sub(r"^(trunk|heads\.\d+)\.", "", name)

    state = {name: tensor for name, tensor in saved.items() if name in own or bare(name) not in in_network}
    for name in own.keys() - state.keys():
        if (other := saved.get(f"trunk.{bare(name)}", saved.get(f"heads.0.{bare(name)}"))) is not None:
            state[name] = other
    return state
