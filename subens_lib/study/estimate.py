"""What is stored, what remains, and roughly how long that will take here."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ..support.devices import device_for, pick_device
from ..support.runtime import Frozen, seeded
from ..training.loop import LOSSES, learn, make_optimiser
from ..training.trainer import Trainee
from . import datasets, folders, jobs
from .catalogue import KNOWN
from .config import Config
from .networks import Network
from .plan import Member, Plan
from .stock import Stock

_STEPS = 4
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def _duration(seconds: float) -> str:
    unit, length = next((unit, length) for unit, length in _UNITS.items() if seconds >= 2 * length or length == 1)
    return f"{math.ceil(seconds / length)} {unit}" if seconds > 1 else "a second"


def before_downloads(configs: Sequence[Config], with_ood: bool) -> Iterator[str]:
    """What is about to be downloaded, and a first idea of the training. `Estimator` needs the data for a better one."""
    wanted = [(name, config) for config in configs for name in (config.dataset, config.ood if with_ood else None)]
    absent = [(name, c) for name, c in wanted if name in KNOWN and name not in c.files and not datasets.is_here(name)]
    for name in dict.fromkeys(name for name, _ in absent):
        yield f"{KNOWN[name].title} will be downloaded to {folders.data()}: {KNOWN[name].megabytes} MB."
    for config in (config for name, config in absent if name == config.dataset):
        each = _duration(_seconds_for_a_network(config))
        yield f"{config.name} has up to {config.trainings:,} members to train. A whole network takes about {each} here."


def _seconds_for_a_network(config: Config) -> float:
    """From a few steps on random images."""
    examples, *shape = KNOWN[config.dataset].train_shape
    recipe = config.training
    with seeded(0):
        x, y = torch.rand(recipe.batch_size, *shape), torch.zeros(recipe.batch_size, dtype=torch.long)
    net = Network(config, x, 10).net
    device = device_for(net, x[:2], pick_device(config.device))
    optimiser = make_optimiser(net.to(device).train(), recipe)
    for _ in range(2):  # the first step warms up
        began = time.perf_counter()
        learn(net, optimiser, x.to(device), y.to(device), LOSSES["classification"], recipe).cpu()
    steps = recipe.epochs * min(examples, config.train_size or examples) / recipe.batch_size
    return steps * (time.perf_counter() - began)


@dataclass
class Estimate:
    stored: int = 0
    shared: int = 0
    to_train: int = 0
    to_score: int = 0
    seconds: float = 0
    size: int = 0

    @property
    def work_left(self) -> str:
        scoring = f", {self.to_score} to score" if self.to_score else ""
        cost = f"; about {_duration(self.seconds)} and {self.size / 1e6:,.1f} MB"
        return f"{self.to_train} to train{scoring}{cost if self.seconds else ''}"

    def __str__(self) -> str:
        shared = f", {self.shared} shared with the above" if self.shared else ""
        return f"{self.stored} members stored{shared}, {self.work_left}"


class Estimator:
    """Counts each member once, however many experiments share it."""

    def __init__(self) -> None:
        self.total = Estimate()
        self._counted: set[tuple[str, str]] = set()
        self._steps: dict[tuple[object, ...], float] = {}

    def add(self, stocks: Sequence[Stock]) -> Estimate:
        own = Estimate()
        for stock in stocks:
            todo = [member for phase in stock.remaining() for member in phase]
            own.stored += len(stock.plan.members) - len(todo)
            for job in jobs.jobs(stock.plan, todo):
                self._add_job(stock, job, own)
        for name, value in vars(own).items():
            setattr(self.total, name, getattr(self.total, name) + value)
        return own

    def _add_job(self, stock: Stock, job: list[Member], own: Estimate) -> None:
        plan, first = stock.plan, job[0]
        new = [member for member in job if not stock.trained(member) and self._first_time(member, "")]
        if new:
            checkpoint = stock.store.about(stock.store.path("checkpoints", new[-1].key))
            epochs = plan.recipe.epochs - (checkpoint["finished"] if checkpoint else 0)
            steps = epochs * len(plan.data.train) * (1 + first.method.added_examples)
            own.to_train += len(new)
            own.seconds += steps / plan.recipe.batch_size * self._step_seconds(plan, new)
            own.size += len(new) * sum(tensor.nbytes for tensor in first.untrained().state_dict().values())
        (trunk, head), whole = first.parts.costs, sum(plan.network.parts("DE").costs)
        for member in job:
            splits = (plan.data.sets[name] for name in stock.missing_sets(member))
            rows = sum(len(split) for split in splits if self._first_time(member, split.fingerprint))
            own.to_score += bool(rows) and member not in new
            own.shared += not rows and member not in new
            own.size += rows * member.method.samples * 4 * (plan.data.classes or 2)
            # A head's share of the trunk's one pass is counted with the second member.
            work = member.method.samples * head + (trunk if member.index <= 1 else 0)
            own.seconds += rows * self._pass_seconds(plan) * work / whole

    def _first_time(self, member: Member, fingerprint: str) -> bool:
        before = len(self._counted)
        self._counted.add((member.key, fingerprint))
        return len(self._counted) > before

    def _step_seconds(self, plan: Plan, job: list[Member]) -> float:
        """One step of all the members of a job. It times a few real ones, by the route that training takes."""
        first, real = job[0], jobs.trainer_for(plan, job[0])
        stacked = real.stacks and first.index > 0
        key = (plan.network.name, first.parts.name, type(first.method), stacked, plan.recipe, plan.device)
        if key not in self._steps:
            trial = jobs.trainer_for(plan, first, rows=plan.data.train[: _STEPS * plan.recipe.batch_size])
            trial.recipe = replace(plan.recipe, epochs=1, lr=1e-6)  # so low that the trial cannot diverge
            trial.caches, trial.stacks, trial.graphs = real.caches, real.stacks, False
            for _ in range(2):  # the first run warms up
                # A researcher's loss may rely on what its `start` kept.
                head = first.method.start(first.untrained(), plan.network.net)
                trainee = Trainee(head, int(stacked), 0, "a trial")
                began = time.perf_counter()
                trial.train([trainee], LOSSES[plan.data.task])
                self._steps[key] = (time.perf_counter() - began) / len(trial.batches)
        return self._steps[key] * (1 if stacked else len(job))

    def _pass_seconds(self, plan: Plan) -> float:
        """For one example through the whole network."""
        key = (plan.network.name, plan.device)
        if key not in self._steps:
            x = plan.data.train.x[:128]
            frozen = Frozen(plan.network.net, x[:2], plan.device)
            for _ in range(2):
                began = time.perf_counter()
                frozen(x).cpu()
                self._steps[key] = (time.perf_counter() - began) / len(x)
        return self._steps[key]
