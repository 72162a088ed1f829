"""From a notebook's parameters to its results: the published ones, or those of a run of its own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..analysis import results
from ..analysis.results import Results, View
from ..plots import style
from ..plots.scene import Scene
from ..study import folders, params
from ..study.config import Settings
from . import parameters
from .panel import Panel

if TYPE_CHECKING:
    from ..study.outputs import Outputs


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
        for method in (method for view in self.views for method in view.cuts):
            style.colour(method)  # in this order, so that each has the same one in every notebook
        self._shows_default = not settings
        self._published = self.results.folder.resolve().parents[1].name == "figures"

    def __repr__(self) -> str:
        return "\n".join(
            ["Published results." if self._published else "Your results.", *(v.caption for v in self.views)]
        )

    def table(self, name: str) -> pd.DataFrame:
        """One of the CSV files."""
        return self.results.table(name)

    def benchmark(self, name: str) -> pd.DataFrame:
        """A published table of `subens bench`."""
        own, installed = (root / "figures" / "bench" / f"{name}.csv" for root in (folders.study(), folders.installed()))
        return pd.read_csv(own if own.exists() else installed)

    def summary(self, summarise: Callable[..., pd.DataFrame], **options: Any) -> pd.DataFrame:
        """One of `summaries`, for each experiment."""
        tables = {label: summarise(view, **options) for label, view in self._labelled().items()}
        return pd.concat(tables, names=["data"])

    def sibling(self, name: str) -> list[View]:
        """Another notebook's results of the same profile: from beside these, or else the published ones, if any.

        With no parameter set, they are what that notebook shows by default.
        """
        if not self._shows_default:
            with suppress(FileNotFoundError):
                return Results(self.results.folder.parent / name).views
        with suppress(FileNotFoundError):
            return results.published(name, None if self._shows_default else self.results.provenance["profile"]).views
        return []

    def outputs(self, name: str) -> "Outputs":
        """The members of an experiment: those behind these results, or else the published ones of their profile."""
        from ..study.outputs import load_outputs

        with suppress(FileNotFoundError):
            return load_outputs(name, self.results.folder)
        return load_outputs(name, None if self._shows_default else self.results.provenance["profile"])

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


def _existing(name: str, settings: Settings) -> Results:
    where = Path(settings["results"]).expanduser()
    found = Results(where) if len(where.parts) > 1 else results.published(name, str(where))
    if name not in (found.provenance["name"], found.provenance.get("notebook")):
        raise ValueError(f"results holds the tables of {found.provenance['name']}, not of {name}")
    made_with = found.provenance["parameters"]
    if changed := [key for key, value in params.shareable(settings).items() if made_with.get(key) != value]:
        raise ValueError(f"results were made with another {', '.join(changed)}: set results to None to train anew")
    return found


def _run(name: str, settings: Settings, whole_file: bool) -> Results:
    """A parameter file stands alone. Single values change the file of their profile: by default, the published one."""
    from ..pipeline import experiment
    from ..pipeline.running import Run
    from ..study.estimate import Estimator
    from ..study.store import Store

    if not whole_file:
        settings = {"profile": settings.get("profile") or results.published(name).provenance["profile"]} | settings
    folder = folders.study() / "params" / settings.get("profile", "custom")
    if whole_file:
        wanted = experiment.from_settings(name, settings, folder, parameters.SOURCE)
    elif file := next((path for path in params.files_in(folder) if path.stem == name), None):
        wanted = experiment.from_file(file, settings)
    else:
        profiles = ", ".join(sorted(path.parent.name for path in folder.parent.glob(f"*/{name}.y*ml")))
        raise ValueError(f"{parameters.SOURCE}: profile must be one of {profiles}, not {settings['profile']!r}")
    run = Run(wanted, Store(folders.store()))
    print(Estimator().add(run.stocks()), flush=True)
    return Results(run.finish(Path(wanted.settings.get("out") or folders.runs())))
