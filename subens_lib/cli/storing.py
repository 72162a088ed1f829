"""The command `subens store`, which lists the stored members and removes some of them."""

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


def remove(keys: list[str]) -> None:
    """Remove the members that have these keys, whoever trained them."""
    store = Store(folders.store())
    if unknown := set(keys) - set(store.files_by_key()):
        raise ValueError(f"the store has no member {', '.join(sorted(unknown))}: `subens store` lists the keys")
    print(f"Removed {store.remove(keys)} members.")


def prune(paths: list[Path], overrides: list[str], yes: bool) -> None:
    """Remove the members that only the parameter files at `paths` have used, and that they have stopped using."""
    store = Store(folders.store())
    used_keys, present, without_data = set(), set(), set()
    for changes in [[], overrides] if overrides else [[]]:
        for file, experiment in running.read(paths, changes, at_any_depth=True).items():
            present.add(file.resolve())
            for config in experiment.configs:
                if datasets.is_here(config.dataset, config.files.get(config.dataset)):
                    used_keys |= {member.key for member in Plan(replace(config, device="cpu")).members}
                else:
                    without_data.add(file.resolve())  # a key hashes the data, so nobody can tell what this file uses

    def is_named(file: Path | None) -> bool:
        if file is None or file in without_data:
            return False
        return file in present or (not file.exists() and any(file.is_relative_to(path.resolve()) for path in paths))

    claims = {key: own for key, own in store.claims().items() if key not in used_keys}
    unused = {key for key, own in claims.items() if all(map(is_named, own.values()))}
    members = listing(store)
    if others := len(set(members["key"]) - used_keys - unused):
        print(f"Keeping {others} members that other runs may need. `subens store --remove KEY` removes one.")
    _print(members[members["key"].isin(unused)], "that these parameter files have stopped using")
    if not unused or yes or typer.confirm("Remove them?"):
        print(f"Removed {store.remove(unused)} members.")
        # A member that another study also claims can then be pruned there.
        for key in claims.keys() - unused:
            for claim, claimant in claims[key].items():
                if is_named(claimant):
                    claim.unlink()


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
