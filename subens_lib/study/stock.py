"""What there is of a plan's members: among the published ones, or else in the store."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from torch import Tensor, nn

from ..support import files
from . import folders
from .member_files import DESCRIPTION, FOLDER, About, MemberFiles, weights_slot
from .plan import Member, Plan
from .store import Store


def published_for(plan: Plan, target: Path | None = None) -> MemberFiles | None:
    """The members published under the plan's name and profile, if they have its data, network and recipe."""
    with suppress(FileNotFoundError):
        if target is None or not (target / DESCRIPTION).exists():
            target = folders.published(plan.config.name, plan.config.profile, f"{FOLDER}/{DESCRIPTION}") / FOLDER
        found = MemberFiles(target)
        if found.description["identity"] == plan.identity:
            return found
    return None


class Stock:
    def __init__(self, plan: Plan, store: Store, published: MemberFiles | None = None) -> None:
        self.plan, self.store, self.published = plan, store, published
        usable = published.ensembles if published else []
        members = [member for ensemble, own in plan.ensembles.items() if ensemble in usable for member in own]
        self._may_be_published = {*members, *(member for member in plan.members if member.is_base)}

    @classmethod
    def open(cls, plan: Plan, store: Store, target: Path | None = None) -> "Stock":
        """Published members serve if they fit the plan. `target` is the folder to which the run will add its own."""
        published = published_for(plan, target)
        if published is None or not fingerprints(plan).items() <= published.description["sets"].items():
            return cls(plan, store)
        mixed, own = cls(plan, store, published), cls(plan, store)
        for base in (member for member in plan.members if member.is_base):
            # Whoever has a base network of their own keeps it, with its heads, until they come to publish.
            ours, theirs = own.record(base), mixed.record(base)
            if target is None and ours and theirs and ours["digest"] != theirs["digest"]:
                return own
        return mixed

    def record(self, member: Member) -> About | None:
        """What is known of `member`'s weights. Its outputs repeat it, so they can be copied and used without them."""
        if record := self._published(member):
            return record
        weights = self.store.path("weights", member.key)
        return self.store.about(weights if weights.exists() else self._outputs_path(member, "test"))

    def trained(self, member: Member) -> About | None:
        """The record of `member`'s weights, if they are here and belong to the trunk that is here."""
        return self._weights(member)[0]

    def missing_sets(self, member: Member) -> list[str]:
        """The sets on which `member`'s outputs have yet to be computed."""
        if self._published(member):
            return []
        record = self.record(member)
        if record is None or not self._on_present_trunk(member, record):
            return list(self.plan.data.sets)
        missing = []
        for name in self.plan.data.sets:
            about = self.store.about(self._outputs_path(member, name))
            if not about or about["digest"] != record["digest"] or about["samples"] < member.method.samples:
                missing.append(name)
        return missing

    def remaining(self) -> tuple[list[Member], list[Member]]:
        """The whole networks, and the heads, that have work left. Heads can only start when the networks are done."""
        todo = [member for member in self.plan.members if self.missing_sets(member)]
        bases = {member.base for member in todo if member.base and not self.trained(member.base)}
        for base in bases:
            if self.published and self._published(base):
                path = self.published.path(weights_slot(base.slot))
                raise FileNotFoundError(f"{path} is missing, so no head can be added to the published ones")
        networks = [member for member in self.plan.members if not member.base and (member in bases or member in todo)]
        return networks, [member for member in todo if member.base]

    def to_train(self) -> int:
        return sum(not self.trained(member) for phase in self.remaining() for member in phase)

    def weights(self, member: Member) -> dict[str, Tensor]:
        return files.load(self._weights(member)[1])[0]

    def model(self, member: Member) -> nn.Module:
        model = member.untrained()
        model.load_state_dict(self.weights(member))
        about, path = self._weights(member)
        if about and about["digest"] != files.digest(model.state_dict()):  # the first release wrote no checksum
            raise files.DamagedFileError(f"{path} is damaged: delete it, and it is trained again")
        return model

    def outputs(self, member: Member) -> dict[str, Tensor]:
        """(samples, N, outputs) on each set."""
        if self.published and self._published(member):
            found = self.published.read(member.slot)
        else:
            found = {name: files.load(self._outputs_path(member, name))[0]["outputs"] for name in self.plan.data.sets}
        return {name: found[name][: member.method.samples] for name in self.plan.data.sets}

    def finished(self, members: Sequence[Member]) -> list[Member]:
        return [member for member in members if not self.missing_sets(member)]

    def _published(self, member: Member) -> About | None:
        if self.published is None or member not in self._may_be_published:
            return None
        record = self.published.record(member.slot)
        return record if record and record["samples"] >= member.method.samples else None

    def _weights(self, member: Member) -> tuple[About | None, Path]:
        path, published = self.store.path("weights", member.key), self._published(member)
        if self.published and published and self.published.record(weights_slot(member.slot)):
            return published, self.published.path(weights_slot(member.slot))
        about = self.store.about(path)
        if about is None or (published and published["digest"] != about["digest"]):
            return None, path
        return about if self._on_present_trunk(member, about) else None, path

    def _on_present_trunk(self, member: Member, about: About) -> bool:
        # Two devices give two different base networks for one key, and a head is only good on its own.
        return member.base is None or about["trunk"] == (self.record(member.base) or {}).get("digest")

    def _outputs_path(self, member: Member, name: str) -> Path:
        return self.store.path("outputs", member.key, self.plan.data.sets[name].fingerprint)


def fingerprints(plan: Plan) -> dict[str, str]:
    return {name: split.fingerprint for name, split in plan.data.sets.items()}
