"""A folder of results: its tables, its figures, and the record of how they were made. docs/store.md has the format."""

import hashlib
import json
import logging
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from ..study import folders, member_files
from ..study.member_files import PROVENANCE
from ..study.outputs import Outputs, short_caption
from ..support import files

FIGURE_FORMATS = (".png", ".pdf")
_START_OF_A_FORMULA = r"'*[-=+@\t\r]"
log = logging.getLogger("subens")


class Results:
    """One folder of results.

    Attributes:
        folder: Where it is.
        provenance: The contents of `provenance.json`, such as the parameters, the hardware and the versions.
        views: A `View` for each experiment in the folder.
    """

    def __init__(self, folder: Path) -> None:
        files.finish_writing(folder)
        if not (folder / PROVENANCE).is_file():
            raise FileNotFoundError(f"{folder} holds no results, since it has no {PROVENANCE}")
        self.folder = folder
        self.provenance: dict[str, Any] = json.loads((folder / PROVENANCE).read_bytes())
        self.views = [View(self, name) for name in self.provenance["experiments"]]

    @property
    def table_names(self) -> list[str]:
        """The tables that belong to these results. A folder that does not list them owns all its CSV files."""
        return list(self.provenance.get("tables") or sorted(path.stem for path in self.folder.glob("*.csv")))

    def table(self, name: str) -> pd.DataFrame:
        """Read the table `name`.csv. Its column `experiment` says which experiment each row comes from."""
        text_columns = dict.fromkeys(("experiment", "dataset", "profile", "method", "block", "head"), str)
        table = pd.read_csv(self.folder / f"{name}.csv", dtype=text_columns, keep_default_na=False, na_values=[""])
        return _replace_in_text(table, rf"^'(?={_START_OF_A_FORMULA})", "")

    def add_table(self, name: str, table: pd.DataFrame) -> None:
        """Write the table `name`.csv, and list it in the provenance."""
        self.provenance["tables"] = sorted({*self.table_names, name})
        add(self.folder, {f"{name}.csv": as_csv(table)}, tables=self.provenance["tables"])


class View:
    """The part of a folder of results that comes from one experiment: one data set, one network and one recipe.

    Attributes:
        name: The name of the experiment, such as "03_svhn".
        about: What the provenance says about the experiment.
        results: The whole folder.
    """

    def __init__(self, results: Results, name: str) -> None:
        self.results = results
        self.name = name
        self.about: dict[str, Any] = results.provenance["experiments"][name]

    @property
    def title(self) -> str:
        """The name of the data set."""
        return str(self.about["title"])

    @property
    def cuts(self) -> list[str]:
        """The sub-ensembles and DE, from the shallowest head to the deepest. A user's method follows its cut."""
        return [method for method in self.about["cuts"] if not method.startswith("MC-")]

    def members(self, method: str) -> int:
        """The largest M of a method."""
        return int(self.about.get("largest", {}).get(method, self.about["members"]))

    def table(self, name: str) -> pd.DataFrame:
        """This experiment's rows of the table `name`.csv."""
        table = self.results.table(name)
        return table[table["experiment"] == self.name].drop(columns="experiment")

    def scores(self, split: str = "test") -> pd.DataFrame:
        """The rows of `metrics.csv` for one split, averaged over the seeds."""
        rows = self.table("metrics").query("split == @split").drop(columns="seed")
        return rows.groupby(["method", "variant", "members"], sort=False, as_index=False).mean(numeric_only=True)

    @property
    def has_members(self) -> bool:
        """Whether `outputs` can be used. Some results are kept as tables alone."""
        return self._outputs is not None

    @property
    def outputs(self) -> Outputs:
        """The members from which these results were made. Members that were added later are left out."""
        if self._outputs is None:
            raise FileNotFoundError(self.how_to_add_members)
        return self._outputs

    @property
    def how_to_add_members(self) -> str:
        """The message for results that have tables but no members."""
        provenance = self.results.provenance
        command = f"subens reproduce params/{provenance['profile']}/{provenance['name']}.yaml"
        return (
            f"These results have tables but no members. `study.table(name)` opens any of "
            f"{', '.join(self.results.table_names)}. To add the members, run `{command}` with the options that you "
            "used before. It takes them from the store, and trains only those that the store lacks."
        )

    @property
    def brief_caption(self) -> str:
        """A sentence that gives the data set, the length of the training and the test set."""
        return short_caption(self.about)

    @property
    def caption(self) -> str:
        """A few sentences that say in full how the results were made."""
        about, recipe = self.about, self.about["recipe"]
        sentences = [
            self.brief_caption,
            f"The network is named {about['network']}, the recipe is {recipe['name']!r}, and the profile is "
            f"{self.results.provenance['profile']!r}.",
            f"The members trained with numbers in {recipe['precision']}.",
            "The experiment ran once." if about["seeds"] == 1 else f"The experiment ran with {about['seeds']} seeds.",
        ]
        if "ood" in about["notes"]:
            sentences.append(f"The OOD set is {about['notes']['ood']}.")
        if file := about.get("files", {}).get(about["dataset"]):
            sentences.append(f"The data came from a copy of the data set, in the file {file}.")
        sizes = ", ".join(f"{self.members(method)} for {method}" for method in about["cuts"])
        return " ".join([*sentences, f"The largest M is {sizes}."])

    @cached_property
    def _outputs(self) -> Outputs | None:
        """The folder's own members. Failing that, the experiment's, if the provenance records those very ones."""
        if "largest" not in self.about:  # the provenance of a folder that kept no members
            return None
        folder = self.results.folder.resolve()
        own = member_files.in_results(folder, self.name)
        candidates = [own, folder.parent / own.name, folder.parent / self.name / member_files.FOLDER]
        with suppress(FileNotFoundError):
            marker = f"{member_files.FOLDER}/{member_files.DESCRIPTION}"
            experiment = folders.published(self.name, self.results.provenance["profile"], marker)
            candidates.append(experiment / member_files.FOLDER)
        for candidate in candidates:
            if (candidate / member_files.DESCRIPTION).is_file():
                limits = (self.about["largest"], self.about["seeds"], self.about.get("ensembles"))
                outputs = Outputs(candidate, self.name).limited_to(*limits)
                is_whole = all(
                    cut in outputs.methods and outputs.members(cut) == self.members(cut) for cut in self.cuts
                )
                if is_whole and (candidate == own or self._was_made_from(outputs)):
                    return outputs.with_validation() if "validation" in self.about["sizes"] else outputs
        return None

    def _was_made_from(self, outputs: Outputs) -> bool:
        ours, theirs = self.about, outputs.description
        any_precision = {"precision": None}  # members of two precisions can be pooled
        return (
            ours["fingerprints"].items() <= fingerprints(outputs).items()
            and ours["network"] == theirs["network"]
            and ours["recipe"] | any_precision == theirs["recipe"] | any_precision
            and ours["training"] == training_record(outputs)
        )


def fingerprints(outputs: Outputs) -> dict[str, str]:
    """The hash of each set of examples that the members were trained or run on."""
    return {"train": outputs.description["train"]["fingerprint"]} | outputs.description["sets"]


def training_record(outputs: Outputs) -> dict[str, Any]:
    """The members' total training time, and the hardware and software that trained them."""
    records = outputs.records()
    record: dict[str, Any] = {"seconds": round(sum(member["seconds"] for member in records), 1)}
    for key in ("hardware", "torch", "commit"):
        record[key] = sorted({str(member[key]) for member in records})
    return record


def published(name: str, profile: str | None = None) -> Results:
    """The published results of a notebook, for `profile` or else for the longest published run."""
    return Results(folders.published(name, profile, PROVENANCE))


def publish(folder: Path, root: Path) -> Path:
    """Copy the tables and figures in `folder` to `root`/figures/PROFILE/NAME. It copies all of them or none."""
    target = root / "figures" / folder.parent.name / folder.name
    if target.resolve() != folder.resolve():
        contents = {name: (folder / name).read_bytes() for name in _own_files(folder) if not name.endswith(".ipynb")}
        replace(target, contents, keep_in=folder, redrawn=any(name.endswith(FIGURE_FORMATS) for name in contents))
    return target


def check_can_write(folder: Path) -> None:
    """Raise an error unless results can be written to `folder`. Nothing is created."""
    files.check_writable(folder)
    _earlier_provenance(folder)


def _earlier_provenance(folder: Path) -> dict[str, Any]:
    """The provenance of a folder that is to be written, which is empty for a new one. Refuse another program's."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return Results(folder).provenance
    for path in (folder / PROVENANCE, folder / "metrics.csv"):
        if path.exists():
            raise FileExistsError(f"{path} is damaged or was not written by subens: move it, or pass another --out")
    return {}


def replace(
    folder: Path,
    contents: Mapping[str, bytes],
    old_members: Collection[str] = (),
    keep_in: Path | None = None,
    redrawn: bool = False,
) -> None:
    """Write new results in place of the earlier ones, which are kept if they differ. Any other file stays.

    Args:
        contents: The new files, by their paths within `folder`. The provenance is one of them.
        old_members: The files of those earlier members that cannot stay beside the new ones.
        keep_in: The folder that gets the subfolder of earlier results. The default is `folder`.
        redrawn: Whether the notebook's earlier files make way even if the results are the same.
    """
    earlier = _earlier_provenance(folder)
    provenance = json.loads(contents[PROVENANCE]) | {"checksums": {}}
    outdated = [*_own_files(folder), *old_members] if earlier else list(old_members)
    same_settings = all(earlier.get(key) == provenance.get(key) for key in ("parameters", "experiments"))
    if old_members or not same_settings or _changed(folder, contents):
        tables = [f"{name}.csv" for name in Results(folder).table_names] if earlier else []
        _keep(folder, {*outdated, *tables, *_changed(folder, contents)}, keep_in or folder)
    elif redrawn:
        _keep(folder, _edited(folder, dict.fromkeys(outdated) | dict(contents), earlier), keep_in or folder)
    else:
        outdated = []
        provenance["checksums"] = earlier.get("checksums", {})
        provenance["tables"] = sorted({*earlier.get("tables", []), *provenance.get("tables", [])})
    _write(folder, dict.fromkeys(outdated) | dict(contents), provenance)


def add(folder: Path, contents: Mapping[str, bytes], **entries: Any) -> None:
    """Add files to a folder of results, and `entries` to its provenance. A user's file of the same name is kept."""
    provenance = _earlier_provenance(folder)
    _keep(folder, _edited(folder, contents, provenance), folder)
    _write(folder, contents, provenance | entries)


def _own_files(folder: Path) -> list[str]:
    """The files of the results, apart from the members. A folder that lists no files owns all its figures."""
    provenance = Results(folder).provenance
    figures = [path.name for path in folder.glob("figure-*") if path.suffix in FIGURE_FORMATS]
    names = {PROVENANCE, *provenance.get("checksums", figures), *(f"{n}.csv" for n in provenance.get("tables", []))}
    return [path.name for path in folder.iterdir() if path.name in names]


def _changed(folder: Path, changes: Mapping[str, bytes | None]) -> list[str]:
    """The files that `changes` would replace or remove, apart from the members and the provenance."""
    paths = [path for path in folder.glob("*") if path.name in changes and path.name != PROVENANCE]
    return [path.name for path in paths if path.read_bytes() != changes[path.name]]


def _edited(folder: Path, changes: Mapping[str, bytes | None], provenance: Mapping[str, Any]) -> list[str]:
    """Those of the changed files that are not as subens wrote them."""
    written = provenance.get("checksums", {})
    return [name for name in _changed(folder, changes) if _checksum((folder / name).read_bytes()) != written.get(name)]


def _keep(folder: Path, names: Collection[str], keep_in: Path) -> None:
    """Copy files of `folder` to the first subfolder `earlier-N` of `keep_in` that has room for them."""
    if names := [name for name in names if (folder / name).exists()]:
        subfolders = (keep_in / f"earlier-{number}" for number in count(1))
        free = next(one for one in subfolders if not any((one / name).exists() for name in (PROVENANCE, *names)))
        files.write_together(keep_in, {f"{free.name}/{name}": (folder / name).read_bytes() for name in names})
        log.info("The files that are replaced in %s are kept in %s.", folder, free)


def _write(folder: Path, changes: Mapping[str, bytes | None], provenance: dict[str, Any]) -> None:
    """Make the changes, and record the checksum of each new file. Notebook 10's folder has no provenance."""
    if provenance:
        checksums = provenance.get("checksums", {})
        for name, content in changes.items():
            if content is not None and name != PROVENANCE and "/" not in name:
                checksums[name] = _checksum(content)
        changes = {**changes, PROVENANCE: as_json(provenance | {"checksums": dict(sorted(checksums.items()))})}
    files.write_together(folder, changes)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, which `Results.table` takes off."""
    safe = _replace_in_text(table, rf"^(?={_START_OF_A_FORMULA})", "'")
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()


def as_json(provenance: Mapping[str, Any]) -> bytes:
    """The contents of `provenance.json`."""
    return (json.dumps(provenance, indent=1) + "\n").encode()


def _replace_in_text(table: pd.DataFrame, pattern: str, new: str) -> pd.DataFrame:
    changes: dict[Any, dict[str, str]] = {}
    for column in (column for column in table if table[column].dtype.kind == "O"):
        for cell in table[column].dropna().unique():
            if isinstance(cell, str) and re.search(pattern, cell):
                changes.setdefault(column, {})[cell] = re.sub(pattern, new, cell)
    return table.replace(changes)
