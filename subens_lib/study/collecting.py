"""Gather a plan's finished members into a folder: exactly for a run, and compactly and for good when publishing."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from .member_files import ALL_WEIGHTS, DESCRIPTION, LABELS, About, Ensemble, MemberFiles, weights_slot
from .plan import Member, Plan
from .stock import Stock, fingerprints


def collect(stock: Stock, folder: Path) -> None:
    """Make `folder` hold just the plan's members."""
    if any(folder.glob(ALL_WEIGHTS)):
        raise ValueError(
            f"{folder} holds published members: send the results elsewhere, or pass --publish to add to them"
        )
    plan = stock.plan
    own = MemberFiles.create(folder, _describe(plan), list(plan.ensembles))
    own.write(LABELS, _labels(plan), {})
    for member in plan.members:
        own.write(member.slot, stock.outputs(member), _record(stock, member))
    for path in set(folder.glob("*.safetensors")) - {own.path(LABELS), *(own.path(m.slot) for m in plan.members)}:
        path.unlink(missing_ok=True)


def can_add_to(plan: Plan, folder: Path) -> bool:
    """Whether the plan's members can join those that `folder` has, if any."""
    if not (folder / DESCRIPTION).exists():
        return True
    present = MemberFiles(folder)
    theirs = {ensemble.label: ensemble for ensemble in present.ensembles}
    return (
        present.description["identity"] == plan.identity
        and present.description["sets"] == fingerprints(plan)
        and all(theirs.get(ensemble.label, ensemble) == ensemble for ensemble in plan.ensembles)
    )


def publish(stock: Stock, folder: Path, members: Sequence[Member]) -> None:
    """Add those of `members` that are finished. A file that is there stays as it is, since git keeps every version."""
    plan = stock.plan
    before = MemberFiles(folder) if (folder / DESCRIPTION).exists() else None
    ensembles = sorted({*(before.ensembles if before else []), *plan.ensembles}, key=_shallow_first)
    published = MemberFiles.create(folder, before.description if before else _describe(plan), ensembles)
    if not published.record(LABELS):
        published.write(LABELS, _labels(plan), {})
    for member in stock.finished(members):
        record, present = _record(stock, member), published.record(member.slot)
        if member.is_base and stock.trained(member) and not published.record(weights_slot(member.slot)):
            published.write(weights_slot(member.slot), stock.weights(member), record)
        if present is None or present["samples"] < record["samples"]:
            outputs = {name: _compact(plan, name, own) for name, own in stock.outputs(member).items()}
            published.write(member.slot, outputs, record)


def _shallow_first(ensemble: Ensemble) -> tuple[object, ...]:
    return ensemble.single, -ensemble.trunk_flops, ensemble.own, ensemble.label.casefold()


def _compact(plan: Plan, name: str, outputs: Tensor) -> Tensor:
    """float16 moves a score by under 2e-5, but is too coarse for regression and for the logits of unscaled images."""
    suits = plan.data.classes and name != "ood_unscaled" and outputs.half().isfinite().all()
    return outputs.half() if suits else outputs


def _record(stock: Stock, member: Member) -> About:
    record = stock.record(member) or {}
    return record | {"samples": member.method.samples, "precision": record["recipe"]["precision"]}


def _labels(plan: Plan) -> dict[str, Tensor]:
    sets = plan.data.sets
    if plan.data.classes:
        return {name: split.y.to(torch.uint8 if split.y.max() < 256 else torch.long) for name, split in sets.items()}
    return {name: split.y for name, split in sets.items()} | {f"{name} inputs": s.x[:, 0] for name, s in sets.items()}


def _describe(plan: Plan) -> About:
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
        "sets": fingerprints(plan),
        "files": {name: Path(path).name for name, path in config.files.items()},
        "held_out_classes": list(config.held_out_classes),
        "network": network.name,
        "recipe": asdict(plan.recipe),
        "drop_probabilities": {"MC-Dropout": config.dropout_p, "MC-DropConnect": config.dropconnect_p},
        "points": points.assign(layers=points["cut"].map(network.layers)).to_dict("records"),
    }
