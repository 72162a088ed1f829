"""`subens store`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import typer

from ..study import datasets, folders, housekeeping
from ..study.plan import Plan
from ..study.store import Store
from . import running


def show() -> None:
    store = Store(folders.store())
    _print(housekeeping.listing(store), f"in {store.root}")


def prune(paths: list[Path], overrides: list[str], yes: bool) -> None:
    store, used, unreadable = Store(folders.store()), set(), set()
    for experiment in running.read(paths, overrides, at_any_depth=True).values():
        for config in experiment.configs:
            if datasets.is_here(config.dataset, config.files.get(config.dataset)):
                used |= {member.key for member in Plan(replace(config, device="cpu")).members}
            else:
                unreadable.add(datasets.short_name(config.dataset))
    members = housekeeping.listing(store)
    # A key hashes the data. Without the data, nobody can tell whether a file uses a member, so it stays.
    unknown = members["member"].map(lambda name: name.split(", seed ")[0] in unreadable).astype(bool)
    if unknown.any():
        print(f"Keeping {unknown.sum()} members of {', '.join(sorted(unreadable))}, whose data is not here.")
    unused = members[~members["key"].isin(used) & ~unknown]
    _print(unused, "that no parameter file uses")
    if unused.empty or yes or typer.confirm("Remove them?"):
        print(f"Removed {housekeeping.remove(store, set(unused['key']))} members.")


def _print(members: pd.DataFrame, which: str) -> None:
    if len(members):
        print(members.to_string(index=False))
    print(f"{len(members)} members {which}, {members['MB'].sum():,.1f} MB.")
