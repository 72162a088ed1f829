"""What is stored, what remains, and roughly how long that will take here."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import repulsion, training
from ..fast.head_training import HeadTrainer, Trainee
from ..runtime import Frozen
from . import jobs
from .plan import WIDER, Member, Plan
from .store import Store

_STEPS = 4
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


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
        unit, length = next(
            (unit, length) for unit, length in _UNITS.items() if self.seconds >= 2 * length or length == 1
        )
        cost = f"; about {math.ceil(self.seconds / length)} {unit} and {self.size / 1e6:,.1f} MB"
        return f"{self.to_train} to train{scoring}{cost if self.seconds else ''}"

    def __str__(self) -> str:
        shared = f", {self.shared} shared with the above" if self.shared else ""
        return f"{self.stored} members stored{shared}, {self.work_left}"


class Estimator:
    """Counts each member once, however many experiments share it."""

    def __init__(self, store: Store) -> None:
        self.store, self.total = store, Estimate()
        self._counted: set[tuple[str, str]] = set()
        self._steps: dict[tuple[object, ...], float] = {}

    def add(self, plans: Sequence[Plan]) -> Estimate:
        own = Estimate()
        for plan in plans:
            todo = [member for phase in jobs.remaining(plan, self.store) for member in phase]
            own.stored += len(plan.members) - len(todo)
            for job in jobs.jobs(plan, todo):
                self._add_job(plan, job, own)
        for name, value in vars(own).items():
            setattr(self.total, name, getattr(self.total, name) + value)
        return own

    def _add_job(self, plan: Plan, job: list[Member], own: Estimate) -> None:
        first, recipe = job[0], plan.config.recipe
        cut = first.cut if first.base else "DE"
        trainer = jobs.trainer_for(plan, cut, plan.parts[cut][0])
        trunk, head = plan.costs(first.cut)
        samples = plan.config.members if first.random or first.kind == "joint" else 1
        if first.kind == "wider":
            head = plan.method_costs()[WIDER][1]
        whole = sum(plan.costs("DE"))
        growth = {"joint": (trunk + samples * head) / whole, "wider": head / whole, "repel": 1 + repulsion.SHARE}
        new = [m for m in job if not self.store.trained(plan, m) and self._first_time(m, "")]
        if new:
            stacked = trainer.stacks and first.index > 0
            steps = growth.get(first.kind, 1) * recipe.epochs * len(plan.data.train) / recipe.batch_size
            own.to_train += len(new)
            own.seconds += steps * self._step_seconds(plan, cut, stacked) * (1 if stacked else len(new))
            own.size += len(new) * sum(t.nbytes for t in plan.parts[cut][1].state_dict().values())
        for member in job:
            splits = (plan.data.sets[name] for name in self.store.missing_sets(plan, member))
            rows = sum(len(split) for split in splits if self._first_time(member, split.fingerprint))
            own.to_score += bool(rows) and member not in new
            own.shared += not rows and member not in new
            own.size += rows * samples * 4 * (plan.data.classes or 2)
            # A head's share of the trunk's one pass is counted with the second member.
            work = samples * head + (trunk if member.index <= 1 else 0)
            own.seconds += rows * self._pass_seconds(plan) * work / whole

    def _first_time(self, member: Member, fingerprint: str) -> bool:
        before = len(self._counted)
        self._counted.add((member.key, fingerprint))
        return len(self._counted) > before

    def _step_seconds(self, plan: Plan, cut: str, stacked: bool) -> float:
        """Times a few real steps, by the route that training takes."""
        recipe = replace(plan.config.recipe, epochs=1, lr=1e-6)  # so low that the trial cannot diverge
        key = (plan.network, cut, stacked, recipe, plan.device)
        if key not in self._steps:
            few, (trunk, _) = plan.data.train[: _STEPS * recipe.batch_size], plan.parts[cut]
            trainer = HeadTrainer(trunk, plan.parts[cut][1], few.x, few.y, recipe, plan.device)
            trainer.caches = jobs.trainer_for(plan, cut, trunk).caches
            for _ in range(2):  # the first run warms up
                head = plan.untrained(Member("", "", cut, 0, 0, 0))
                began = time.perf_counter()
                trainer.train([Trainee(head, int(stacked), 0, "a trial")], training.LOSSES[plan.data.task])
                self._steps[key] = (time.perf_counter() - began) / len(trainer.batches)
        return self._steps[key]

    def _pass_seconds(self, plan: Plan) -> float:
        """For one example through the whole network."""
        key = (plan.network, plan.device)
        if key not in self._steps:
            x = plan.data.train.x[:128]
            frozen = Frozen(plan.net, x[:2], plan.device)
            for _ in range(2):
                began = time.perf_counter()
                frozen(x).cpu()
                self._steps[key] = (time.perf_counter() - began) / len(x)
        return self._steps[key]
