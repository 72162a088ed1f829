"""Runs notebooks in the test's own process, checks what they show, and writes members whose scores are known."""

import ast
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from subens_lib.analysis import results, scores
from subens_lib.notebook import Panel, Table
from subens_lib.study.member_files import LABELS, Ensemble, MemberFiles
from subens_lib.study.outputs import Outputs

ROOT = Path(__file__).parents[1]
TRUNK_FLOPS = {"SE-1": 90_000_000, "SE-2": 60_000_000, "SE-3": 30_000_000, "DE": 0}
"""Of the network that `known_results` describes. The whole network has 100 million."""


@dataclass
class Page:
    """A notebook that has run: its global names, and the values that its cells have shown."""

    names: dict
    shown: list

    @property
    def panels(self):
        return [value for value in self.shown if isinstance(value, Panel)]

    @property
    def saved_tables(self):
        return self.names["study"].saved_tables

    def run(self, source):
        self.names["In"].append(source)
        statements = ast.parse(source).body
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        exec(compile(ast.Module(statements, []), "<cell>", "exec"), self.names)
        if last:
            self.shown.append(eval(ast.unparse(last), self.names))


def sources(name, kind="code"):
    cells = json.loads((ROOT / f"notebooks/{name}.ipynb").read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == kind]


def solutions(name):
    """The code of each exercise's solution."""
    text = "\n".join(sources(name, "markdown"))
    found = re.findall(r"<details><summary>Solution</summary>\s+```python\n(.*?)```", text, re.DOTALL)
    assert len(found) == len(re.findall(r"^\*\*\d\.\*\*", text, re.MULTILINE)) > 0
    return found


def execute(name, as_papermill=False, **parameters):
    """Run a notebook with `parameters` typed into its first cell, or in a cell of their own as papermill does."""
    first, *others = sources(name)
    typed = "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    page = Page({"In": [], "__name__": "__main__"}, [])
    for source in [first, f"# Parameters{typed}\n", *others] if as_papermill else [first + typed, *others]:
        page.run(source)
    return page


def sweep(panel):
    """Draw every position of each control, on every data set, and the smallest and largest M of every cut."""
    for data in panel.data_menu.options:
        plot = panel.plot(data)
        controls = plot.controls
        positions = [{name: at} for name, own in controls.items() for at in own.options if at != own.start]
        if "cut" in controls and "m" in controls:
            sizes = list(controls["m"].options)
            positions += [{"cut": cut, "m": m} for cut in controls["cut"].options for m in (sizes[0], sizes[-1])]
        plot.move()
        limits = [ax.axis() for ax in plot.figure.axes]
        for position in positions:
            headline = plot.move(**position)
            assert not re.search(r"\b(nan|inf|\w+_pct)\b", headline), headline
            if all(controls[name].is_slider for name in position):
                assert [ax.axis() for ax in plot.figure.axes] == limits, f"the axes move at {position}: {headline}"


def check_published(name):
    """Run a notebook as a reader does: move every control, read every table and run every solution."""
    page = execute(name)
    assert page.panels
    for panel in page.panels:
        sweep(panel)
    for table in (value for value in page.shown if isinstance(value, pd.DataFrame)):
        assert isinstance(table, Table) and table.caption and len(table)
        text = re.sub(r"<[^>]*>", " ", table._repr_html_())
        assert table.verbatim or not re.search(r"\b(nan|none|\w+_pct|\w+_flops)\b", text, re.IGNORECASE), text
    figure_names = re.findall(r"\bname=\"([\w-]+)\"", "\n".join(sources(name)))
    assert len(figure_names) == len(set(figure_names))
    if "study" in page.names:
        check_against_the_committed_files(page.names["study"])
    for source in solutions(name):
        page.run(source)
    return page


def check_against_the_committed_files(study):
    """The published tables are the ones that the cells compute today."""
    folder = study.results.folder
    assert set(study.results.table_names) - {"metrics", "latency", "exit_latency"} == set(study.saved_tables)
    assert list(folder.glob("figure-*.png"))
    for name, table in study.saved_tables.items():
        computed, committed = pd.read_csv(io.BytesIO(results.as_csv(table))), pd.read_csv(folder / f"{name}.csv")
        pd.testing.assert_frame_equal(computed, committed, rtol=1e-4, atol=1e-7, obj=f"{folder.name}/{name}.csv")


def known_results(notebook, logits, labels, dataset="digits", epochs=100):
    """Write a folder of results from the given outputs, and return it as a value for the parameter `results`.

    `logits[method][split]` is (M, N, C), and `labels[split]` is (N,). The methods are among those of `TRUNK_FLOPS`.
    Member 1 is the base network, so it must be the same in each of them. Without a validation set, notebooks that need
    one call `with_validation`.
    """
    folder = Path("known", notebook).resolve()
    ensembles = [
        Ensemble(cut, "plain", cut, cut, TRUNK_FLOPS[cut], 10**8 - TRUNK_FLOPS[cut], False, False, cut)
        for cut in logits
    ]
    points = [
        {"cut": cut, "method": cut, "head_flops": 10**8 - trunk, "head_parameters": 10**8 - trunk, "layers": "dense"}
        for cut, trunk in reversed(TRUNK_FLOPS.items())
    ]
    first = next(iter(logits.values()))
    about = {
        "identity": "known",
        "profile": "known",
        "dataset": dataset,
        "title": "Known data",
        "classes": first["test"].shape[-1],
        "notes": {"train": "no images", "test": "made-up outputs", "ood": "made-up outputs"},
        "train": {"size": 0, "fingerprint": "train"},
        "sets": {split: split for split in labels},
        "files": {},
        "held_out_classes": [],
        "network": "known",
        "recipe": {"name": "paper", "epochs": epochs, "precision": "float32"},
        "drop_probabilities": {"MC-Dropout": None, "MC-DropConnect": None},
        "points": points,
    }
    members = MemberFiles.create(folder / "members-known", about, ensembles)
    members.write(LABELS, labels, {})
    for ensemble, splits in zip(ensembles, logits.values(), strict=True):
        assert all(torch.equal(own[0], first[split][0]) for split, own in splits.items())
        for index in range(len(splits["test"])):
            outputs = {split: own[index : index + 1] for split, own in splits.items()}
            members.write(ensemble.slot(0, index), outputs, {"samples": 1, "trunk": None, "digest": ""})

    largest = {cut: len(splits["test"]) for cut, splits in logits.items()}
    sizes = {split: len(own) for split, own in labels.items()}
    about |= {"cuts": {cut: cut for cut in logits}, "largest": largest, "members": max(largest.values())}
    about |= {"seeds": 1, "sizes": sizes, "own_methods": []}
    provenance = {"name": notebook, "profile": "known", "parameters": {}, "experiments": {"known": about}}
    table = scores.score_table(Outputs(members.folder, "known")).assign(experiment="known")
    results.replace(folder, {results.PROVENANCE: results.as_json(provenance), "metrics.csv": results.as_csv(table)})
    return str(folder)
