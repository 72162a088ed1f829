"""Writes finished members to a folder: either the folder of a run, or the published folder, which only ever grows."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from ..support import files
from .lookup import MemberLookup
from .member_files import ALL_WEIGHTS, DESCRIPTION, LABELS, About, Ensemble, MemberFiles, weights_slot
from .plan import Member, Plan

log = logging.getLogger("subens")


def write_for_run(lookup: MemberLookup, folder: Path) -> None:
    """Make `folder` hold the plan's members and no others."""
    if any(folder.glob(ALL_WEIGHTS)):
        raise ValueError(
            f"{folder} holds published members: send the results elsewhere, or pass --publish to add to them"
        )
    plan = lookup.plan
    written = MemberFiles.create(folder, _describe(plan), list(plan.ensembles))
    written.write(LABELS, _labels(plan), {})
    for member in plan.members:
        written.write(member.slot, lookup.outputs(member), _record(lookup, member))
    slots = {LABELS, *(member.slot for member in plan.members)}
    for path in folder.glob("*.safetensors"):
        if path.stem not in slots:
            path.unlink(missing_ok=True)


def check_can_publish(plan: Plan, folder: Path) -> None:
    """Raise an error unless the plan's members can join those that are published in `folder`."""
    if not (folder / DESCRIPTION).exists():
        return
    published = MemberFiles(folder)
    theirs, ours = published.description, _describe(plan)
    differences = []
    if theirs["identity"] != ours["identity"]:
        for key, value in ours["recipe"].items():
            if key != "precision" and theirs["recipe"][key] != value:
                differences.append(f"{'recipe' if key == 'name' else key} ({theirs['recipe'][key]}, not {value})")
        if theirs["train"] != ours["train"]:
            differences.append("training set")
        differences = differences or ["network"]
    for name in sorted({*theirs["sets"], *ours["sets"]}):
        if theirs["sets"].get(name) != ours["sets"].get(name):
            differences.append(f"{name} set")
    by_label = {ensemble.label: ensemble for ensemble in published.ensembles}
    differences += [f"method {one.label}" for one in plan.ensembles if by_label.get(one.label, one) != one]
    if differences:
        raise ValueError(
            f"--publish only adds members, and those in {folder} differ from this run in their "
            f"{', '.join(differences)}. Use their settings, choose another profile with --set profile=NAME, or move "
            "that folder away"
        )
    for member in plan.members:
        record = published.record(member.slot)
        if record and record["samples"] < member.method.samples:
            path = published.path(member.slot)
            log.warning("%s keeps its %d samples. To publish more, delete it first.", path, record["samples"])


def publish(lookup: MemberLookup, members: Sequence[Member]) -> None:
    """Add the finished ones of `members` to `lookup.publish_to`. No file is rewritten, as git keeps every version."""
    plan, folder = lookup.plan, lookup.publish_to
    if folder is None:
        return
    description, ensembles = _describe(plan), set(plan.ensembles)
    if (folder / DESCRIPTION).exists():
        present = MemberFiles(folder)
        description = present.description
        ensembles.update(present.ensembles)
    published = MemberFiles.create(folder, description, sorted(ensembles, key=_shallow_first))
    if not published.record(LABELS):
        published.write(LABELS, _labels(plan), {})
    for member in members:
        if lookup.missing_sets(member):
            continue
        record = _record(lookup, member)
        if member.is_base and (path := lookup.weights_path(member)) and not published.record(weights_slot(member.slot)):
            published.write(weights_slot(member.slot), files.load(path)[0], record)
        if not published.record(member.slot):
            outputs = {name: _compact(plan, name, values) for name, values in lookup.outputs(member).items()}
            published.write(member.slot, outputs, record)


def _shallow_first(ensemble: Ensemble) -> tuple[object, ...]:
    return ensemble.single, -ensemble.trunk_flops, ensemble.own, ensemble.label.casefold()


def _compact(plan: Plan, name: str, outputs: Tensor) -> Tensor:
    """float16 moves a score by under 2e-5, but is too coarse for regression and for the logits of unscaled images."""
    fits_half = plan.data.classes and name != "ood_unscaled" and outputs.half().isfinite().all()
    return outputs.half() if fits_half else outputs


def _record(lookup: MemberLookup, member: Member) -> About:
    record = lookup.record(member) or {}
    return record | {"samples": member.method.samples, "precision": record["recipe"]["precision"]}


def _labels(plan: Plan) -> dict[str, Tensor]:
    labels = {}
    for name, split in plan.data.sets.items():
        if plan.data.classes:
            labels[name] = split.y.to(torch.uint8 if split.y.max() < 256 else torch.long)
        else:
            labels[name] = split.y
            labels[f"{name} inputs"] = split.x[:, 0]
    return labels


def _describe(plan: Plan) -> About:
    """The contents of `experiment.json`, apart from the list of ensembles."""
    config, data, network = plan.config, plan.data, plan.network
    points = network.points[["cut", "method", "head_flops", "head_parameters"]]
    return {
        "identity": plan.identity,
        "profile": config.profile,
        "dataset": data.name,
        "title": data.title,
        "classes": data.classes,
        "notes": data.notes,
        "train": {"size": len(data.train), "fingerprint": data.train.fingerprint},
        "sets": data.fingerprints,
        "files": {name: Path(path).name for name, path in config.files.items()},
        "held_out_classes": list(config.held_out_classes),
        "network": network.name,
        "recipe": asdict(plan.recipe),
        "drop_probabilities": {"MC-Dropout": config.dropout_p, "MC-DropConnect": config.dropconnect_p},
        "points": points.assign(layers=points["cut"].map(network.layers)).to_dict("records"),
    }
