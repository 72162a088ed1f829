"""Train what an experiment lacks, gather its members, and write its tables."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from ..analysis import results
from ..study import collecting, datasets, jobs, member_files, networks
from ..study.config import Config
from ..study.outputs import Outputs
from ..study.plan import Member, Plan
from ..study.stock import Stock, published_for
from ..study.store import Store
from ..support import files
from . import tables
from .experiment import Experiment
from .latency import Timed

Worker = Callable[[Stock, Sequence[Member], Path | None], None]
log = logging.getLogger("subens")


class Run:
    """Making one reads the data, and checks all that can be checked before training.

    With `publish_in`, a study's folder, the experiment's members join those that are published there. `device` is
    this process's own, where others do the training.
    """

    def __init__(
        self, experiment: Experiment, store: Store, publish_in: Path | None = None, device: str | None = None
    ) -> None:
        self.experiment, self.store, self._root, self._device = experiment, store, publish_in, device
        self._replacing: Stock | None = None
        for config in experiment.configs:
            networks.check(config)
        self._target = None
        if publish_in and not experiment.is_analysis and len(experiment.configs) == 1:
            self._target = publish_in / "figures" / experiment.profile / experiment.name / member_files.FOLDER
        self._kept = tables.kept(experiment)
        self.plans = [self._plan(config) for config in experiment.configs if config.name not in self._kept]
        self._scores = {plan: _published_scores(plan) for plan in self.plans if plan.config.published_scores}
        for plan in self.plans:
            self._check(plan)

    def stocks(self) -> list[Stock]:
        return [self._stock(plan) for plan in self.plans if plan not in self._scores]

    def finish(self, out: Path, work: Worker = jobs.work) -> Path:
        """Train what is missing, and write the results to `out`/PROFILE/NAME."""
        began, folder = time.perf_counter(), out / self.experiment.profile / self.experiment.name
        files.check_writable(folder)
        folder.mkdir(parents=True, exist_ok=True)
        parts = self._kept | {plan.config.name: self._part(plan, folder, work) for plan in self.plans}
        in_order = {config.name: parts[config.name] for config in self.experiment.configs}
        tables.write(self.experiment, in_order, folder, self.plans[0].device, time.perf_counter() - began)
        return folder

    def publish(self, folder: Path) -> Path:
        """Publish the results in `folder`. Members that the new ones cannot join give way only once all is written."""
        assert self._root is not None
        if self._replacing is None or self._target is None:
            return results.publish(folder, self._root)
        with _replacing(self._replacing, self._target, folder):
            return results.publish(folder, self._root)

    def _plan(self, config: Config) -> Plan:
        """An experiment's members are scored on its OOD set too, where that takes no download and no training."""
        plan = Plan(config, self.experiment.notebook.needs_ood, self._device)
        if plan.with_ood or self.experiment.is_analysis or not (config.ood or config.held_out_classes):
            return plan
        if self._target and (published := published_for(plan, self._target)):
            return Plan(config, True, self._device) if "ood" in published.description["sets"] else plan
        if config.ood is None or datasets.is_here(config.ood, config.files.get(config.ood)):
            with suppress(ValueError):
                fuller = Plan(config, True, self._device)
                if self._stock(fuller).to_train() <= self._stock(plan).to_train():
                    return fuller
        return plan

    def _check(self, plan: Plan) -> None:
        notebook, name, source = self.experiment.notebook, self.experiment.shown_by, plan.config.source
        if notebook.compares_members and (plan.config.members < 2 or plan.data.classes is None):
            raise ValueError(f"{source}: {name} needs classification, and members of 2 or more")
        if notebook.needs_de and not any(ensemble.method == "DE" for ensemble in plan.ensembles):
            raise ValueError(f"{source}: cuts must include DE, with which {name} compares the others")

    def _adds_to(self, plan: Plan) -> Path | None:
        return self._target if self._target and collecting.can_add_to(plan, self._target) else None

    def _stock(self, plan: Plan) -> Stock:
        return Stock.open(plan, self.store, self._adds_to(plan))

    def _part(self, plan: Plan, folder: Path, work: Worker) -> tables.Part:
        notebook = self.experiment.notebook
        if plan in self._scores:
            part = self._scores[plan]
        else:
            members = member_files.in_results(folder, plan.config.name)
            self._train_and_gather(plan, members, work)
            part = tables.from_members(notebook, Outputs(members, plan.config.name))
        if notebook.timings:
            name, measure = notebook.timings
            part.tables[name] = measure(Timed.planned(plan))
        return part

    def _train_and_gather(self, plan: Plan, members: Path, work: Worker) -> None:
        stock, adds_to = self._stock(plan), self._adds_to(plan)
        for phase in (0, 1):
            if todo := stock.remaining()[phase]:
                work(stock, todo, adds_to)
        if self._target is None:
            collecting.collect(stock, members)
            return
        is_in_place = members.resolve() == self._target.resolve()
        if adds_to:
            collecting.publish(stock, adds_to, plan.members)
        elif is_in_place:
            with _replacing(stock, self._target, members.parent):
                return
        if is_in_place:
            return
        shutil.rmtree(members, ignore_errors=True)
        if adds_to:
            shutil.copytree(adds_to, members, ignore=shutil.ignore_patterns(member_files.ALL_WEIGHTS))
            return
        self._replacing = stock
        collecting.publish(stock, members, plan.members)
        for weights in members.glob(member_files.ALL_WEIGHTS):
            weights.unlink()


@contextmanager
def _replacing(stock: Stock, published: Path, run: Path) -> Iterator[None]:
    """If the block succeeds, the stock's members take the place of those published, which go to the run's folder."""
    aside = run / f"replaced-{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}"
    with TemporaryDirectory(dir=published.parent) as staging:
        collecting.publish(stock, Path(staging, "new"), stock.plan.members)
        shutil.copytree(published, aside)
        yield
        published.rename(Path(staging, "old"))
        Path(staging, "new").rename(published)
    log.warning("The published members had other data, code or settings. They are now in %s.", aside)


def _published_scores(plan: Plan) -> tables.Part:
    """The published scores of the plan's experiment, if they are of the very ensembles that would be timed."""
    config = plan.config
    view = results.published(config.name, config.profile).views[0]
    own = {
        "network": plan.network.name,
        "cuts": {ensemble.method: ensemble.cut for ensemble in plan.ensembles},
        "members": config.members,
        "recipe": asdict(plan.recipe) | {"precision": view.about["recipe"]["precision"]},  # which suits the hardware
    }
    for key, value in own.items():
        if view.about[key] != value:
            raise ValueError(f"{config.source}: published_scores needs {key} as published: {view.about[key]}")
    return tables.from_published(view, ["metrics"])
