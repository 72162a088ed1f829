"""Prepares a configuration's data: the training set, and the sets on which members are scored."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ..support.runtime import as_input
from . import datasets, shifts
from .catalogue import KNOWN
from .config import Config

VALIDATION = 5000
UNSCALED = 2000
"""How many OOD images are also fed at 0..255, to show what that mistake does."""


@dataclass(frozen=True)
class Split:
    """Some examples `x` with their labels or targets `y`."""

    x: Tensor
    y: Tensor

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | Tensor) -> "Split":
        return Split(self.x[rows], self.y[rows])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the contents. It is part of the members' keys, so it must never change."""
        digest = hashlib.sha256(f"{list(self.x.shape)} {self.x.dtype}".encode())
        for tensor in (self.x, self.y):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Data:
    name: str
    title: str
    classes: int | None
    """None for regression."""
    train: Split
    sets: dict[str, Split]
    notes: dict[str, str]
    """What "train", "test" and "ood" hold, in words for captions."""

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: split.fingerprint for name, split in self.sets.items()}


def prepare(config: Config, with_ood: bool) -> Data:
    """Load the data set, take out the held-out classes, and split it as `config` says."""
    if config.dataset == "toy":
        if with_ood:
            raise ValueError("the toy problem has no OOD set: name a classification experiment")
        return _toy(config)
    name, title, train, test, file = _read(config, config.dataset)
    held = torch.tensor(config.held_out_classes, dtype=torch.long)
    classes = int(max(train.y.max(), test.y.max())) + 1
    unseen = test[torch.isin(test.y, held)]
    if len(held):
        if held.max() >= classes or len(held) > classes - 2:
            raise ValueError(f"held_out_classes must be some of 0 to {classes - 1}, and leave at least two")
        train = _without_classes(train, held)
        test = _without_classes(test, held)
        classes -= len(held)
        title += f" without {', '.join(map(str, config.held_out_classes))}"
    sets = {}
    if config.hold_out:
        # The validation set is one block, because neighbouring SVHN digits are cut from the same photo.
        size = min(VALIDATION, max(1, len(train) // 10))
        sets["validation"] = train[-size:][: config.test_size]
        train = train[:-size]
    sets["test"] = test[: config.test_size]
    used = train[: config.train_size]
    if len(used) < 2 or not len(test):
        raise ValueError(f"{title} leaves {len(used)} training and {len(test)} test examples, which is too few")
    unit = "images" if used.x.ndim == 4 else "rows"
    share = f"{len(used):,}" if len(used) == len(train) else f"{len(used):,} of {len(train):,}"
    notes = {"train": f"{share} training {unit}", "test": _test_note(name, test, sets["test"], file)}
    if with_ood:
        if config.ood is not None:
            other, other_title, _, unseen, other_file = _read(config, config.ood)
            note = f"{other_title}, {_test_note(other, unseen, unseen[: config.test_size], other_file)}"
        else:
            note = f"{len(unseen[: config.test_size]):,} test {unit} of the held-out classes"
        if not len(unseen):
            raise ValueError(f"{config.name} has no OOD set: give it the key ood or held_out_classes")
        if unseen.x.shape[1:] != test.x.shape[1:]:
            raise ValueError(f"ood has examples of shape {list(unseen.x.shape[1:])}, not {list(test.x.shape[1:])}")
        sets["ood"] = unseen[: config.test_size]
        notes["ood"] = note
        few = sets["ood"][:UNSCALED]
        sets["ood_unscaled"] = Split(as_input(few.x) * 255, few.y)
    if config.shifted:
        few = sets["test"][: shifts.IMAGES]
        sets |= {key: Split(x, few.y) for key, x in shifts.shifted(few.x).items()}
    return Data(name, title, classes, used, sets, notes)


def _read(config: Config, dataset: str) -> tuple[str, str, Split, Split, str | None]:
    """The name, title, training set and test set of a data set, and the file that it comes from, if any."""
    name = datasets.short_name(dataset)
    file = config.files.get(dataset)
    x_train, y_train, x_test, y_test = datasets.load(dataset, file, config.folder)
    title = KNOWN[name].title if dataset in KNOWN else name
    return name, title, Split(x_train, y_train), Split(x_test, y_test), file or (None if name == dataset else dataset)


def _without_classes(split: Split, held: Tensor) -> Split:
    """Drop the examples of the classes `held`, and number the other classes from 0."""
    kept = split[~torch.isin(split.y, held)]
    return Split(kept.x, kept.y - (held < kept.y[:, None]).sum(1))


def _test_note(name: str, whole: Split, used: Split, file: str | None) -> str:
    official = KNOWN[name].test_size if file and name in KNOWN else 0
    first = "first " if len(used) < max(len(whole), official) else ""
    unit = "images" if used.x.ndim == 4 else "rows"
    return f"{first}{len(used):,} test {unit}" + (f" (from {Path(file).name})" if file else "")


def _toy(config: Config) -> Data:
    def line(low: float, high: float, points: int) -> Tensor:
        return torch.linspace(low, high, points, dtype=torch.float64)

    train = Split(*datasets.sinusoid(line(-4, 4, config.train_size or 1000), seed=0))
    beyond = line(4, 7, (config.test_size or 1000) // 2 + 1)[1:]
    sets = {
        "train": train,
        "validation": Split(*datasets.sinusoid(line(-4, 4, 200), seed=1)),
        "test": Split(*datasets.sinusoid(torch.cat([-beyond.flip(0), beyond]), seed=2)),
        "grid": Split(*datasets.sinusoid(line(-7, 7, 113), seed=3)),
    }
    notes = {"train": f"{len(train):,} training points in [-4, 4]", "test": f"{2 * len(beyond):,} test points beyond"}
    return Data("toy", KNOWN["toy"].title, None, train, sets, notes)
