"""A folder of tables with its provenance: what training writes and a notebook reads."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..study import folders
from . import paper

PROVENANCE = "provenance.json"
FIGURES = (".png", ".pdf")
_FORMULA = r"'*[-=+@\t\r]"


class Results:
    def __init__(self, folder: Path) -> None:
        if not (folder / PROVENANCE).is_file():
            raise FileNotFoundError(f"{folder} holds no results: it has no {PROVENANCE}")
        self.folder = folder
        self.provenance: dict[str, Any] = json.loads((folder / PROVENANCE).read_bytes())
        self.views = [View(self, name) for name in self.provenance["experiments"]]

    def table(self, name: str) -> pd.DataFrame:
        text = dict.fromkeys(("experiment", "dataset", "profile", "method", "block", "head"), str)
        table = pd.read_csv(self.folder / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""])
        return _in_texts(table, rf"^'(?={_FORMULA})", "")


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

    def with_intervals(self, name: str) -> pd.DataFrame:
        """A table that has `low` and `high`, less what the first release put there without good grounds."""
        table = self.table(name)
        if "largest" in self.about:
            return table
        if self.about["seeds"] == 2:
            table = table.assign(low=math.nan, high=math.nan)
        if "against" in table:  # it compared Monte Carlo samples with one of themselves, and not with a plain network
            table = table[~(table["method"].str.startswith("MC-") & table["against"].str.startswith("M = "))]
        return table.replace({"95% paired bootstrap": "95% over examples alone"})

    @property
    def cuts(self) -> list[str]:
        """The ensembles, from the shallowest head to the deepest. A researcher's method follows its cut."""
        return [method for method in self.about["cuts"] if not method.startswith("MC-")]

    @property
    def plain_cuts(self) -> list[str]:
        """Those of the paper's method."""
        return [cut for cut in self.cuts if cut not in self.about.get("own_methods", [])]

    @property
    def deepest(self) -> str:
        return self.plain_cuts[-1]

    def rival(self, cut: str) -> str:
        """What to show beside `cut`: the deepest cut, and beside that one the shallowest or a researcher's method."""
        if cut != self.deepest:
            return self.deepest
        others = [other for other in self.plain_cuts + self.cuts if other != cut]
        return others[0] if others else cut

    def with_rival(self, cut: str) -> list[str]:
        """`cut`, and then its rival unless it is the only cut."""
        return [cut] if self.rival(cut) == cut else [cut, self.rival(cut)]

    def largest(self, method: str) -> int:
        return int(self.about.get("largest", {}).get(method, self.about["members"]))

    def flops(self, method: str, m: int) -> int:
        blocks = self.table("blocks").set_index("block")["flops"]
        head = self.table("heads").set_index("method")["head"][method].split(", ")
        return int(blocks.sum() + (m - 1) * blocks[head].sum())

    @property
    def papers_scores(self) -> pd.DataFrame:
        """Empty unless the paper has this data set and this network."""
        table = paper.classification(self.about["dataset"])
        return table if paper.NETWORKS.get(self.about["dataset"]) == self.about["network"] else table[:0]

    def papers_error(self, method: str, m: int) -> float:
        """NaN where the paper has none."""
        errors = self.papers_scores.set_index(["method", "members"])["error_pct"]
        return float(errors.get((method, m), math.nan))

    def papers_gain(self, method: str, m: int, against: str) -> float:
        """The paper's error minus that of a reference of `differences.csv`."""
        reference = self.papers_error(method, 1) if against == "M = 1" else self.papers_error(against, m)
        return self.papers_error(method, m) - reference

    @property
    def profile(self) -> str:
        return str(self.results.provenance["profile"])

    @property
    def is_short(self) -> bool:
        return paper.is_longer_than(self.about)

    @property
    def brief_caption(self) -> str:
        return f"{self.about['title']}, profile {self.profile}: {self.about['notes']['test']}."

    @property
    def caption(self) -> str:
        """Where the numbers come from."""
        about, notes, recipe = self.about, self.about["notes"], self.about["recipe"]
        ood = f" OOD: {notes['ood']}." if "ood" in notes else ""
        network = f" Network: {about['network']}." if ":" in about["network"] else ""
        precision = "" if recipe["precision"] == "float32" else f" in {recipe['precision']}"
        parameters = self.results.provenance.get("parameters", {})
        tunes_heads = parameters.get("same_members") and parameters.get("drop_probabilities")
        heads = " Only the random layers train, on one trunk." if tunes_heads else ""
        return (
            f"{about['title']}: {notes['train']}, {notes['test']}.{ood}{network}{heads} "
            f"Profile {self.profile}: {recipe['name']} recipe{precision}, "
            f"{_count(recipe['epochs'], 'epoch')}, {_count(about['seeds'], 'seed')}."
        ) + self._early_stops()

    def _early_stops(self) -> str:
        """A sentence for each M at which some methods stop short of the largest."""
        methods: dict[int, list[str]] = {}
        for method in self.about["cuts"]:
            if self.largest(method) < self.about["members"]:
                methods.setdefault(self.largest(method), []).append(method)
        return "".join(f" Only up to M = {m}: {', '.join(own)}." for m, own in methods.items())


def published(name: str, profile: str | None = None) -> Results:
    """The published results of a notebook: of `profile`, or else the fullest."""
    return Results(folders.published(name, profile, PROVENANCE))


def fullest_views(name: str) -> list[View]:
    """What a notebook shows by default. An experiment comes from `laptop` until `paper` has every cut that it has."""
    found = published(name)
    if found.provenance["profile"] != "paper":
        return found.views
    try:
        short = published(name, "laptop").views
    except FileNotFoundError:
        return found.views
    needed = {view.name: set(view.cuts) for view in short}
    complete = [view for view in found.views if needed.get(view.name, set()) <= set(view.cuts)]
    shown = {view.name for view in complete}
    return complete + [view for view in short if view.name not in shown]


def publish(folder: Path, root: Path) -> Path:
    """Make `root`/figures/PROFILE/NAME a copy of the tables and figures in `folder`: of all of them, or of none."""
    target = root / "figures" / folder.parent.name / folder.name
    if target.resolve() != folder.resolve():
        wanted = (path for path in folder.iterdir() if path.suffix in (".csv", ".json", *FIGURES))
        replace(target, {path.name: path.read_bytes() for path in wanted})
    return target


def replace(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Figures drawn from earlier tables must not stay beside new ones. The user's own pictures do."""
    from ..support import files  # which loads torch, and a reader of tables has no need of that

    folder.mkdir(parents=True, exist_ok=True)
    files.write_together({folder / name: content for name, content in contents.items()})
    for path in folder.glob("figure-*"):
        if path.suffix in FIGURES and path.name not in contents:
            path.unlink()


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, which `Results.table` takes off."""
    safe = _in_texts(table, rf"^(?={_FORMULA})", "'")
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()


def _in_texts(table: pd.DataFrame, pattern: str, new: str) -> pd.DataFrame:
    def changed(cell: Any) -> Any:
        return re.sub(pattern, new, cell) if isinstance(cell, str) else cell

    texts = (name for name in table if table[name].dtype.kind == "O")
    changes = {name: {cell: changed(cell) for cell in table[name].dropna().unique()} for name in texts}
    return table.replace({name: own for name, own in changes.items() if list(own) != list(own.values())})


def _count(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'' if n == 1 else 's'}"
