"""List what a store holds, and remove what no parameter file uses."""

import time
from collections.abc import Collection
from contextlib import suppress

import pandas as pd
from filelock import Timeout

from .store import KINDS, Store


def listing(store: Store) -> pd.DataFrame:
    rows = []
    for key, paths in store.files_by_key().items():
        about = next(filter(None, map(store.about, paths)), {})
        recipe = about.get("recipe", {})
        rows.append(
            {
                "key": key,
                "member": about.get("name", "in training" if about else "damaged"),
                "network": about.get("network", ""),
                "recipe": f"{recipe['name']}, {recipe['epochs']} epochs" if recipe else "",
                "MB": round(sum(path.stat().st_size for path in paths) / 1e6, 2),
            }
        )
    return pd.DataFrame(rows, columns=["key", "member", "network", "recipe", "MB"]).sort_values(["member", "key"])


def remove(store: Store, keys: Collection[str]) -> int:
    """Remove these members, unless a process is at work on them, and what killed writers left a day ago or more."""
    removed = 0
    for key, paths in store.files_by_key().items():
        if key in keys:
            store.create()
            with suppress(Timeout), store.hold(key, wait=False):
                for path in paths:
                    path.unlink()
                removed += 1
    for path in (path for kind in KINDS for path in (store.root / kind).glob(".*.partial")):
        if time.time() - path.stat().st_mtime > 24 * 3600:
            path.unlink()
    return removed
