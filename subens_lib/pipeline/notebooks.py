"""What each notebook needs, declared once. A row of `NOTEBOOKS` is all that another one takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pandas as pd

from ..study.config import Config
from . import latency

YOUR_EXPERIMENT, TOY = "13_your_experiment", "01_toy_regression"
"""One of these shows a parameter file that has a name of its own."""


@dataclass(frozen=True)
class Notebook:
    timings: tuple[str, Callable[[latency.Timed], pd.DataFrame]] | None = None
    """The name of a table that is measured on the machine, and how."""
    keys: tuple[str, ...] = ()
    """The parameters that it alone passes on to training."""
    trains: Callable[[Config], list[Config]] = lambda config: [config]
    """What it has trained, for an experiment that it reads."""
    needs_ood: bool = False
    needs_de: bool = False
    compares_members: bool = False
    chooses: bool = False
    """Whether it fits or picks anything, for which it needs rows other than those that it scores."""


def _each_drop_probability(config: Config) -> list[Config]:
    if not config.drop_probabilities:
        raise ValueError("drop_probabilities must list the values of p to try")
    return [replace(config, cuts=[])]


def _under_shift(config: Config) -> list[Config]:
    if not config.shifted_images:
        return [config]
    return [replace(config, shifted=True, dropout_p=None, dropconnect_p=None)]


def _each_recipe(config: Config) -> list[Config]:
    if not config.compare_recipes:
        return [config]
    plain = replace(config, dropout_p=None, dropconnect_p=None)
    configs = {name: replace(plain, recipe=name, lr=None, weight_decay=None) for name in ("modern", "paper")}
    configs[config.recipe] = plain
    return [replace(one, name=f"{config.name}-{name}") for name, one in configs.items()]


NOTEBOOKS: dict[str, Notebook | None] = {
    "00_start_here": Notebook(),
    TOY: Notebook(),
    "02_mnist": Notebook(),
    "03_svhn": Notebook(),
    "04_cifar10": Notebook(),
    "05_ood": Notebook(needs_ood=True),
    "06_confidence": Notebook(needs_ood=True),
    "07_correlation": Notebook(compares_members=True),
    "08_dropout_tuning": Notebook(
        keys=("reuse_trunk", "drop_probabilities"), trains=_each_drop_probability, chooses=True
    ),
    "09_cost": Notebook(("latency", latency.by_members), ("published_scores",), chooses=True),
    "10_your_own": None,
    "11_better": Notebook(
        ("exit_latency", latency.with_early_exit),
        ("joint_cuts", "repel_cuts", "width"),
        needs_ood=True,
        compares_members=True,
        chooses=True,
    ),
    "12_trust": Notebook(
        keys=("shifted_images",), trains=_under_shift, needs_de=True, compares_members=True, chooses=True
    ),
    YOUR_EXPERIMENT: Notebook(),
    "99_does_it_hold": Notebook(keys=("compare_recipes",), trains=_each_recipe),
}
"""None stands for a notebook that works on the reader's data by itself, without the store."""
