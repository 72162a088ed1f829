"""Reads the outputs of an experiment's members. Training ends with them, and every notebook starts with them."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from ..support import checks, files
from . import folders, member_files
from .member_files import DESCRIPTION, FOLDER, LABELS, About, Ensemble, MemberFiles, base_slot


def load_outputs(name: str, results: str | os.PathLike[str] | None = None) -> "Outputs":
    """Load what each member of an experiment said about each example. This needs no data, store or training.

    Args:
        name: The name of the experiment's parameter file, such as "03_svhn".
        results: The folder of a run, or the name of a published profile. The default is the longest published run.

    Example:
        >>> svhn = load_outputs("03_svhn")
        >>> metrics.error_pct(svhn.probs("SE-2", 5), svhn.labels())
    """
    if results is not None:
        where = Path(results).expanduser()
        for run in (where, where / name):
            files.finish_writing(run)
            folder = member_files.in_results(run.resolve(), name)
            if (folder / DESCRIPTION).is_file():
                return Outputs(folder, name)
        if not folders.is_profile_name(results):
            raise FileNotFoundError(
                f"{where} holds no members of {name}. Run `subens reproduce` on its parameter file again to add them. "
                "Members that are in the store are not trained a second time"
            )
    profile = None if results is None else str(results)
    return Outputs(folders.published(name, profile, f"{FOLDER}/{DESCRIPTION}") / FOLDER, name)


def short_caption(about: About) -> str:
    """A sentence that gives the data set of an experiment, the length of its training and its test set."""
    notes = about["notes"]
    epochs = about["recipe"]["epochs"]
    test_set = re.sub(r" \(from [^)]*\)", "", notes["test"])
    if test_set.startswith("first"):
        test_set = f"the {test_set}"
    return f"{about['title']}: {epochs:,} epoch{'s' * (epochs != 1)} on {notes['train']}, scored on {test_set}."


class Outputs:
    """The outputs of one experiment's members, as `load_outputs` returns them. Every file is checked first.

    A *method* is one kind of ensemble, such as "SE-2", "DE" or "MC-Dropout". A *split* is a set of examples, such as
    "test" or "ood". In the shapes below, M counts the members, N the examples and C the classes.

    Attributes:
        name: The name of the experiment.
        ensembles: For the name of each method, its cut, its cost and its kind.
        seeds: How many times the whole experiment was repeated.
        description: The contents of `experiment.json`, which describes the data, the network and the recipe.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self._files = MemberFiles(folder)
        self.description = self._files.description
        self._labels = self._files.read(LABELS)
        self._halves: dict[str, Tensor] = {}
        self._default_seed = 0

        sizes = {ensemble: self._count_members(ensemble, 0) for ensemble in self._files.ensembles}
        # A cut whose heads are still to come has only the base network, and is left out.
        least = min(2, max((size for ensemble, size in sizes.items() if not ensemble.single), default=1))
        self._sizes = {ensemble: m for ensemble, m in sizes.items() if m >= (1 if ensemble.single else least)}
        if not self._sizes:
            raise FileNotFoundError(f"{folder} has no member yet: {self._files.path(base_slot(0))} is missing")
        self.seeds = 1 + len(list(takewhile(self._seed_is_complete, count(1))))
        self._reset()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{method} ({self.members(method)})" for method in self.methods)
        return f"{self.title}. Members: {sizes}. Splits: {', '.join(self.splits)}."

    @property
    def title(self) -> str:
        """The name of the data set."""
        return str(self.description["title"])

    @property
    def caption(self) -> str:
        """A sentence that gives the data set, the length of the training and the test set."""
        return short_caption(self.description)

    @property
    def methods(self) -> list[str]:
        """The names of all the methods."""
        return list(self.ensembles)

    @property
    def cuts(self) -> list[str]:
        """The sub-ensembles and DE, from the shallowest head to the deepest. A user's method follows its cut."""
        return [method for method, ensemble in self.ensembles.items() if ensemble.is_cut]

    @property
    def shared_members(self) -> int:
        """The largest M that every cut has. Compare the cuts at this M, so that none has an advantage."""
        return min(self.members(method) for method in self.cuts or self.methods)

    @property
    def splits(self) -> list[str]:
        """The names of the sets of examples on which the members were run."""
        return list(dict.fromkeys([*self._halves, *self.description["sets"]]))

    @property
    def blocks(self) -> pd.DataFrame:
        """A row for each block of the network, from input to output, with its `layers`, `flops` and `parameters`.

        The column `method` names the ensemble whose head starts at that block.
        """
        points = pd.DataFrame(self.description["points"]).set_index("cut").rename_axis("block")
        head_starts = [self.ensembles[cut].block for cut in self.cuts]
        points = points[(points["method"] != "") | points.index.isin(head_starts)]
        blocks = points[["method", "layers"]].copy()
        blocks["method"] = [method or block for block, method in points["method"].items()]
        for size in ("flops", "parameters"):
            from_here_on = points[f"head_{size}"]
            blocks[size] = from_here_on - from_here_on.shift(-1, fill_value=0)
        return blocks

    def members(self, method: str) -> int:
        """The largest M of a method. For a Monte Carlo method, this is the number of samples."""
        return self._sizes[self._ensemble(method)]

    def flops(self, method: str, m: int) -> int:
        """The cost of one example for an ensemble of `m` members: the trunk once, and the head `m` times."""
        ensemble = self._ensemble(method)
        return ensemble.trunk_flops + m * ensemble.head_flops

    def logits(self, method: str, split: str = "test", seed: int | None = None) -> Tensor:
        """Each member's outputs, as (M, N, C) in float32. In regression, the columns are a mean and a raw variance."""
        stored_split, rows = self._locate(split)
        return self._cached_logits(self._ensemble(method), stored_split, self._seed(seed))[:, rows]

    def member_probs(self, method: str, split: str = "test", seed: int | None = None) -> Tensor:
        """Each member's probabilities, as (M, N, C) in float64."""
        return self._cached_probs(method, split, self._seed(seed)).clone()

    def probs(
        self, method: str, m: int | Sequence[int] | None = None, split: str = "test", seed: int | None = None
    ) -> Tensor:
        """The ensemble's prediction, which is the mean of its members' probabilities, as (N, C) in float64.

        Args:
            method: One of `methods`.
            m: A number, for the first `m` members. A list names the members, counting from 0. The default is all.
            split: One of `splits`.
            seed: Which repeat of the experiment to read. The default is the first.
        """
        each = self._cached_probs(method, split, self._seed(seed))
        chosen = torch.as_tensor(len(each) if m is None else m)
        if chosen.ndim == 0:
            chosen = torch.arange(chosen.clamp(0, len(each) + 1).item())
        if len(chosen) == 0 or chosen.min() < 0 or chosen.max() >= len(each):
            raise ValueError(f"on {self.title}, {method} has {len(each)} members, so m cannot be {m}")
        times_chosen = chosen.bincount().double()
        return torch.tensordot(times_chosen, each[: len(times_chosen)], dims=1) / len(chosen)

    def labels(self, split: str = "test") -> Tensor:
        """The true class or target of each example, as (N,). An OOD set has the labels of its own data set."""
        stored_split, rows = self._locate(split)
        return self._labels[stored_split][rows].to(torch.long if self.description["classes"] else torch.float32)

    def inputs(self, split: str) -> Tensor:
        """The inputs of the toy problem, as (N,). The images of the other data sets are never kept."""
        return self._labels[f"{split} inputs"]

    def rows(self, split: str) -> Tensor:
        """The position of each of a split's examples in the set that it comes from, as (N,)."""
        return self._locate(split)[1]

    def records(self) -> list[About]:
        """What each member's file says about its training, such as the hardware and the time that it took."""
        slots = []
        for seed in range(self.seeds):
            for ensemble in self._sizes:
                slots += self._slots(ensemble, seed)
        return [self._files.record(slot) or {} for slot in dict.fromkeys(slots)]

    def each_seed(self) -> list["Outputs"]:
        """These outputs once for each repeat of the experiment. Each reads its own seed unless you name another."""
        repeats = [copy.copy(self) for _ in range(self.seeds)]
        for seed, repeat in enumerate(repeats):
            repeat._default_seed = seed
        return repeats

    def with_validation(self) -> "Outputs":
        """These outputs with a validation set. If they have none, half of the test set becomes one."""
        if "validation" in self.splits:
            return self
        # The halves take turns by the block, because neighbouring SVHN digits come from one photograph, and because
        # the two ends of a test set can differ.
        rows = self.rows("test")
        is_validation = rows // max(1, len(rows) // 100) % 2 == 0
        notes = self.description["notes"]
        test_set = f"half of the {notes['test']}; the other half serves for validation"
        halved = copy.copy(self)
        halved._halves = {"validation": rows[is_validation], "test": rows[~is_validation]}
        halved.description = self.description | {"notes": notes | {"test": test_set}}
        halved._reset()
        return halved

    def limited_to(self, largest: Mapping[str, int], seeds: int, labels: Sequence[str] | None = None) -> "Outputs":
        """These outputs with at most `seeds` repeats, and only the methods and members that `largest` names.

        `labels` also chooses among the variants of a method, and gives their order.
        """
        present = {ensemble.label: ensemble for ensemble in self._files.ensembles}
        limited = copy.copy(self)
        limited._sizes = {}
        for ensemble in (present[label] for label in labels or present if label in present):
            is_wider = not ensemble.is_cut and not ensemble.is_random  # `largest` never names the wider network
            size = self._count_members(ensemble, 0)
            if size and (ensemble.method in largest or is_wider):
                limited._sizes[ensemble] = min(size, largest.get(ensemble.method, size))
        limited.seeds = 1 + len(list(takewhile(limited._seed_is_complete, range(1, seeds))))
        limited._reset()
        return limited

    def _reset(self) -> None:
        """Name the methods and start new caches. A slider asks for the same tensors at every step."""
        methods = [ensemble.method for ensemble in self._sizes]
        self.ensembles: dict[str, Ensemble] = {}
        for ensemble in self._sizes:
            has_only_one_p = ensemble.is_random and methods.count(ensemble.method) == 1
            self.ensembles[ensemble.method if has_only_one_p else ensemble.label] = ensemble
        self._cached_logits = lru_cache(maxsize=16)(self._read_logits)
        self._cached_probs = lru_cache(maxsize=24)(self._compute_probs)

    def _read_logits(self, ensemble: Ensemble, stored_split: str, seed: int) -> Tensor:
        parts = [self._files.read(slot)[stored_split].float() for slot in self._slots(ensemble, seed)]
        return torch.cat(parts)[: self._sizes[ensemble]]

    def _compute_probs(self, method: str, split: str, seed: int) -> Tensor:
        if not self.description["classes"]:
            raise ValueError(f"{self.title} is a regression problem, so its members give no probabilities")
        return self.logits(method, split, seed).double().softmax(-1)

    def _ensemble(self, method: str) -> Ensemble:
        checks.one_of("method", method, self.ensembles)
        return self.ensembles[method]

    def _seed(self, seed: int | None) -> int:
        if seed is None:
            return self._default_seed
        checks.whole("seed", seed, 0, self.seeds - 1)
        return seed

    def _locate(self, split: str) -> tuple[str, Tensor]:
        """The stored set that holds a split, and the split's rows in that set."""
        checks.one_of("split", split, self.splits)
        if split in self._halves:
            return "test", self._halves[split]
        return split, torch.arange(len(self._labels[split]))

    def _slots(self, ensemble: Ensemble, seed: int) -> list[str]:
        number_of_files = 1 if ensemble.single else self._sizes[ensemble]
        return [ensemble.slot(seed, index) for index in range(number_of_files)]

    def _seed_is_complete(self, seed: int) -> bool:
        return all(self._count_members(ensemble, seed) >= size for ensemble, size in self._sizes.items())

    def _count_members(self, ensemble: Ensemble, seed: int) -> int:
        """An ensemble of M is the first M members, so it ends at the first member that is missing."""
        first = self._files.record(ensemble.slot(seed, 0))
        if first is None or ensemble.single:
            return first["samples"] if first else 0
        size = 1
        while record := self._files.record(slot := ensemble.slot(seed, size)):
            if record["trunk"] not in (None, first["digest"]):
                raise files.DamagedFileError(f"{self._files.path(slot)} was trained on another trunk than the one here")
            size += 1
        return size
