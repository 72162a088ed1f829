"""The test images behind a table of mistakes. They are read from the user's data, and never published."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..analysis.results import View
from ..plots.scene import Scene
from ..plots.sliders import cut_slider
from ..study import folders, references
from ..study.catalogue import KNOWN
from .panel import Panel
from .parameters import read_parameters

_CIFAR10 = ("plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_COLUMNS = 6


def gallery(views: list[View], namespace: Mapping[str, Any]) -> Panel | None:
    """For the experiments whose data is on this machine. Nothing is downloaded."""
    from ..study import datasets

    settings, found = read_parameters(namespace), {}
    for view in views:
        name = view.about["dataset"]
        file = settings.get(f"{name}_file" if name in KNOWN else "dataset")
        folder = folders.study() / "params" / view.results.provenance["profile"]
        if view.table("mistakes").empty:
            print(f"{view.about['title']}: no cut makes such a mistake.")
        elif references.is_one(name) and not (folder / f"{name.split(':')[0]}.py").exists():
            print(f"{name} is not in {folder}, so its images cannot be shown.")
        elif datasets.is_here(name, file):
            x, y = (tensor.numpy() for tensor in datasets.load(name, file, folder)[2:])
            kept = ~np.isin(y, view.about["held_out_classes"])
            found[f"{view.about['title']} ({view.name})"] = (view, x[kept], y[kept])
        else:
            print(f"{view.about['title']} is not in the data folder, so its images cannot be shown.")
    return Panel(lambda view: _mistakes(*view), {"view": found}) if found else None


def _mistakes(view: View, images: np.ndarray, labels: np.ndarray) -> Scene:
    table, held = view.table("mistakes"), view.about["held_out_classes"]
    trained_on = np.setdiff1d(np.arange(max(labels.max(), table["guess"].max()) + 1 + len(held)), held)
    scene = Scene(view.caption, _COLUMNS, 2, height=4.2)
    for axes in scene.axes:
        axes.set(xlim=(0, 1), ylim=(-0.45, 1), aspect="equal")
        axes.set_axis_off()

    def name(label: int) -> str:
        return _CIFAR10[label] if view.about["dataset"] == "cifar10" else str(label)

    def draw(cut: str) -> str:
        rows = table[table["method"] == cut]
        for axes, row in zip(scene.axes, rows.itertuples(), strict=False):
            axes.imshow(images[row.row].transpose(1, 2, 0), "gray", extent=(0, 1, 0, 1), interpolation="nearest")
            lines = (
                name(labels[row.row]),
                f"{name(trained_on[row.guess])}, {row.confidence:.0%}",
                f"{name(trained_on[row.de_guess])}, {row.de_confidence:.0%}",
            )
            if axes in scene.axes[::_COLUMNS]:  # the first of its row
                lines = (f"label: {lines[0]}", f"{cut}: {lines[1]}", f"DE: {lines[2]}")
            axes.text(1, -0.04, "\n".join(lines), va="top", ha="right", size=8.5)
        return (
            f"{cut}: {len(rows)} of the {rows['out_of'].iloc[0]} test images where it is sure and wrong, and DE is not."
        )

    return scene.follow(draw, {"cut": cut_slider(view, table)})
