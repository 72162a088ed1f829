"""Writes finished members to a folder: either that of a run, or the published one. Neither ever loses a member."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from ..support import files
from .lookup import MemberLookup
from .member_files import DESCRIPTION, LABELS, About, Ensemble, MemberFiles, weights_slot
from .plan import Member, Plan

log = logging.getLogger("subens")


def write_draft(lookup: MemberLookup, draft: Path) -> None:
    """Write the members of a run to a new folder. If the run publishes, those are all the published members."""
    plan = lookup.plan
    if lookup.publish_to:
        publish(lookup, plan.members)
        draft.mkdir(parents=True)
        for name in _own_files(lookup.publish_to):
            shutil.copyfile(lookup.publish_to / name, draft / name)
        return
    written = MemberFiles.create(draft, _describe(plan), list(plan.ensembles))
    written.write(LABELS, _labels(plan), {})
    for member in plan.members:
        written.write(member.slot, lookup.outputs(member), _record(lookup, member))


def join_earlier(draft: Path, folder: Path) -> set[str]:
    """Make the members in `draft` fit those that an earlier run left in `folder`, so that both can stay.

    If the two cannot be pooled, return the names of the earlier files, which must then make way.
    """
    names = _own_files(folder)
    with suppress(FileNotFoundError, files.DamagedFileError):
        ours, theirs = MemberFiles(draft), MemberFiles(folder)
        slots = [name.removesuffix(".safetensors") for name in names - {DESCRIPTION, f"{LABELS}.safetensors"}]
        pairs = [(old, new) for slot in slots if (old := theirs.record(slot)) and (new := ours.record(slot))]
        same_weights = all(old["digest"] == new["digest"] for old, new in pairs)
        if same_weights and not _differences(theirs, ours.description, ours.ensembles):
            for old, new in pairs:
                if old["samples"] > new["samples"]:
                    ours.path(new["slot"]).unlink()
            MemberFiles.create(
                draft, ours.description, sorted({*ours.ensembles, *theirs.ensembles}, key=_shallow_first)
            )
            return set()
    return names


def _own_files(folder: Path) -> set[str]:
    """The names of the description, the labels and the members' outputs. Any other file there is left alone."""
    patterns = (DESCRIPTION, f"{LABELS}.safetensors", "*_seed*[0-9].safetensors")
    return {path.name for pattern in patterns for path in folder.glob(pattern)}


def check_can_publish(plan: Plan, folder: Path) -> None:
    """Raise an error unless the plan's members can join those that are published in `folder`."""
    if not (folder / DESCRIPTION).exists():
        return
    published = MemberFiles(folder)
    if differences := _differences(published, _describe(plan), plan.ensembles):
        raise ValueError(
            f"--publish only adds members, and those in {folder} differ from this run in their "
            f"{', '.join(differences)}. Use their settings, choose another profile with --set profile=NAME, or move "
            "that folder away"
        )
    for member in plan.members:
        record = published.record(member.slot)
        if record and record["samples"] < member.method.samples:
            path = published.path(member.slot)
            log.info("%s keeps its %d samples. To publish more, delete it first.", path, record["samples"])


def _differences(present: MemberFiles, ours: About, ensembles: Iterable[Ensemble]) -> list[str]:
    """What keeps `ensembles`, which have the description `ours`, from being pooled with the members `present`."""
    theirs = present.description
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
    by_label = {ensemble.label: ensemble for ensemble in present.ensembles}
    return differences + [f"method {one.label}" for one in ensembles if by_label.get(one.label, one) != one]


def publish(lookup: MemberLookup, members: Sequence[Member]) -> None:
    """Add the finished ones of `members` to `lookup.publish_to`. No file is rewritten, as git keeps every version."""
    plan, folder = lookup.plan, lookup.publish_to
    if folder is None:
        return
    description, ensembles = _describe(plan), set(plan.ensembles)
    if (folder / DESCRIPTION).exists():
        present = MemberFiles(folder)
        # The published description stays as it is, except that it gains the drop probability of a new baseline.
        recorded = {name: p for name, p in present.description["drop_probabilities"].items() if p}
        description = present.description | {"drop_probabilities": description["drop_probabilities"] | recorded}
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
