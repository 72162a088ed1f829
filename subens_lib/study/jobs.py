"""Train the members that are missing, and store their outputs. Any number of processes may do so at once."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from itertools import groupby
from pathlib import Path

import torch
from filelock import Timeout
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..cutting import cuts
from ..support.runtime import Frozen, derive_seed, seeded
from ..training.loop import LOSSES
from ..training.methods import MonteCarloHead
from ..training.trainer import Trainee, Trainer
from . import collecting, provenance
from .data import Split
from .plan import Member, Plan
from .stock import Stock
from .store import About, Checkpoint, Store

log = logging.getLogger("subens")


def jobs(plan: Plan, members: Sequence[Member]) -> list[list[Member]]:
    """`members` in the groups that train together. Groups that share a trunk are adjacent."""
    kinds = {_kind(member): member for member in members if member.index}
    trainers = {kind: trainer_for(plan, member) for kind, member in kinds.items()}
    groups: dict[tuple[object, ...], list[Member]] = {}
    for member in members:
        trainer = trainers.get(_kind(member))
        group = trainer.group(member.index) if trainer else 0
        groups.setdefault((_kind(member), member.run, group), []).append(member)
    return list(groups.values())


def _kind(member: Member) -> tuple[object, ...]:
    return member.parts.name, member.method


def _bench(job: list[Member]) -> tuple[object, ...]:
    """Equal for jobs that can share a workbench. Random heads all train alike, whatever their noise."""
    first = job[0]
    if isinstance(first.method, MonteCarloHead):
        return first.base, first.parts.name
    return first.base, *_kind(first)


def trainer_for(plan: Plan, member: Member, trunk: nn.Module | None = None, rows: Split | None = None) -> Trainer:
    """For members like `member`. Unless they are given, the trunk is untrained and the rows are the training set."""
    if trunk is None:
        trunk = member.parts.trunk if member.base else nn.Sequential()
    train, graphs, limit = rows or plan.data.train, plan.config.cuda_graphs, plan.config.feature_gib * 2**30
    return Trainer(
        trunk,
        member.untrained(),
        train.x,
        train.y,
        plan.recipe,
        plan.device,
        member.method,
        graphs,
        feature_bytes=limit,
    )


def work(stock: Stock, members: Sequence[Member], publish: Path | None = None) -> None:
    """Finish `members`: first those that no other process holds, then whatever the others leave undone.

    Each is added to the folder `publish` as soon as it is finished.
    """
    stock.store.create()
    planned = jobs(stock.plan, members)
    for wait in (False, True):
        with _progress(stock) as bar:
            for _, same_trunk in groupby(planned, _bench):
                group = list(same_trunk)
                bench = _Workbench(stock, group[0][0])
                for job in group:
                    with ExitStack() as held:
                        mine = [member for member in job if _acquire(stock.store, member, held, wait)]
                        bar.update(bench.finish(mine))
                        if publish:
                            collecting.publish(stock, publish, mine)


def _progress(stock: Stock) -> tqdm:
    """Of the whole experiment, above each member's own bar. A log has a line for each member in its place."""
    members = stock.plan.members
    done = len(stock.finished(members))
    return tqdm(desc=stock.plan.config.name, total=len(members), initial=done, unit="member", leave=False, disable=None)


def _acquire(store: Store, member: Member, held: ExitStack, wait: bool) -> bool:
    try:
        held.enter_context(store.hold(member.key, wait))
    except Timeout:
        return False
    return True


class _Workbench:
    """What members like `like` share: their trunk, and its features for training and on each set."""

    def __init__(self, stock: Stock, like: Member) -> None:
        self.stock, self.plan, self.store, self.like = stock, stock.plan, stock.store, like
        self.features: dict[str, Tensor] = {}

    @cached_property
    def base(self) -> nn.Module:
        assert self.like.base is not None
        return self.stock.model(self.like.base).eval()

    @cached_property
    def trunk(self) -> nn.Module:
        parts = self.like.parts
        return cuts.split(self.base, parts.name, parts.example)[0] if self.like.base else nn.Sequential()

    @cached_property
    def trainer(self) -> Trainer:
        return trainer_for(self.plan, self.like, self.trunk)

    def finish(self, members: list[Member]) -> int:
        """Gives the number of them that were unfinished."""
        stock = self.stock
        unfinished = len(members) - len(stock.finished(members))
        # A base network is listed for its weights too, which its heads need even if its outputs are here.
        wanted = [member for member in members if member.is_base or stock.missing_sets(member)]
        if untrained := [member for member in wanted if not stock.trained(member)]:
            self._train(untrained)
        for member in wanted:
            if names := stock.missing_sets(member):
                self._score(member, names)
        return unfinished

    def _score(self, member: Member, names: list[str]) -> None:
        model, about = self.stock.model(member), self.stock.trained(member) or {}
        for name in names:
            outputs = member.method.outputs(model, self._inputs(name), self.plan.device, member.seed)
            if not outputs.isfinite().all():
                self.store.path("weights", member.key).unlink()
                raise self._diverged(member)
            self.store.save_outputs(member.key, self.plan.data.sets[name].fingerprint, outputs, about)

    def _train(self, members: list[Member]) -> None:
        plan = self.plan
        trunk = (self.stock.record(self.like.base) or {})["digest"] if self.like.base else None
        trainees = [Trainee(self._start(member), member.index, member.seed, member.name) for member in members]
        models = self.trainer.models(trainees)
        checkpoints = [Checkpoint(self.store, [members[i].key for i in model], trunk) for model in models]
        self.trainer.train(trainees, LOSSES[plan.data.task], checkpoints)
        seconds = max(checkpoint.seconds for checkpoint in checkpoints) / len(members)
        about: About = {
            "network": plan.network.name,
            "recipe": asdict(plan.recipe),
            "trunk": trunk,
            "seconds": round(seconds, 3),
            "hardware": provenance.hardware(plan.device),
            "torch": torch.__version__,
            "commit": provenance.commit(),
        }
        for member, trainee in zip(members, trainees, strict=True):
            if not all(tensor.isfinite().all() for tensor in trainee.head.state_dict().values()):
                raise self._diverged(member)
            self.store.save_weights(member.key, trainee.head, {"name": member.name, **about})
            log.info("Trained %s (%.0f s).", member.name, seconds)
        for checkpoint in checkpoints:
            checkpoint.discard()

    def _start(self, member: Member) -> nn.Module:
        if member.base is None:
            return member.untrained()
        with seeded(derive_seed(member.seed, "start")):
            return member.method.start(member.untrained(), self.base)

    def _inputs(self, name: str) -> Tensor:
        """What the members read, for one set."""
        x = self.plan.data.sets[name].x
        if self.like.base is None or name in self.features:
            return self.features.get(name, x)
        trunk = Frozen(self.trunk, x[:2], self.plan.device)
        size = len(x) * trunk(x[:2].clone())[0].nbytes
        if size + sum(kept.nbytes for kept in self.features.values()) > self.trainer.spare_bytes:
            return trunk.over(x, keep_on=x.device)
        return self.features.setdefault(name, trunk.over(x))

    def _diverged(self, member: Member) -> FloatingPointError:
        return FloatingPointError(f"{member.name} gives NaN or infinity, with {self.plan.recipe}. Try a lower lr")
