"""From an experiment's settings to its folder of tables."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from .. import files
from . import jobs, params, provenance, results, reuse
from .config import Experiment
from .plan import Member, Plan, check_cuts
from .store import Store
from .tables import blocks, confidence, correlation, latency, ood, quality, targets, trust, tuning
from .tables.scored import Scored, Tables

ANALYSES: dict[str, Callable[[Scored], Tables]] = {
    "00_start_here": lambda scored: {},
    "05_ood": ood.tables,
    "06_confidence": confidence.tables,
    "07_correlation": correlation.tables,
    "08_dropout_tuning": tuning.tables,
    "09_cost": lambda scored: latency.tables(scored.plan),
    "11_better": targets.tables,
    "12_trust": trust.tables,
}
"""The tables of each analysis notebook. Any other notebook gets `quality.details`."""
NEED_OOD = ("05_ood", "06_confidence", "11_better")
COMPARE_MEMBERS = ("07_correlation", "11_better", "12_trust")
_NAME_THEIR_TEST_SET = ("metrics", "differences", "detection", "correlation", "ablation", "targets", "closeness")

Worker = Callable[[Plan, Store, Sequence[Member]], None]


def plans(experiment: Experiment) -> list[Plan]:
    for config in experiment.configs:
        check_cuts(config)
    kept = reuse.kept(experiment)
    found = [Plan(config, experiment.name in NEED_OOD) for config in experiment.configs if config.name not in kept]
    for plan in found:
        if experiment.name in COMPARE_MEMBERS and (plan.config.members < 2 or plan.data.classes is None):
            raise ValueError(f"{plan.config.source}: {experiment.name} needs classification, and members of 2 or more")
        if experiment.name == "12_trust" and "DE" not in plan.cuts:
            raise ValueError(f"{plan.config.source}: cuts must include DE, with which 12_trust compares the others")
        if plan.config.published_scores:
            reuse.scores_for(plan)
    return found


def run(experiment: Experiment, planned: list[Plan], store: Store, out: Path, work: Worker = jobs.work) -> Path:
    """Train what the store lacks, and write the tables to `out`/PROFILE/NAME."""
    began, folder = time.perf_counter(), out / experiment.profile / experiment.name
    folder.mkdir(parents=True, exist_ok=True)
    parts: dict[str, list[pd.DataFrame]] = {}
    described = {}
    kept, by_name = reuse.kept(experiment), {plan.config.name: plan for plan in planned}
    for part in (config.name for config in experiment.configs):
        own, about = reuse.copy(kept[part]) if part in kept else _tables(experiment.name, by_name[part], store, work)
        described[part] = about
        for name, table in own.items():
            table.insert(0, "experiment", part)
            if name in _NAME_THEIR_TEST_SET:
                table["test_set"] = about["notes"]["test"]
            parts.setdefault(name, []).append(table)
    record = {
        "format": files.FORMAT,
        "name": experiment.name,
        "profile": experiment.profile,
        "parameters": params.shareable(experiment.settings),
        "experiments": described,
        "versions": provenance.versions(),
        "hardware": provenance.hardware(planned[0].device),
        "commit": provenance.commit(),
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "seconds": round(time.perf_counter() - began, 1),
    }
    written = {
        f"{name}.csv": pd.concat(tables).to_csv(index=False, float_format="%.6g", lineterminator="\n")
        for name, tables in parts.items()
    }
    for name, text in (written | {results.PROVENANCE: json.dumps(record, indent=1) + "\n"}).items():
        files.write_atomically(folder / name, text.encode())
    results.remove_figures(folder)
    return folder


def _train_and_score(name: str, plan: Plan, store: Store, work: Worker) -> Tables:
    for phase in (0, 1):
        if members := jobs.remaining(plan, store)[phase]:
            work(plan, store, members)
    scored = Scored(plan, store)
    own = ANALYSES.get(name, quality.details)(scored)
    return own if "metrics" in own else own | {"metrics": quality.scores(scored)}


def _tables(name: str, plan: Plan, store: Store, work: Worker) -> tuple[Tables, dict[str, Any]]:
    if plan.config.published_scores:
        view = reuse.scores_for(plan)
        own, about = {"metrics": view.table("metrics")} | latency.tables(plan), view.about
    else:
        own, about = _train_and_score(name, plan, store, work), _describe(plan, store)
    return blocks.tables(plan) | own, about


def _describe(plan: Plan, store: Store) -> dict[str, Any]:
    config, data = plan.config, plan.data
    records = [store.record(plan, member) or {} for member in plan.members]
    return {
        "dataset": data.name,
        "title": data.title,
        "notes": data.notes,
        "sizes": {"train": len(data.train)} | {name: len(split) for name, split in data.sets.items()},
        "fingerprints": {name: split.fingerprint for name, split in {"train": data.train, **data.sets}.items()},
        "files": {name: Path(path).name for name, path in config.files.items()},
        "held_out_classes": config.held_out_classes,
        "network": plan.network,
        "cuts": plan.cuts,
        "members": config.members,
        "seeds": config.seeds,
        "recipe": asdict(config.recipe),
        "training": {
            "seconds": round(sum(record["seconds"] for record in records), 1),
            **{key: sorted({str(record[key]) for record in records}) for key in ("hardware", "torch", "commit")},
        },
    }
