"""The command `subens store`, which lists the stored members and removes those that no parameter file uses."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import typer

from ..study import datasets, folders
from ..study.plan import Plan
from ..study.store import Store
from . import running


def show() -> None:
    """Print the stored members."""
    store = Store(folders.store())
    _print(listing(store), f"in {store.root}")


def prune(paths: list[Path], overrides: list[str], yes: bool) -> None:
    """Remove the members that the parameter files at `paths` do not use. It asks first, unless `yes` is true."""
    used_keys, absent_data = set(), set()
    for experiment in running.read(paths, overrides, at_any_depth=True).values():
        for config in experiment.configs:
            if datasets.is_here(config.dataset, config.files.get(config.dataset)):
                used_keys |= {member.key for member in Plan(replace(config, device="cpu")).members}
            else:
                absent_data.add(datasets.short_name(config.dataset))
    store = Store(folders.store())
    members = listing(store)
    # A key hashes the data. Without the data, nobody can tell whether a file uses a member, so it stays.
    unknown = members["member"].map(lambda name: name.split(", seed ")[0] in absent_data).astype(bool)
    if unknown.any():
        print(f"Keeping {unknown.sum()} members of {', '.join(sorted(absent_data))}, whose data is not here.")
    unused = members[~members["key"].isin(used_keys) & ~unknown]
    _print(unused, "that no parameter file uses")
    if unused.empty or yes or typer.confirm("Remove them?"):
        print(f"Removed {store.remove(set(unused['key']))} members.")


def listing(store: Store) -> pd.DataFrame:
    """A row for each stored member."""
    rows = []
    for key, paths in store.files_by_key().items():
        about = next(filter(None, map(store.about, paths)), {})
        name = about.get("name", "in training" if about else "damaged")
        recipe = f"{about['recipe']['name']}, {about['recipe']['epochs']} epochs" if "recipe" in about else ""
        megabytes = round(sum(path.stat().st_size for path in paths) / 1e6, 2)
        rows.append((key, name, about.get("network", ""), recipe, megabytes))
    return pd.DataFrame(rows, columns=["key", "member", "network", "recipe", "MB"]).sort_values(["member", "key"])


def _print(members: pd.DataFrame, which: str) -> None:
    if len(members):
        print(members.to_string(index=False))
    print(f"{len(members)} members {which}, {members['MB'].sum():,.1f} MB.")
