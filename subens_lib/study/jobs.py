"""Trains the members that are missing, and stores their outputs. Any number of processes may do so at once."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from itertools import groupby

import torch
from filelock import Timeout
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..cutting import cuts
from ..support.runtime import FrozenModule, derive_seed, seeded
from ..training.loop import LOSSES
from ..training.methods import MonteCarloHead
from ..training.trainer import MemberToTrain, Trainer
from . import member_writing, provenance
from .data import Split
from .lookup import MemberLookup
from .plan import Member, Plan
from .store import About, Checkpoint, Store

log = logging.getLogger("subens")


def group_into_jobs(plan: Plan, members: Sequence[Member]) -> list[list[Member]]:
    """Split `members` into jobs, which are the groups that train together. Jobs that share a trunk are adjacent."""
    trainers: dict[tuple[object, ...], Trainer] = {}
    jobs: dict[tuple[object, ...], list[Member]] = {}
    for member in members:
        ensemble = (member.parts.name, member.method)
        if member.index and ensemble not in trainers:
            trainers[ensemble] = trainer_for(plan, member)
        group = trainers[ensemble].group(member.index) if member.index else 0
        jobs.setdefault((ensemble, member.run, group), []).append(member)
    return list(jobs.values())


def trainer_for(plan: Plan, member: Member, trunk: nn.Module | None = None, rows: Split | None = None) -> Trainer:
    """A trainer for members like `member`. By default, the trunk is untrained and the rows are the training set."""
    if trunk is None:
        trunk = member.parts.trunk if member.base else nn.Sequential()
    rows = rows or plan.data.train
    head, graphs = member.untrained(), plan.config.cuda_graphs
    limit = plan.config.feature_gib * 2**30
    return Trainer(trunk, head, rows.x, rows.y, plan.recipe, plan.device, member.method, graphs, feature_bytes=limit)


def finish_members(lookup: MemberLookup, members: Sequence[Member]) -> None:
    """Train and score `members` in this process. If the run publishes, each is published as soon as it is finished.

    The first pass skips the members that another process has locked. The second waits for each of those, and does
    whatever the other process has left undone.
    """
    lookup.store.create()
    jobs = group_into_jobs(lookup.plan, members)
    finished: set[Member] = set()
    # The bar counts exactly these members, because JupyterLab keeps a bar that stops short, and turns it red.
    with tqdm(desc=lookup.plan.config.name, total=len(members), unit="member", leave=False, disable=None) as bar:
        for wait in (False, True):
            for _, group in groupby(jobs, _trunk_identity):
                same_trunk = list(group)
                runner = _JobRunner(lookup, same_trunk[0][0])
                for job in same_trunk:
                    with ExitStack() as locks:
                        unfinished = [member for member in job if member not in finished]
                        locked = [member for member in unfinished if _lock(lookup.store, member, locks, wait)]
                        if locked:
                            runner.run(locked)
                            member_writing.publish(lookup, locked)
                            finished.update(locked)
                            bar.update(len(locked))


def _trunk_identity(job: list[Member]) -> tuple[object, ...]:
    """Jobs with the same value can share a `_JobRunner`. Monte Carlo heads all train alike, whatever their noise."""
    first = job[0]
    method = None if isinstance(first.method, MonteCarloHead) else first.method
    return first.base, first.parts.name, method


def _lock(store: Store, member: Member, locks: ExitStack, wait: bool) -> bool:
    """Add the member's lock to `locks`, and say whether that worked."""
    try:
        locks.enter_context(store.hold(member.key, wait))
    except Timeout:
        return False
    return True


class _JobRunner:
    """Trains and scores members with the same trunk and method as `example`, computing the trunk's features once."""

    def __init__(self, lookup: MemberLookup, example: Member) -> None:
        self.lookup = lookup
        self.plan = lookup.plan
        self.store = lookup.store
        self.example = example
        self.features: dict[str, Tensor] = {}

    @cached_property
    def base(self) -> nn.Module:
        assert self.example.base is not None
        return self.lookup.model(self.example.base).eval()

    @cached_property
    def trunk(self) -> nn.Module:
        parts = self.example.parts
        return cuts.split(self.base, parts.name, parts.example)[0] if self.example.base else nn.Sequential()

    @cached_property
    def trainer(self) -> Trainer:
        return trainer_for(self.plan, self.example, self.trunk)

    def run(self, members: list[Member]) -> None:
        # A base network may have all its outputs and still lack its weights, which its heads need.
        needed = [member for member in members if member.is_base or self.lookup.missing_sets(member)]
        if untrained := [member for member in needed if not self.lookup.weights_path(member)]:
            self._train(untrained)
        for member in needed:
            if names := self.lookup.missing_sets(member):
                try:
                    self._score(member, names)
                except FloatingPointError:
                    if member in untrained:  # a member that has served before stays, as the new data may be at fault
                        self.store.path("weights", member.key).unlink()
                    raise

    def _train(self, members: list[Member]) -> None:
        plan = self.plan
        trunk_digest = self.lookup.digest(self.example.base) if self.example.base else None
        trainees = [
            MemberToTrain(self._initial_head(member), member.index, member.seed, member.name) for member in members
        ]
        checkpoints = []
        for positions in self.trainer.models(trainees):
            checkpoints.append(Checkpoint(self.store, [members[i].key for i in positions], trunk_digest))
        self.trainer.train(trainees, LOSSES[plan.data.task], checkpoints)
        seconds = max(checkpoint.seconds for checkpoint in checkpoints) / len(members)
        about: About = {
            "network": plan.network.name,
            "recipe": asdict(plan.recipe),
            "trunk": trunk_digest,
            "seconds": round(seconds, 3),
            "hardware": provenance.hardware(plan.device),
            "torch": torch.__version__,
            "commit": provenance.commit(),
        }
        for member, trainee in zip(members, trainees, strict=True):
            if not all(tensor.isfinite().all() for tensor in trainee.head.state_dict().values()):
                raise self._divergence_error(member, "in training")
            own = {"name": member.name, "behaviour": plan.behaviours[member]}
            self.store.save_weights(member.key, trainee.head, about | own)
            log.info("Trained %s (%.0f s).", member.name, seconds)
        for checkpoint in checkpoints:
            checkpoint.discard()

    def _score(self, member: Member, names: list[str]) -> None:
        model = self.lookup.model(member)
        about = self.lookup.record(member) or {}
        for name in names:
            outputs = member.method.outputs(model, self._inputs(name), self.plan.device, member.seed)
            if not outputs.isfinite().all():
                raise self._divergence_error(member, f"on the {name} set")
            self.store.save_outputs(member.key, self.plan.data.sets[name].fingerprint, outputs, about)

    def _initial_head(self, member: Member) -> nn.Module:
        if member.base is None:
            return member.untrained()
        with seeded(derive_seed(member.seed, "start")):
            return member.method.start(member.untrained(), self.base)

    def _inputs(self, name: str) -> Tensor:
        """What the members take as input for one set: the examples, or the trunk's features of them."""
        x = self.plan.data.sets[name].x
        if self.example.base is None:
            return x
        if name not in self.features:
            trunk = FrozenModule(self.trunk, x[:2], self.plan.device)
            new_bytes = len(x) * trunk(x[:2].clone())[0].nbytes
            if new_bytes + sum(kept.nbytes for kept in self.features.values()) > self.trainer.spare_bytes:
                return trunk.over(x, keep_on=x.device)
            self.features[name] = trunk.over(x)
        return self.features[name]

    def _divergence_error(self, member: Member, where: str) -> FloatingPointError:
        remedy = "Try a lower lr, or look for huge values in the data"
        return FloatingPointError(f"{member.name} gives NaN or infinity {where}, with {self.plan.recipe}. {remedy}")
