"""From a notebook's parameters to its results: the published ones, or those of a run of its own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from ..plots.scene import Scene
from ..study import config, folders, params, results
from ..study.results import Results, View
from . import parameters
from .panel import Panel


class Study:
    """With no parameter set, the published results. With any, it trains what the store lacks."""

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        settings = parameters.read_parameters(namespace)
        if not settings:
            self.results = results.published(name)
        elif "results" in settings:
            self.results = _existing(name, settings)
        else:
            self.results = _run(
                name, settings, whole_file=bool({"dataset", "experiments"} & parameters.injected(namespace))
            )
        self.views = self.results.views
        self._published = self.results.folder.resolve().parents[1].name == "figures"

    def __repr__(self) -> str:
        return "\n".join(
            ["Published results." if self._published else "Your results.", *(v.caption for v in self.views)]
        )

    def table(self, name: str) -> pd.DataFrame:
        """One of the CSV files."""
        return self.results.table(name)

    def summary(self, summarise: Callable[..., pd.DataFrame], **options: Any) -> pd.DataFrame:
        """One of `summaries`, for each experiment."""
        tables = {label: summarise(view, **options) for label, view in self._labelled().items()}
        return pd.concat(tables, names=["data"])

    def sibling(self, name: str) -> list[View]:
        """Another notebook's results of the same profile: from beside these, or else the published ones, if any."""
        with suppress(FileNotFoundError):
            return Results(self.results.folder.parent / name).views
        with suppress(FileNotFoundError):
            return results.published(name, self.results.provenance["profile"]).views
        return []

    def panel(self, plot: Callable[..., Scene], **choices: Sequence[str]) -> Panel:
        """One of `plots` with its sliders, and a menu for the data set and for each of `choices`."""
        panel = Panel(plot, {"view": self._labelled()} | {key: {c: c for c in own} for key, own in choices.items()})
        if not self._published:
            for label, view in self._labelled().items():
                panel.scene(view=label).save(self.results.folder, f"{plot.__name__}-{view.name}")
        return panel

    def _labelled(self) -> dict[str, View]:
        titles = [view.about["title"] for view in self.views]
        unique = len(set(titles)) == len(titles)
        return {
            title if unique else f"{title} ({view.name})": view for title, view in zip(titles, self.views, strict=True)
        }


def _existing(name: str, settings: params.Settings) -> Results:
    where = Path(settings["results"]).expanduser()
    found = Results(where) if len(where.parts) > 1 else results.published(name, str(where))
    if found.provenance["name"] != name:
        raise ValueError(f"results holds the tables of {found.provenance['name']}, not of {name}")
    made_with = found.provenance["parameters"]
    if changed := [key for key, value in params.shareable(settings).items() if made_with.get(key) != value]:
        raise ValueError(f"results were made with another {', '.join(changed)}: set results to None to train anew")
    return found


def _run(name: str, settings: params.Settings, whole_file: bool) -> Results:
    """A parameter file stands alone. Single values change the file of their profile: by default, the published one."""
    from ..study import estimate, experiment
    from ..study.store import Store

    if not whole_file:
        settings = {"profile": settings.get("profile") or results.published(name).provenance["profile"]} | settings
    folder = folders.study() / "params" / settings.get("profile", "custom")
    if whole_file:
        wanted = config.from_settings(name, settings, folder, parameters.SOURCE)
    elif file := next((path for path in config.parameter_files(folder) if path.stem == name), None):
        wanted = config.from_file(file, settings)
    else:
        profiles = ", ".join(sorted(path.parent.name for path in folder.parent.glob(f"*/{name}.y*ml")))
        raise ValueError(f"{parameters.SOURCE}: profile must be one of {profiles}, not {settings['profile']!r}")
    plans, store = experiment.plans(wanted), Store(folders.store())
    print(estimate.Estimator(store).add(plans), flush=True)
    return Results(experiment.run(wanted, plans, store, Path(wanted.settings.get("out") or folders.runs())))
