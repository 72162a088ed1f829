"""Train the members that the store lacks, and store their outputs. Any number of processes may do so at once."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from itertools import groupby

import torch
from filelock import Timeout
from torch import Tensor, nn

from .. import cutting, dropout, joint, training
from ..fast.head_training import HeadTrainer, Trainee
from ..runtime import Frozen
from . import provenance
from .plan import Member, Plan
from .store import About, Checkpoint, Store

log = logging.getLogger("subens")


def remaining(plan: Plan, store: Store) -> tuple[list[Member], list[Member]]:
    """The whole networks, and the heads, that have work left. Heads can only start when the networks are done."""
    todo = [member for member in plan.members if store.missing_sets(plan, member)]
    bases = {member.base for member in todo if member.base and not store.trained(plan, member.base)}
    return [m for m in plan.members if m.base is None and (m in bases or m in todo)], [m for m in todo if m.base]


def jobs(plan: Plan, members: Sequence[Member]) -> list[list[Member]]:
    """`members` in the groups that train together. Groups that share a trunk are adjacent."""
    groups: dict[tuple[object, ...], list[Member]] = {}
    trainers = {
        (cut, kind): trainer_for(plan, cut, plan.parts[cut][0], kind)
        for cut, kind in {(m.cut, m.kind) for m in members}
    }
    for member in members:
        group = member.key if member.random else trainers[member.cut, member.kind].group(member.index)
        groups.setdefault((member.base, member.cut, member.kind, member.run, group), []).append(member)
    return list(groups.values())


def trainer_for(plan: Plan, cut: str, trunk: nn.Module, kind: str = "plain") -> HeadTrainer:
    train, config, head = plan.data.train, plan.config, plan.parts[cut][1]
    return HeadTrainer(trunk, head, train.x, train.y, config.recipe, plan.device, config.cuda_graphs, kind == "repel")


def work(plan: Plan, store: Store, members: Sequence[Member]) -> None:
    """Finish `members`: first those that no other process holds, then whatever the others leave undone."""
    store.create()
    for wait in (False, True):
        for shared, group in groupby(jobs(plan, members), lambda job: (job[0].base, job[0].cut, job[0].kind)):
            bench = _Workbench(plan, store, *shared)
            for job in group:
                with ExitStack() as held:
                    bench.finish([member for member in job if _acquire(store, member, held, wait)])


def _acquire(store: Store, member: Member, held: ExitStack, wait: bool) -> bool:
    try:
        held.enter_context(store.lock(member.key).acquire(blocking=wait))
    except Timeout:
        return False
    return True


class _Workbench:
    """What the members on one trunk share: its features, for training and on each set."""

    def __init__(self, plan: Plan, store: Store, base: Member | None, cut: str, kind: str) -> None:
        self.plan, self.store, self.base, self.cut, self.kind = plan, store, base, cut, kind
        self.features: dict[str, Tensor] = {}

    @cached_property
    def trunk(self) -> nn.Module:
        if self.base is None:
            return nn.Sequential()
        net = self.store.load_weights(self.base, self.plan.untrained(self.base))
        return cutting.split(net, self.cut, self.plan.example)[0]

    @cached_property
    def trainer(self) -> HeadTrainer:
        return trainer_for(self.plan, self.cut if self.base else "DE", self.trunk, self.kind)

    def finish(self, members: list[Member]) -> None:
        plan, store = self.plan, self.store
        # A base network is listed for its weights too, which its heads need even if its outputs are here.
        wanted = [m for m in members if (m.index == 0 and not m.random) or store.missing_sets(plan, m)]
        if untrained := [member for member in wanted if not store.trained(plan, member)]:
            self._train(untrained)
        for member in wanted:
            for name in store.missing_sets(plan, member):
                outputs = self._outputs(member, name)
                if not outputs.isfinite().all():
                    store.path("weights", member.key).unlink()
                    raise self._diverged(member)
                about = store.trained(plan, member) or {}
                store.save_outputs(member, plan.data.sets[name].fingerprint, outputs, about)

    def _train(self, members: list[Member]) -> None:
        plan, store, began = self.plan, self.store, time.perf_counter()
        trunk = (store.trained(plan, self.base) or {})["digest"] if self.base else None
        trainees = [Trainee(plan.untrained(member), member.index, member.seed, member.name) for member in members]
        checkpoints = [Checkpoint(store, [members[i] for i in part], trunk) for part in self.trainer.models(trainees)]
        loss = training.LOSSES[plan.data.task]
        self.trainer.train(trainees, joint.mean_over_heads(loss) if self.kind == "joint" else loss, checkpoints)
        seconds = time.perf_counter() - began
        about: About = {
            "network": plan.network,
            "recipe": asdict(plan.config.recipe),
            "trunk": trunk,
            "seconds": round(seconds / len(members), 3),
            "hardware": provenance.hardware(plan.device),
            "torch": torch.__version__,
            "commit": provenance.commit(),
        }
        for member, trainee in zip(members, trainees, strict=True):
            if not all(tensor.isfinite().all() for tensor in trainee.head.state_dict().values()):
                raise self._diverged(member)
            store.save_weights(member, trainee.head, {"name": member.name, **about})
            log.info("Trained %s (%.0f s).", member.name, seconds / len(members))
        for checkpoint in checkpoints:
            checkpoint.discard()

    def _diverged(self, member: Member) -> FloatingPointError:
        return FloatingPointError(
            f"{member.name} gives NaN or infinity, with {self.plan.config.recipe}. Try a lower lr"
        )

    def _outputs(self, member: Member, name: str) -> Tensor:
        plan, x = self.plan, self.plan.data.sets[name].x
        model = self.store.load_weights(member, plan.untrained(member))
        if member.random:
            trunk, head = model.children()
            features = Frozen(trunk, x[:2], plan.device).over(x)
            return dropout.sample(head, features, plan.config.members, member.seed).cpu()
        if self.base is not None:
            if name not in self.features:
                self.features[name] = Frozen(self.trunk, x[:2], plan.device).over(x)
            x = self.features[name]
        outputs = Frozen(model, x[:2], plan.device).over(x).cpu()
        return outputs.transpose(0, 1) if self.kind == "joint" else outputs[None]
