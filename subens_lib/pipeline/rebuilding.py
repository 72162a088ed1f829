"""An experiment's tables from the published members alone, with no data, store or training."""

import logging
import time
from pathlib import Path

import torch

from ..analysis import results
from ..study import params
from ..study.config import OF_MEMBERS, Config
from ..study.member_files import DESCRIPTION, FOLDER
from ..study.outputs import Outputs
from . import tables
from .experiment import Experiment
from .latency import Timed

log = logging.getLogger("subens")


class NotRebuildableError(ValueError):
    """The published members are not all that the tables need."""


def rebuild(experiment: Experiment, root: Path, out: Path, retime: bool = False) -> Path:
    """Write to `out`/PROFILE/NAME, from the members that are published in the study `root`.

    An analysis leaves out those of its experiments that lack what it needs.
    """
    began, published = time.perf_counter(), root / "figures" / experiment.profile
    if not experiment.configs or not all(_reads_them_as_they_are(experiment, one) for one in experiment.configs):
        raise NotRebuildableError("it trains networks of its own")
    parts, lacks = {}, []
    for config in experiment.configs:
        try:
            outputs = _members(experiment, published / config.name / FOLDER)
            timings = _timings(experiment, config, outputs, None if retime else published / experiment.name)
        except NotRebuildableError as reason:
            lacks.append(str(reason))
        else:
            parts[config.name] = tables.from_members(experiment.notebook, outputs)
            parts[config.name].tables.update(timings)
    if not parts:
        raise NotRebuildableError("; ".join(lacks))
    for lack in lacks:
        log.warning("%s/%s is rebuilt in part: %s.", experiment.profile, experiment.name, lack)
    folder = out / experiment.profile / experiment.name
    tables.write(experiment, parts, folder, torch.device("cpu"), time.perf_counter() - began)
    return folder


def _reads_them_as_they_are(experiment: Experiment, config: Config) -> bool:
    if not experiment.is_analysis:
        return config.name == experiment.name
    files = {path.stem: path for path in params.files_in(config.folder)}
    if config.name not in files or set(experiment.settings) & set(OF_MEMBERS):
        return False
    own = params.read(files[config.name])
    adds = config.joint_cuts or config.repel_cuts or config.width or config.drop_probabilities or config.shifted
    return not adds and config.hold_out == (own.get("hold_out") is not False)


def _members(experiment: Experiment, folder: Path) -> Outputs:
    notebook, name = experiment.notebook, folder.parent.name
    if not (folder / DESCRIPTION).exists():
        raise NotRebuildableError(f"{name} has no published members")
    outputs = Outputs(folder, name)
    lacks = {
        "outputs on an OOD set": notebook.needs_ood and "ood" not in outputs.splits,
        "DE": notebook.needs_de and "DE" not in outputs.cuts,
        "second member": notebook.compares_members and max(map(outputs.members, outputs.methods)) < 2,
    }
    for what in (what for what, is_lacking in lacks.items() if is_lacking):
        raise NotRebuildableError(f"{name} has no published {what}")
    return outputs


def _timings(experiment: Experiment, config: Config, outputs: Outputs, folder: Path | None) -> tables.Tables:
    """Times belong to the machine that measured them, so those published in `folder` are kept, if one is given."""
    if not experiment.notebook.timings:
        return {}
    name, measure = experiment.notebook.timings
    if folder is None:
        return {name: measure(Timed.published(config, outputs))}
    for view in results.Results(folder).views if (folder / results.PROVENANCE).exists() else []:
        if view.name == config.name:
            if untimed := [cut for cut in outputs.cuts if cut not in set(view.table(name)["method"])]:
                log.warning("%s has no timings of %s: add --time.", experiment.name, " or ".join(untimed))
            return tables.from_published(view, [name]).tables
    raise NotRebuildableError(f"{config.name} has no published timings, which --time measures")
