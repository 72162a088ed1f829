"""A folder of tables with its provenance: what training writes and a notebook reads."""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from . import folders

PROVENANCE = "provenance.json"
FULLEST_FIRST = ("paper", "modern", "laptop", "quick")
FIGURES = (".png", ".pdf")


class Results:
    def __init__(self, folder: Path) -> None:
        if not (folder / PROVENANCE).is_file():
            raise FileNotFoundError(f"{folder} holds no results: it has no {PROVENANCE}")
        self.folder = folder
        self.provenance: dict[str, Any] = json.loads((folder / PROVENANCE).read_bytes())
        self.views = [View(self, name) for name in self.provenance["experiments"]]

    def table(self, name: str) -> pd.DataFrame:
        text = dict.fromkeys(("experiment", "dataset", "profile", "method", "block", "head"), str)
        return pd.read_csv(self.folder / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""])


class View:
    """The rows that come from one experiment: one data set, one network and one recipe."""

    def __init__(self, results: Results, name: str) -> None:
        self.results, self.name = results, name
        self.about: dict[str, Any] = results.provenance["experiments"][name]

    def table(self, name: str) -> pd.DataFrame:
        table = self.results.table(name)
        return table[table["experiment"] == self.name].drop(columns="experiment")

    def scores(self, split: str = "test") -> pd.DataFrame:
        """`metrics.csv` on one split, as means over the seeds."""
        rows = self.table("metrics").query("split == @split").drop(columns="seed")
        return rows.groupby(["method", "variant", "members"], sort=False, as_index=False).mean(numeric_only=True)

    @property
    def cuts(self) -> list[str]:
        """The ensembles, from the shallowest head to the deepest."""
        return [method for method in self.about["cuts"] if not method.startswith("MC-")]

    @property
    def caption(self) -> str:
        """Where the numbers come from."""
        about, notes, recipe = self.about, self.about["notes"], self.about["recipe"]
        ood = f" OOD: {notes['ood']}." if "ood" in notes else ""
        precision = "" if recipe["precision"] == "float32" else f" in {recipe['precision']}"
        return (
            f"{about['title']}: {notes['train']}, {notes['test']}.{ood} Profile {self.results.provenance['profile']}: "
            f"{recipe['name']} recipe{precision}, {_count(recipe['epochs'], 'epoch')}, "
            f"{_count(about['seeds'], 'seed')}."
        )


def published(name: str, profile: str | None = None) -> Results:
    """The published results of a notebook: of `profile`, or else the fullest."""
    for root in (folders.study(), folders.installed()):
        found = {path.parents[1].name: path.parent for path in sorted(root.glob(f"figures/*/{name}/{PROVENANCE}"))}
        for wanted in [profile] if profile else [*FULLEST_FIRST, *found]:
            if wanted in found:
                return Results(found[wanted])
    raise FileNotFoundError(
        f"{name} has no published results{f' for {profile!r}' if profile else ''} "
        f"(published: {', '.join(found) or 'none'}). Set the parameter profile to train some"
    )


def publish(folder: Path, root: Path) -> Path:
    """Make `root`/figures/PROFILE/NAME a copy of the tables and figures in `folder`."""
    target = root / "figures" / folder.parent.name / folder.name
    if target.resolve() != folder.resolve():
        target.mkdir(parents=True, exist_ok=True)
        remove_figures(target)
        for path in folder.iterdir():
            if path.suffix in (".csv", ".json", *FIGURES):
                shutil.copyfile(path, target / path.name)
    return target


def remove_figures(folder: Path) -> None:
    """Figures drawn from earlier tables must not stay beside new ones. The user's own pictures do."""
    for path in folder.glob("figure-*"):
        if path.suffix in FIGURES:
            path.unlink()


def _count(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'' if n == 1 else 's'}"
