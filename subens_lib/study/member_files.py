"""An experiment's members as a folder of files: a description, the labels, and a file for each (docs/store.md).

Nothing lists the members. They are found by their files' names, so those that two machines add never collide.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..support import files

FOLDER, DESCRIPTION, LABELS = "members", "experiment.json", "labels"
PROVENANCE = "provenance.json"
ALL_WEIGHTS = "*_weights.safetensors"
"""Only published members have these."""
About = dict[str, Any]


@dataclass(frozen=True)
class Ensemble:
    """One method at one cut."""

    method: str
    variant: str
    cut: str
    """The submodule where the head starts, or "DE"."""
    block: str
    trunk_flops: int
    head_flops: int
    single: bool
    """Whether one file holds all its members: the samples of a Monte Carlo network, or heads trained jointly."""
    own: bool
    """Whether the method is a researcher's."""
    identity: str
    """A hash of what determines its members, beyond the experiment."""

    @property
    def label(self) -> str:
        return self.method if self.variant == "plain" else f"{self.method} {self.variant}"

    @property
    def is_random(self) -> bool:
        return self.variant.startswith("p=")

    @property
    def is_cut(self) -> bool:
        """Whether it is the paper's kind of ensemble or a researcher's, and no Monte Carlo, joint or repelled one."""
        return self.variant == "plain" and not self.single

    def slot(self, seed: int, index: int) -> str:
        if index == 0 and not self.single:
            return base_slot(seed)
        name = re.sub(r"[^\w.=-]", "_", self.label)
        return f"{name}_seed{seed}" if self.single else f"{name}_seed{seed}_member{index + 1:02}"


def base_slot(seed: int) -> str:
    return f"base_seed{seed}"


def weights_slot(slot: str) -> str:
    return f"{slot}_weights"


def in_results(results: Path, experiment: str) -> Path:
    """Where a folder of results keeps an experiment's members. An analysis reads several."""
    provenance = results / PROVENANCE  # which has the name of the results, even if their folder has been renamed
    name = json.loads(provenance.read_bytes()).get("name") if provenance.is_file() else results.name
    return results / (FOLDER if name == experiment else f"{FOLDER}-{experiment}")


class MemberFiles:
    def __init__(self, folder: Path) -> None:
        self.folder, path = folder, folder / DESCRIPTION
        try:
            self.description: About = json.loads(path.read_bytes())
            version = int(self.description["format"])
            self.ensembles = (
                [Ensemble(**row) for row in self.description["ensembles"]] if version <= files.FORMAT else []
            )
        except (ValueError, KeyError, TypeError) as error:
            raise files.DamagedFileError(f"{path} is damaged ({error}): restore it") from error
        files.check_format(version, path)

    @classmethod
    def create(cls, folder: Path, description: About, ensembles: list[Ensemble]) -> "MemberFiles":
        folder.mkdir(parents=True, exist_ok=True)
        whole = description | {"format": files.FORMAT, "ensembles": [asdict(ensemble) for ensemble in ensembles]}
        files.write_atomically(folder / DESCRIPTION, (json.dumps(whole, indent=1) + "\n").encode())
        return cls(folder)

    def path(self, slot: str) -> Path:
        return self.folder / f"{slot}.safetensors"

    def record(self, slot: str) -> About | None:
        """What a file says of itself, or None if it is absent. A damaged one is an error."""
        if not self.path(slot).exists():
            return None
        about = files.checked_about(self.path(slot))
        if (about.get("slot"), about.get("experiment")) != (slot, self.description["identity"]):
            raise files.DamagedFileError(f"{self.path(slot)} holds another member, or one of another experiment")
        return about

    def read(self, slot: str) -> dict[str, Tensor]:
        if self.record(slot) is None:
            raise FileNotFoundError(f"{self.path(slot)} is missing")
        return files.load(self.path(slot))[0]

    def write(self, slot: str, tensors: Mapping[str, Tensor], about: About) -> None:
        files.save(self.path(slot), tensors, about | {"slot": slot, "experiment": self.description["identity"]})
