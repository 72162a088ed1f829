"""An experiment's folder of tables, with their provenance. Each part comes from members, or from published tables."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from ..analysis import results, scores
from ..study import params, provenance, references
from ..study.outputs import Outputs
from ..support import files
from .experiment import Experiment
from .notebooks import Notebook

Tables = dict[str, pd.DataFrame]


class Part(NamedTuple):
    """What comes of one configuration."""

    tables: Tables
    about: dict[str, Any]


def from_members(notebook: Notebook, outputs: Outputs) -> Part:
    if notebook.chooses and outputs.description["classes"]:
        outputs = outputs.with_validation()
    return Part({"metrics": scores.score_table(outputs)}, _describe(outputs, notebook.needs_ood))


def from_published(view: results.View, names: list[str] | None = None) -> Part:
    """A view's rows of the tables `names`, or of all."""
    tables = {name: view.table(name) for name in names or sorted(p.stem for p in view.results.folder.glob("*.csv"))}
    return Part({name: rows for name, rows in tables.items() if len(rows)}, view.about)


def kept(experiment: Experiment) -> dict[str, Part]:
    """The parts of the analysis's own published results that `keep` names, each with the run that first scored it."""
    if not (names := experiment.settings.get("keep")):
        return {}
    published = results.published(experiment.name, experiment.profile)
    views = {view.name: view for view in published.views}
    if absent := [name for name in names if name not in views]:
        raise ValueError(f"keep names {absent[0]}, but {experiment.name} is published only for {', '.join(views)}")
    origin = {key: published.provenance[key] for key in ("parameters", "versions", "hardware", "commit", "date")}
    return {name: Part(from_published(views[name]).tables, {"kept_from": origin} | views[name].about) for name in names}


def write(
    experiment: Experiment, parts: Mapping[str, Part], folder: Path, device: torch.device, seconds: float
) -> None:
    joined: dict[str, list[pd.DataFrame]] = {}
    has_own_network = any(references.is_one(part.about["network"]) for part in parts.values())
    for part, (tables, about) in parts.items():
        for name, table in tables.items():
            table.insert(0, "experiment", part)
            if name == "metrics":
                table["test_set"] = about["notes"]["test"]
            if has_own_network:
                table["network"] = about["network"]
            joined.setdefault(name, []).append(table)
    record = {
        "format": files.FORMAT,
        "name": experiment.name,
        "notebook": experiment.shown_by,
        "profile": experiment.profile,
        "parameters": params.shareable(experiment.settings),
        "experiments": {name: part.about for name, part in parts.items()},
        "tables": sorted(joined),
        "versions": provenance.versions(),
        "hardware": provenance.hardware(device),
        "commit": provenance.commit(),
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "seconds": round(seconds, 1),
    }
    # An empty part has columns of objects, which would keep the other parts' numbers from being rounded.
    contents = {f"{name}.csv": results.as_csv(pd.concat(frames).infer_objects()) for name, frames in joined.items()}
    results.replace(folder, contents | {results.PROVENANCE: results.as_json(record)})


def _describe(outputs: Outputs, uses_ood: bool) -> dict[str, Any]:
    description, records = outputs.description, outputs.records()
    unused = () if uses_ood else ("ood", "ood_unscaled")

    def used(by_split: Mapping[str, Any]) -> dict[str, Any]:
        return {split: value for split, value in by_split.items() if split not in unused}

    cuts = {cut: outputs.ensembles[cut] for cut in outputs.cuts}
    methods = cuts | {ensemble.method: ensemble for ensemble in outputs.ensembles.values() if ensemble.is_random}
    largest = {ensemble: outputs.members(name) for name, ensemble in outputs.ensembles.items()}
    sizes = {split: len(outputs.rows(split)) for split in outputs.splits}
    precision = " and ".join(sorted({record["precision"] for record in records}))
    return {
        **{key: description[key] for key in ("dataset", "title", "files", "held_out_classes", "network")},
        "notes": used(description["notes"]),
        "sizes": used({"train": description["train"]["size"]} | sizes),
        "fingerprints": used(results.fingerprints(outputs)),
        "cuts": {method: ensemble.cut for method, ensemble in methods.items()},
        "own_methods": [method for method, ensemble in cuts.items() if ensemble.own],
        "members": max(largest.values()),
        "largest": {method: largest[ensemble] for method, ensemble in methods.items()},
        "seeds": outputs.seeds,
        "recipe": description["recipe"] | {"precision": precision},
        "training": results.training_record(outputs),
    }
