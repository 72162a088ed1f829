"""The members' outputs: where training ends, and all that an analysis reads."""

import copy
import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path

import torch
from torch import Tensor

from ..support import checks, files
from . import folders, member_files
from .member_files import DESCRIPTION, FOLDER, LABELS, About, Ensemble, MemberFiles, base_slot

log = logging.getLogger("subens")


def load_outputs(name: str, results: str | os.PathLike[str] | None = None) -> "Outputs":
    """The members of the experiment `name`, such as "03_svhn". It needs no data, store or training.

    `results` is a published profile, by default the fullest, or the folder of a run.
    """
    if results is not None:
        where = Path(results).expanduser()
        for run in (where, where / name):
            if (member_files.in_results(run.resolve(), name) / DESCRIPTION).is_file():
                return Outputs(member_files.in_results(run.resolve(), name))
        if len(where.parts) != 1 or not isinstance(results, str):
            raise FileNotFoundError(
                f"{where} holds no members of {name}. If an earlier release wrote it, run its command again: "
                "nothing that the store has is trained twice"
            )
    return Outputs(folders.published(name, results, f"{FOLDER}/{DESCRIPTION}") / FOLDER)


class Outputs:
    """One experiment's members, from a folder. Every file is checked before any is used."""

    def __init__(self, folder: Path) -> None:
        self._files = MemberFiles(folder)
        self.description = self._files.description
        self._labels = self._files.read(LABELS)
        self._rows: dict[str, tuple[str, Tensor]] = {}
        self._recently_read = lru_cache(maxsize=8)(self._read)  # a slider asks for the same ones at every step
        sizes = {ensemble: self._size(ensemble, 0) for ensemble in self._files.ensembles}
        # A cut whose heads are still to come has only the base network, and is left out.
        least = min(2, max((size for ensemble, size in sizes.items() if not ensemble.single), default=1))
        self.largest = {ensemble: m for ensemble, m in sizes.items() if m >= (1 if ensemble.single else least)}
        """Each ensemble, with its largest M."""
        if not self.largest:
            raise FileNotFoundError(f"{folder} has no member yet: {self._files.path(base_slot(0))} is missing")

        def is_whole(seed: int) -> bool:
            return all(self._size(ensemble, seed) >= m for ensemble, m in self.largest.items())

        self.seeds = 1 + len(list(takewhile(is_whole, count(1))))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} ({self.largest[ensemble]})" for name, ensemble in self._named.items())
        return f"{self.description['title']}. Members: {sizes}. Splits: {', '.join(self.splits)}."

    @property
    def caption(self) -> str:
        """Where numbers that are made from these members come from."""
        about = self.description
        return f"{about['title']}, profile {about['profile']}: {about['notes']['test']}."

    @property
    def methods(self) -> list[str]:
        return list(self._named)

    @property
    def cuts(self) -> list[str]:
        """The methods that are sub-ensembles or DE, from the shallowest head to the deepest."""
        return [name for name, ensemble in self._named.items() if ensemble.is_cut]

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys([*self._rows, *self.description["sets"]]))

    def logits(self, method: str, split: str = "test", seed: int = 0) -> Tensor:
        """(M, N, C) in float32. In regression, the two columns are a mean and a raw variance."""
        checks.one_of("method", method, self._named)
        checks.whole("seed", seed, 0, self.seeds - 1)
        stored, rows = self._source(split)
        return self._recently_read(self._named[method], stored, seed)[:, rows]

    def flops(self, method: str, m: int) -> int:
        """For one example, with `m` members."""
        checks.one_of("method", method, self._named)
        return self._named[method].trunk_flops + m * self._named[method].head_flops

    def labels(self, split: str = "test") -> Tensor:
        """(N,). Those of an OOD set are its own data set's."""
        stored, rows = self._source(split)
        return self._labels[stored][rows].to(torch.long if self.description["classes"] else torch.float32, copy=True)

    def inputs(self, split: str) -> Tensor:
        """(N,), for the toy problem. Images are never kept."""
        return self._labels[f"{split} inputs"]

    def rows(self, split: str) -> Tensor:
        """Where a split's examples stand in the set that they come from."""
        return self._source(split)[1]

    def each(self) -> Iterator[tuple[Ensemble, int]]:
        """Every ensemble, with every seed."""
        return ((ensemble, seed) for seed in range(self.seeds) for ensemble in self.largest)

    def of(self, ensemble: Ensemble, split: str, seed: int) -> Tensor:
        """As `logits`, in float64."""
        stored, rows = self._source(split)
        return self._read(ensemble, stored, seed)[:, rows].double()

    def records(self) -> list[About]:
        """What each member says of its training."""
        slots = dict.fromkeys(slot for ensemble, seed in self.each() for slot in self._slots(ensemble, seed))
        return [self._files.record(slot) or {} for slot in slots]

    def with_validation(self) -> "Outputs":
        """These outputs, with half of the test set standing in for a validation set if they have none."""
        if "validation" in self.splits:
            return self
        # Blocks take turns: neighbouring SVHN digits come from one photo, and the two ends of a test set can differ.
        rows = self.rows("test")
        chooses = rows // max(1, len(rows) // 100) % 2 == 0
        halved = copy.copy(self)
        halved._rows = {"validation": ("test", rows[chooses]), "test": ("test", rows[~chooses])}
        notes = self.description["notes"]
        test = f"half of the {notes['test']}; the other half serves for validation"
        halved.description = self.description | {"notes": notes | {"test": test}}
        return halved

    @property
    def _named(self) -> dict[str, Ensemble]:
        """A Monte Carlo method needs its p in its name only if it has several."""
        names = [ensemble.method for ensemble in self.largest]
        return {e.method if e.is_random and names.count(e.method) == 1 else e.label: e for e in self.largest}

    def _read(self, ensemble: Ensemble, stored: str, seed: int) -> Tensor:
        parts = [self._files.read(slot)[stored].float() for slot in self._slots(ensemble, seed)]
        return torch.cat(parts)[: self.largest[ensemble]]

    def _source(self, split: str) -> tuple[str, Tensor]:
        checks.one_of("split", split, self.splits)
        return self._rows.get(split) or (split, torch.arange(len(self._labels[split])))

    def _slots(self, ensemble: Ensemble, seed: int) -> list[str]:
        return [ensemble.slot(seed, index) for index in range(1 if ensemble.single else self.largest[ensemble])]

    def _size(self, ensemble: Ensemble, seed: int) -> int:
        """The ensemble of M is the first M members, so it ends at the first that is missing."""
        first = self._files.record(ensemble.slot(seed, 0))
        if first is None or ensemble.single:
            return first["samples"] if first else 0
        size = 1
        while record := self._files.record(slot := ensemble.slot(seed, size)):
            if record["trunk"] not in (None, first["digest"]):
                raise files.DamagedFileError(f"{self._files.path(slot)} was trained on another trunk than the one here")
            size += 1
        if self._files.path(ensemble.slot(seed, size + 1)).exists():
            log.warning("%s is missing, so %s stops at M = %d.", self._files.path(slot), ensemble.label, size)
        return size
