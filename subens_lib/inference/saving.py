"""The file format of `SubEnsemble.save` and `SubEnsemble.load`.

The file holds the ensemble's `state_dict` and its conformal scores as tensors, and everything else as JSON. The
ensemble is annotated as `Any`, because its class imports this module.
"""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import models
from ..cutting import preparation, replaying
from ..cutting.adapting import ManualCut
from ..data.copies import SeenRows
from ..data.named import NamedTensors
from ..data.schema import Schema
from ..support import files
from .calibration import Calibration
from .novelty import TrainingRange

RANGE_PREFIX = "training_range."
CALIBRATION_TENSORS = ("scores", "labels")
log = logging.getLogger("subens")


def save(ensemble: Any, path: Path) -> None:
    tensors = ensemble.state_dict()
    calibration = ensemble._calibration
    for name in CALIBRATION_TENSORS:
        if getattr(calibration, name, None) is not None:
            tensors[f"calibration_{name}"] = getattr(calibration, name)
    if ensemble._range:
        tensors |= {f"{RANGE_PREFIX}{name}": tensor for name, tensor in vars(ensemble._range).items()}
    metadata = {
        "cut": ensemble.cut,
        "settings": {name: getattr(ensemble, name) for name in ("members", "task", "seed", "num_classes")},
        "example": _describe_example(ensemble._example, ensemble._in_bytes),
        "new_layer": ensemble._network_info.new_layer,
        "replays": isinstance(ensemble.trunk, replaying.Trunk),
        "calibration": calibration.to_json() if calibration else None,
        "pixels": ensemble._pixels,
        "seen": [digest for seen in ensemble._seen for digest in seen.digests],
        "meaning": ensemble._schema.to_json(),
    }
    files.save(path, tensors, metadata)


def load(ensemble_class: Any, path: Path, net: nn.Module | tuple[nn.Module, nn.Module]) -> Any:
    tensors, metadata = files.load(path)
    if "settings" not in metadata:
        raise ValueError(f"{path} was not written by SubEnsemble.save")
    conformal: Any = {name: tensors.pop(f"calibration_{name}", None) for name in CALIBRATION_TENSORS}
    limits = {key.removeprefix(RANGE_PREFIX): tensors.pop(key) for key in list(tensors) if key.startswith(RANGE_PREFIX)}
    is_first_release = "replays" not in metadata

    cut = metadata["cut"]  # It is None for an ensemble that was made by `from_parts`.
    if isinstance(net, tuple | list):
        if cut is not None:
            raise TypeError(f"{path} needs the whole network to be loaded")
        net = ManualCut(*net)
    else:
        if cut is None:
            raise TypeError(f"{path} needs a pair (trunk, head) to be loaded")
        net = models.with_saved_standardisation(net, tensors)
    if metadata.get("replays"):
        cut = preparation.Untraced(cut)

    try:
        ensemble = ensemble_class(net, cut, example=_blank_example(metadata["example"]), **metadata["settings"])
        if is_first_release:
            tensors = _from_first_release(tensors, ensemble, net)
        ensemble.load_state_dict(tensors)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{path} was saved from another architecture: {str(error)[:500]}") from error
    ensemble._network_info.new_layer = metadata["new_layer"]
    ensemble._schema = Schema.from_json(metadata.get("meaning", {}))
    ensemble._pixels = metadata.get("pixels", ensemble._pixels)
    ensemble._range = TrainingRange(**limits) if limits else None
    ensemble._seen = [SeenRows(metadata.get("seen", []))]

    if metadata.get("calibration"):
        if is_first_release and ensemble._network_info.ending in ("softmax", "sigmoid"):
            log.warning("%s was calibrated on probabilities that were taken for logits. Calibrate it again.", path)
        else:
            ensemble._calibration = Calibration(**metadata["calibration"], **conformal)
    return ensemble


def keep_precise_units(ensemble: Any, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Stop `load_state_dict` from rounding float64 units to the type of the ensemble's own. It runs as a pre-hook."""
    units = state.get(f"{prefix}units")
    if units is not None and units.dtype == torch.float64:
        ensemble.units = ensemble.units.to(units.dtype)


def _describe_example(example: Tensor, in_bytes: bool = False) -> dict[str, Any]:
    """Return the shape and type of the example. Its values are the user's data, and stay out of the file."""
    if isinstance(example, NamedTensors):
        return {"named": {name: _describe_example(tensor) for name, tensor in example.tensors.items()}}
    return {"shape": list(example.shape), "type": "uint8" if in_bytes else str(example.dtype).removeprefix("torch.")}


def _blank_example(description: dict[str, Any]) -> Any:
    """Return zeros of the described shape and type. A mask gets ones, because zeros would hide every token."""
    if "named" in description:
        return {name: _blank_example(part).fill_("mask" in name) for name, part in description["named"].items()}
    return torch.zeros(description["shape"], dtype=getattr(torch, description["type"]))


def _from_first_release(saved: Mapping[str, Tensor], ensemble: nn.Module, net: nn.Module) -> dict[str, Tensor]:
    """Fit the tensors of a file from the first release to `ensemble`.

    Such a file can hold side branches of the network that the ensemble leaves out. It can also hold a tensor on only
    one side of the cut, where the ensemble has it in both the trunk and the heads.
    """
    wanted = ensemble.state_dict()
    in_network = net.state_dict()

    def name_in_network(name: str) -> str:
        return re.sub(r"^(trunk|heads\.\d+)\.", "", name)

    state = {key: tensor for key, tensor in saved.items() if key in wanted or name_in_network(key) not in in_network}
    for key in wanted.keys() - state.keys():
        name = name_in_network(key)
        tensor = saved.get(f"trunk.{name}", saved.get(f"heads.0.{name}"))
        if tensor is not None:
            state[key] = tensor
    return state
