"""Finds a member's weights and outputs, in the published folder or in the store."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from torch import Tensor, nn

from ..support import files
from . import behaviour, folders
from .member_files import DESCRIPTION, FOLDER, About, MemberFiles, weights_slot
from .plan import Member, Plan
from .store import Store


def find_published(plan: Plan, folder: Path | None = None) -> MemberFiles | None:
    """The members in `folder`, or else those published under the plan's name and profile.

    The result is None unless they have the plan's training data, network and recipe.
    """
    with suppress(FileNotFoundError):
        if folder is None or not (folder / DESCRIPTION).exists():
            folder = folders.published(plan.config.name, plan.config.profile, f"{FOLDER}/{DESCRIPTION}") / FOLDER
        found = MemberFiles(folder)
        if found.description["identity"] == plan.identity:
            return found
    return None


class MemberLookup:
    """Says which of a plan's members exist, and loads them. A published member is preferred to a stored one.

    Attributes:
        published: The published members that may be used.
        publish_to: The folder to which finished members are added, if the run publishes.
    """

    def __init__(
        self, plan: Plan, store: Store, published: MemberFiles | None = None, publish_to: Path | None = None
    ) -> None:
        self.plan = plan
        self.store = store
        self.published = published
        self.publish_to = publish_to
        self._may_be_published = {member for member in plan.members if member.is_base}
        for ensemble in published.ensembles if published else []:
            self._may_be_published.update(plan.ensembles.get(ensemble, []))

    @classmethod
    def open(cls, plan: Plan, store: Store, publish_to: Path | None = None) -> Self:
        """Make a lookup that uses the published members if they fit the plan."""
        store_only = cls(plan, store, None, publish_to)
        published = find_published(plan, publish_to)
        if published is None or not plan.data.fingerprints.items() <= published.description["sets"].items():
            return store_only
        with_published = cls(plan, store, published, publish_to)
        if publish_to is None:
            # A user who has trained a different base network keeps it, and its heads, until they publish.
            for base in (member for member in plan.members if member.is_base):
                stored = store_only.digest(base)
                if stored and stored != with_published.digest(base):
                    return store_only
        return with_published

    def record(self, member: Member) -> About | None:
        """How `member` was trained. Its outputs repeat this record, so they can be used without its weights."""
        if record := self._published_record(member):
            return record
        weights = self.store.path("weights", member.key)
        return self.store.about(weights if weights.exists() else self._outputs_path(member, "test"))

    def check_behaviour(self) -> None:
        """Raise an error if a member was trained by a user's code that does something else today."""
        for member, measured in self.plan.behaviours.items():
            if measured and behaviour.differs(measured, (self.record(member) or {}).get("behaviour")):
                raise ValueError(
                    f"{self.plan.config.source}: your network or method has changed since {member.name} was trained, "
                    "through a file, an environment variable or a package that its code reads. Undo that change, or "
                    "give the function or class a new name to train new members"
                )

    def digest(self, member: Member) -> str | None:
        """The hash of `member`'s weights, or None if it has not been trained."""
        return (self.record(member) or {}).get("digest")

    def weights_path(self, member: Member) -> Path | None:
        """The file of `member`'s weights, or None if it must be trained."""
        published_record = self._published_record(member)
        if self.published and published_record and self.published.record(weights_slot(member.slot)):
            return self.published.path(weights_slot(member.slot))
        path = self.store.path("weights", member.key)
        record = self.store.about(path)
        if record and record["digest"] == self.digest(member) and self._fits_trunk(member, record):
            return path
        return None

    def missing_sets(self, member: Member) -> list[str]:
        """The sets on which `member`'s outputs have yet to be computed. A finished member has none."""
        if self._published_record(member):
            return []
        record = self.record(member)
        if record is None or not self._fits_trunk(member, record):
            return list(self.plan.data.sets)
        missing = []
        for name in self.plan.data.sets:
            about = self.store.about(self._outputs_path(member, name))
            if not about or about["digest"] != record["digest"] or about["samples"] < member.method.samples:
                missing.append(name)
        return missing

    def remaining(self) -> tuple[list[Member], list[Member]]:
        """The whole networks, and the heads, that have work left. The heads must wait for the networks."""
        unfinished = [member for member in self.plan.members if self.missing_sets(member)]
        heads = [member for member in unfinished if member.base]
        needed_bases = {head.base for head in heads if head.base and not self.weights_path(head.base)}
        for base in needed_bases:
            if self.published and self._published_record(base):
                path = self.published.path(weights_slot(base.slot))
                raise FileNotFoundError(f"{path} is missing, so no head can be added to the published ones")
        needed = needed_bases.union(unfinished)
        return [member for member in self.plan.members if member in needed and not member.base], heads

    def untrained_count(self) -> int:
        """How many members must be trained, and not only scored."""
        return sum(not self.weights_path(member) for phase in self.remaining() for member in phase)

    def model(self, member: Member) -> nn.Module:
        """The trained head or network of `member`."""
        if (path := self.weights_path(member)) is None:
            raise FileNotFoundError(f"the weights of {member.name} are missing from {self.store.root}")
        weights, record = files.load(path)
        model = member.untrained()
        model.load_state_dict(weights)
        if record["digest"] != files.digest(model.state_dict()):  # files of the first release have no other checksum
            raise files.DamagedFileError(f"{path} is damaged: delete it, and it is trained again")
        return model

    def outputs(self, member: Member) -> dict[str, Tensor]:
        """The outputs of `member` on each set, as (samples, N, outputs)."""
        if self.published and self._published_record(member):
            found = self.published.read(member.slot)
        else:
            found = {name: files.load(self._outputs_path(member, name))[0]["outputs"] for name in self.plan.data.sets}
        return {name: found[name][: member.method.samples] for name in self.plan.data.sets}

    def _published_record(self, member: Member) -> About | None:
        if self.published is None or member not in self._may_be_published:
            return None
        record = self.published.record(member.slot)
        # A published file is never rewritten, so a run that publishes has no use for more Monte Carlo samples.
        if record and (record["samples"] >= member.method.samples or self.published.folder == self.publish_to):
            return record
        return None

    def _fits_trunk(self, member: Member, record: About) -> bool:
        """Two devices train two different base networks for one key. A head works only on the one it trained on."""
        return member.base is None or record["trunk"] == self.digest(member.base)

    def _outputs_path(self, member: Member, name: str) -> Path:
        return self.store.path("outputs", member.key, self.plan.data.sets[name].fingerprint)
