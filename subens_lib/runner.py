"""Writes an experiment's folder of results: its members, `metrics.csv`, its timings and `provenance.json`.

`Run` trains the members that are missing. `rebuild` takes the published ones. The notebook then writes the rest.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from .analysis import results, scores
from .study import datasets, latency, member_files, member_writing, networks, params, provenance, references
from .study.config import Config
from .study.experiment import COMPARING_MEMBERS, WITH_VALIDATION, Experiment
from .study.lookup import MemberLookup, find_published
from .study.member_files import DESCRIPTION, FOLDER
from .study.outputs import Outputs
from .study.plan import Plan
from .study.store import Store
from .study.workers import Worker
from .support import files

log = logging.getLogger("subens")


class Run:
    """One run of an experiment. Making it reads the data, and checks all that can be checked before training.

    Args:
        publish_in: The folder of a study. The members are added to those that are published there. An analysis
            publishes no members.
        worker: What trains the members. The default is this process.
    """

    def __init__(
        self, experiment: Experiment, store: Store, publish_in: Path | None = None, worker: Worker | None = None
    ) -> None:
        self.experiment = experiment
        self.store = store
        self.worker = worker or Worker()
        self._publish_to = None
        if publish_in and not experiment.is_analysis and len(experiment.configs) == 1:
            self._publish_to = experiment.folder_in(publish_in / "figures") / FOLDER
        for config in experiment.configs:
            networks.check(config)
        self.plans = [self._make_plan(config) for config in experiment.configs]
        for plan in self.plans:
            _check_notebook_can_show(experiment.notebook, plan)
            self._lookup(plan).check_behaviour()
        if self._publish_to:
            member_writing.check_can_publish(self.plans[0], self._publish_to)

    def lookups(self) -> list[MemberLookup]:
        """A lookup of the members of each plan."""
        return [self._lookup(plan) for plan in self.plans]

    def finish(self, out: Path) -> Path:
        """Train the missing members, write the results to `out`/PROFILE/NAME, and return that folder."""
        began = time.perf_counter()
        folder = self.experiment.folder_in(out)
        results.check_can_write(folder)
        if not self._publish_to and any(folder.glob(f"{FOLDER}/{member_files.ALL_WEIGHTS}")):
            raise ValueError(f"{folder} holds published members: pass another --out, or --publish to add to them")
        for plan in self.plans:
            self.store.claim([member.key for member in plan.members], self.experiment.file)
            lookup = self._lookup(plan)
            for phase in (0, 1):  # which heads remain depends on the networks that the first phase trains
                if members := lookup.remaining()[phase]:
                    self.worker.finish(lookup, members)
        # The folder changes in one step at the end. Until then, the members are in a temporary one.
        with TemporaryDirectory() as scratch:
            drafts = Path(scratch, self.experiment.name)
            all_outputs, timings = [], []
            for lookup in self.lookups():
                config = lookup.plan.config
                member_writing.write_draft(lookup, draft := member_files.in_results(drafts, config.name))
                all_outputs.append(outputs := Outputs(draft, config.name))
                if table := latency.TABLES.get(self.experiment.notebook):
                    timings.append(latency.Timer(config, outputs, lookup.plan).measure(table))
            contents = _make_results(self.experiment, all_outputs, timings, self.plans[0].device, began)
            old_members = []
            for draft in drafts.iterdir():
                names = member_writing.join_earlier(draft, folder / draft.name)
                old_members += [f"{draft.name}/{name}" for name in names]
                contents |= {f"{draft.name}/{path.name}": path.read_bytes() for path in draft.iterdir()}
        results.replace(folder, contents, old_members)
        return folder

    def _lookup(self, plan: Plan) -> MemberLookup:
        return MemberLookup.open(plan, self.store, self._publish_to)

    def _make_plan(self, config: Config) -> Plan:
        """Score the members on the OOD set even if this notebook needs none, unless that downloads or trains more."""
        device = self.worker.local_device
        plan = Plan(config, self.experiment.needs_ood, device)
        if plan.with_ood or self.experiment.is_analysis or not (config.ood or config.held_out_classes):
            return plan
        if self._publish_to and (published := find_published(plan, self._publish_to)):
            return Plan(config, True, device) if "ood" in published.description["sets"] else plan
        if config.ood is None or datasets.is_here(config.ood, config.files.get(config.ood)):
            with suppress(ValueError):  # an unusable OOD set is reported by the notebooks that need it
                with_ood = Plan(config, True, device)
                if self._lookup(with_ood).untrained_count() <= self._lookup(plan).untrained_count():
                    return with_ood
        return plan


class NotPublishedError(ValueError):
    """The results cannot be rebuilt from what is published."""


def rebuild(experiment: Experiment, root: Path, out: Path, retime: bool = False) -> Path:
    """Write results to `out`/PROFILE/NAME from the members that are published in the study `root`.

    An analysis leaves out those of its experiments that have no published members. Results that are published as tables
    alone are copied. Timings are copied too, unless `retime` is true.
    """
    began = time.perf_counter()
    folder = experiment.folder_in(out)
    published = experiment.folder_in(root / "figures")
    all_outputs, timings, reasons = [], [], []
    for config in [] if experiment.needs_extra_members else experiment.configs:
        try:
            outputs = _published_members(experiment, published.parent / config.name / FOLDER)
            if table := latency.TABLES.get(experiment.notebook):
                if retime:
                    timings.append(latency.Timer(config, outputs).measure(table))
                else:
                    timings.append(_published_timings(published, table, outputs))
            all_outputs.append(outputs)
        except NotPublishedError as reason:
            reasons.append(str(reason))
    if all_outputs:
        for text in reasons:
            log.info("%s/%s is rebuilt in part: %s.", experiment.profile, experiment.name, text)
        _check_holds_no_other_members(folder, all_outputs)
        contents = _make_results(experiment, all_outputs, timings, torch.device("cpu"), began)
    elif (published / results.PROVENANCE).exists():
        contents = _published_tables(results.Results(published))
    else:
        raise NotPublishedError("; ".join(reasons) or "it trains networks of its own, and has no published tables")
    results.replace(folder, contents, redrawn=True)
    return folder


def _check_notebook_can_show(notebook: str, plan: Plan) -> None:
    source = plan.config.source
    if notebook in COMPARING_MEMBERS and (plan.config.members < 2 or plan.data.classes is None):
        raise ValueError(f"{source}: {notebook} needs a classification data set, and members must be 2 or more")
    if notebook == "12_trust" and not any(ensemble.method == "DE" for ensemble in plan.ensembles):
        raise ValueError(f"{source}: cuts must include DE, because {notebook} compares the other cuts with it")


def _published_members(experiment: Experiment, folder: Path) -> Outputs:
    name = folder.parent.name
    if not (folder / DESCRIPTION).exists():
        raise NotPublishedError(f"{name} has no published members")
    outputs = Outputs(folder, name)
    if experiment.needs_ood and "ood" not in outputs.splits:
        raise NotPublishedError(f"{name} has no published outputs on an OOD set")
    return outputs


def _published_timings(folder: Path, table: str, outputs: Outputs) -> pd.DataFrame:
    views = results.Results(folder).views if (folder / f"{table}.csv").exists() else []
    for view in views:
        if view.name == outputs.name:
            rows = view.table(table)
            if untimed := [cut for cut in outputs.cuts if cut not in set(rows["method"])]:
                log.info("%s has no timings of %s: add --time.", folder.name, " or ".join(untimed))
            return rows
    raise NotPublishedError(f"{outputs.name} has no published timings, which --time measures")


def _check_holds_no_other_members(folder: Path, all_outputs: Sequence[Outputs]) -> None:
    """A notebook reads the members in its own folder, if there are any, in preference to the published ones."""
    for outputs in all_outputs:
        own = member_files.in_results(folder, outputs.name)
        if (own / DESCRIPTION).exists() and Outputs(own, outputs.name).records() != outputs.records():
            raise ValueError(f"{own} holds other members than the published ones: move it, or pass another --out")


def _published_tables(published: results.Results) -> dict[str, bytes]:
    contents = {f"{name}.csv": (published.folder / f"{name}.csv").read_bytes() for name in published.table_names}
    record = published.provenance | {"tables": published.table_names}
    return contents | {results.PROVENANCE: results.as_json(record)}


def _make_results(
    experiment: Experiment,
    all_outputs: Sequence[Outputs],
    timings: Sequence[pd.DataFrame],
    device: torch.device,
    began: float,
) -> dict[str, bytes]:
    """The files of the tables and the provenance. `timings` is empty, or has a table for each of `all_outputs`."""
    descriptions, metrics = {}, []
    for outputs in all_outputs:
        if experiment.notebook in WITH_VALIDATION and outputs.description["classes"]:
            outputs = outputs.with_validation()
        descriptions[outputs.name] = _describe(outputs, experiment.needs_ood)
        metrics.append(scores.score_table(outputs).assign(test_set=outputs.description["notes"]["test"]))
    tables = {"metrics": _join(metrics, descriptions)}
    if timings:
        tables[latency.TABLES[experiment.notebook]] = _join(timings, descriptions)
    record = {
        "format": files.FORMAT,
        "name": experiment.name,
        "notebook": experiment.notebook,
        "profile": experiment.profile,
        "parameters": params.shareable(experiment.settings),
        "experiments": descriptions,
        "tables": sorted(tables),
        "versions": provenance.versions(),
        "hardware": provenance.hardware(device),
        "commit": provenance.commit(),
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "seconds": round(time.perf_counter() - began, 1),
    }
    contents = {f"{name}.csv": results.as_csv(table) for name, table in tables.items()}
    return contents | {results.PROVENANCE: results.as_json(record)}


def _join(tables: Sequence[pd.DataFrame], descriptions: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Put the experiments' tables below each other. A user's own network is named in a column."""
    has_own_network = any(references.is_one(about["network"]) for about in descriptions.values())
    for table, (name, about) in zip(tables, descriptions.items(), strict=True):
        table.insert(0, "experiment", name)
        if has_own_network:
            table["network"] = about["network"]
    return pd.concat(tables)


def _describe(outputs: Outputs, with_ood: bool) -> dict[str, Any]:
    """What the provenance says about one experiment."""
    description = outputs.description

    def used(by_split: Mapping[str, Any]) -> dict[str, Any]:
        return {split: value for split, value in by_split.items() if with_ood or not split.startswith("ood")}

    # `names` takes each method of the tables to a name in `outputs`. A Monte Carlo method has one name for each p.
    names = {cut: cut for cut in outputs.cuts}
    names |= {ensemble.method: name for name, ensemble in outputs.ensembles.items() if ensemble.is_random}
    sizes = {split: len(outputs.rows(split)) for split in outputs.splits}
    precision = " and ".join(sorted({record["precision"] for record in outputs.records()}))
    return {
        **{key: description[key] for key in ("dataset", "title", "files", "held_out_classes", "network")},
        "notes": used(description["notes"]),
        "sizes": used({"train": description["train"]["size"]} | sizes),
        "fingerprints": used(results.fingerprints(outputs)),
        "cuts": {method: outputs.ensembles[name].cut for method, name in names.items()},
        "ensembles": [ensemble.label for ensemble in outputs.ensembles.values()],
        "members": max(map(outputs.members, outputs.methods)),
        "largest": {method: outputs.members(name) for method, name in names.items()},
        "seeds": outputs.seeds,
        "recipe": description["recipe"] | {"precision": precision},
        "training": results.training_record(outputs),
    }
