"""Says what will be downloaded, how many members remain, and roughly how much time and disk they will take."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch

from ..support import timing
from ..support.devices import device_for, pick_device
from ..support.runtime import seeded
from ..training.loop import LOSSES, learn, make_optimiser
from ..training.trainer import MemberToTrain
from . import datasets, folders, jobs
from .catalogue import KNOWN
from .config import Config
from .experiment import Experiment
from .lookup import MemberLookup
from .networks import Network
from .plan import Member, Plan
from .workers import Worker, threads_for_each

TRIALS = 3
STEPS_IN_A_TRIAL = 4


def print_downloads(experiments: Sequence[Experiment]) -> None:
    """Print what will be downloaded, and a first estimate of the training. `Estimator` needs the data for its own."""
    announced = set()
    for experiment in experiments:
        for config in experiment.configs:
            names = [config.dataset, config.ood] if experiment.needs_ood else [config.dataset]
            for name in names:
                if name not in KNOWN or name in config.files or name in announced or datasets.is_here(name):
                    continue
                announced.add(name)
                print(f"{KNOWN[name].title} will be downloaded to {folders.data()}: {KNOWN[name].megabytes} MB.")
                if name == config.dataset:
                    print(_first_estimate(config), flush=True)


def _first_estimate(config: Config) -> str:
    """This times a few steps of the whole network on random images."""
    recipe = config.training
    examples, *shape = KNOWN[config.dataset].train_shape
    with seeded(0):
        x = torch.rand(recipe.batch_size, *shape)
    net = Network(config, x, 10).net
    device = device_for(net, x[:2], pick_device(config.device))
    y = torch.zeros(len(x), dtype=torch.long, device=device)
    optimiser = make_optimiser(net.to(device).train(), recipe)
    step = partial(learn, net, optimiser, x.to(device), y, LOSSES["classification"], recipe)
    step_seconds = timing.paired({"step": step}, device, seconds=0, rounds=TRIALS)["step"].min() / 1000
    steps = recipe.epochs * min(examples, config.train_size or examples) / recipe.batch_size
    heads = (config.members - 1) * len(config.cuts) * (1 + len(config.methods))
    members = config.seeds * (1 + heads + len(config.baselines))
    each = _duration(steps * step_seconds)
    return f"{config.name} has up to {members:,} members to train. A whole network takes about {each} here."


@dataclass
class Estimate:
    """Counts of members, and the cost of training those that remain."""

    stored: int = 0
    shared: int = 0
    to_train: int = 0
    to_score: int = 0
    seconds: float = 0
    disk_bytes: int = 0

    @property
    def work_left(self) -> str:
        text = f"{self.to_train} to train"
        if self.to_score:
            text += f", {self.to_score} to score"
        if self.to_train:
            text += f"; about {_duration(self.seconds)} and {self.disk_bytes / 1e6:,.1f} MB"
        return text

    def __str__(self) -> str:
        shared = f", {self.shared} shared with the above" if self.shared else ""
        return f"{self.stored} members stored{shared}, {self.work_left}"


class Estimator:
    """Estimates several experiments in turn. A member that they share counts once in `total`.

    `worker` is what will train the members. The attribute `most_processes` is the most that it will run side by side.
    """

    def __init__(self, worker: Worker) -> None:
        self.total = Estimate()
        self.most_processes = 1
        self._worker = worker
        self._counted: set[str] = set()
        self._step_times: dict[tuple[object, ...], float] = {}

    def add(self, lookups: Sequence[MemberLookup]) -> Estimate:
        """Estimate one experiment, and add that to `total`."""
        estimate = Estimate()
        for lookup in lookups:
            estimate.stored += len(lookup.plan.members)
            for phase in lookup.remaining():
                estimate.stored -= len(phase)
                processes = self._worker.processes(lookup.plan, phase)
                self.most_processes = max(self.most_processes, processes)
                with _threads(threads_for_each(processes)):
                    times = [self._add_job(lookup, job, estimate) for job in jobs.group_into_jobs(lookup.plan, phase)]
                # One job cannot be split between processes.
                estimate.seconds += max([sum(times) / processes, *times])
        for name, value in vars(estimate).items():
            setattr(self.total, name, getattr(self.total, name) + value)
        return estimate

    def _add_job(self, lookup: MemberLookup, job: list[Member], estimate: Estimate) -> float:
        """Count the members of one job in `estimate`, and return the seconds that their training will take."""
        plan, method = lookup.plan, job[0].method
        new = [member for member in job if member.key not in self._counted]
        untrained = [member for member in new if not lookup.weights_path(member)]
        self._counted.update(member.key for member in new)
        estimate.shared += len(job) - len(new)
        estimate.to_score += len(new) - len(untrained)
        estimate.to_train += len(untrained)
        if not untrained:
            return 0
        weight_bytes = sum(tensor.nbytes for tensor in job[0].untrained().state_dict().values())
        output_bytes = 4 * method.samples * sum(map(len, plan.data.sets.values())) * (plan.data.classes or 2)
        estimate.disk_bytes += len(untrained) * (weight_bytes + output_bytes)
        checkpoint = lookup.store.about(lookup.store.path("checkpoints", untrained[-1].key))
        epochs = plan.recipe.epochs - (checkpoint["finished"] if checkpoint else 0)
        steps = epochs * len(plan.data.train) * (1 + method.added_examples) / plan.recipe.batch_size
        return steps * self._step_seconds(plan, untrained)

    def _step_seconds(self, plan: Plan, job: list[Member]) -> float:
        """The time of one step of all the members of a job. It comes from a few real steps on the first examples."""
        member = job[0]
        real = jobs.trainer_for(plan, member)
        is_stacked = real.stacks and member.index > 0
        hardware = (plan.device, torch.get_num_threads())
        key = (plan.network.name, member.parts.name, type(member.method), is_stacked, plan.recipe, hardware)
        if key not in self._step_times:
            trial = jobs.trainer_for(plan, member, rows=plan.data.train[: STEPS_IN_A_TRIAL * plan.recipe.batch_size])
            trial.recipe = replace(plan.recipe, epochs=1, lr=1e-6)  # so low that the trial cannot diverge
            trial.caches = real.caches
            trial.stacks = real.stacks
            trial.graphs = False
            times = []
            for _ in range(TRIALS):
                head = member.method.start(member.untrained(), plan.network.net)  # a user's loss may need this
                began = time.perf_counter()
                trial.train([MemberToTrain(head, int(is_stacked), 0, "a trial")], LOSSES[plan.data.task])
                times.append(time.perf_counter() - began)
            # The first trial warms up, and another program can slow any of them, so the fastest one counts.
            self._step_times[key] = min(times) / len(trial.batches)
        return self._step_times[key] * (1 if is_stacked else len(job))


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * length:
            return f"{math.ceil(seconds / length)} {unit}"
    return "a second"
