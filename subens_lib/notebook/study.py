"""From a notebook's parameters to its results: the published ones, or those of a run of its own."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.axes import Axes

from ..analysis import results
from ..analysis.results import Results, View
from ..plots import style
from ..plots.scene import Scene
from ..plots.sketch import Sketch
from ..plots.sliders import Slider, start_cut, with_members
from ..study import folders, params
from ..study.config import Settings
from . import parameters
from .panel import Panel
from .table import Table

if TYPE_CHECKING:
    from ..study.outputs import Outputs


class Study:
    """With no parameter set, the published results. With any, it trains what the store lacks."""

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        settings = parameters.read_parameters(namespace)
        with parameters.in_one_line():
            if not settings:
                self.views = results.fullest_views(name)
            elif "results" in settings:
                self.views = _existing(name, settings).views
            else:
                whole_file = bool({"dataset", "experiments"} & parameters.injected(namespace))
                self.views = _run(name, settings, whole_file).views
        self.results = self.views[0].results
        for method in (method for view in self.views for method in view.cuts):
            style.colour(method)  # in this order, so that each has the same one in every notebook
        self._shows_default = not settings
        self._published = self.results.folder.resolve().parents[1].name == "figures"

    def __repr__(self) -> str:
        lines = ["Published results." if self._published else "Your results.", *(view.caption for view in self.views)]
        if self._published:
            lines.append("Run > Run All Cells gives the pictures their sliders.")
        elif self.views[0].profile == "quick":
            lines.append("The text describes the published runs. One this small tries out the code, and may not agree.")
        return "\n".join(textwrap.fill(line, 105, subsequent_indent="  ") for line in lines)

    def table(self, name: str) -> pd.DataFrame:
        """One of the CSV files."""
        return self.results.table(name)

    def benchmark(self, name: str) -> pd.DataFrame:
        """A published table of `subens bench`."""
        own, installed = (root / "figures" / "bench" / f"{name}.csv" for root in (folders.study(), folders.installed()))
        return pd.read_csv(own if own.exists() else installed)

    def summary(self, summarise: Callable[..., pd.DataFrame], **options: Any) -> pd.DataFrame:
        """One of `summaries`, or a function like them, for each experiment."""
        tables = {label: summarise(view, **options) for label, view in self._labelled().items()}
        captioned = [table for table in tables.values() if isinstance(table, Table)]
        sentences = [sentence for table in captioned for sentence in table.caption]
        sentences += [view.brief_caption for view in self.views]
        digits = captioned[0].digits if captioned else 3
        return Table(pd.concat(tables, names=["data"]), *dict.fromkeys(sentences), digits=digits)

    def sibling(self, name: str) -> list[View]:
        """Another notebook's results of the same profile: from beside these, or else the published ones, if any.

        With no parameter set, they are what that notebook shows by default.
        """
        if not self._shows_default:
            with suppress(FileNotFoundError):
                return Results(self.results.folder.parent / name).views
        with suppress(FileNotFoundError):
            if self._shows_default:
                return results.fullest_views(name)
            return results.published(name, self.views[0].profile).views
        return []

    def outputs(self, name: str | None = None) -> "Outputs":
        """The members of an experiment: those behind these results, or else the published ones of their profile.

        With no name, those of the first experiment that has any. If none has, published ones stand in, and it says so.
        """
        from ..study.outputs import load_outputs

        if name is None:
            return self._first_outputs
        with suppress(FileNotFoundError):
            return load_outputs(name, self.results.folder)
        return load_outputs(name, None if self._shows_default else self.views[0].profile)

    @cached_property
    def _first_outputs(self) -> "Outputs":
        from ..study.outputs import load_outputs

        for view in self.views:
            with suppress(FileNotFoundError):
                return self.outputs(view.name)
        for name in [*(view.name for view in self.views), "03_svhn"]:
            with suppress(FileNotFoundError):
                outputs = load_outputs(name)
                print(f"These results kept no members, so the cells that need some use the published ones of {name}.")
                return outputs
        raise FileNotFoundError(f"neither {self.results.folder} nor the published results have any members")

    def explore(self, draw: Callable[[Axes, str, int], str | None], outputs: "Outputs | None" = None) -> Panel:
        """Sliders for your own `draw(ax, cut, m)`. If it returns a text, that is the headline.

        They run over the cuts and members of `outputs`, by default `self.outputs()`.
        """
        outputs = outputs or self.outputs()
        sizes = {e.method: range(1, most + 1) for e, most in outputs.largest.items() if e.is_cut}
        cuts = Slider("cut", {cut: cut for cut in sizes}, start_cut(list(sizes)))
        return Panel(lambda: Sketch(outputs.caption, draw, with_members(cuts, sizes)))

    def panel(self, plot: Callable[..., Scene], **choices: Sequence[str]) -> Panel:
        """One of `plots` with its sliders, and a menu for the data set and for each of `choices`."""
        panel = Panel(plot, {"view": self._labelled()} | {key: {c: c for c in own} for key, own in choices.items()})
        if not self._published:
            for label, view in self._labelled().items():
                panel.scene(view=label).save(self.results.folder, f"{plot.__name__}-{view.name}")
        return panel

    def _labelled(self) -> dict[str, View]:
        titles = [view.about["title"] for view in self.views]
        labelled = {}
        for title, view in zip(titles, self.views, strict=True):
            if len(set(titles)) < len(titles):
                title += f" ({view.name})"
            if view.results is not self.results:
                title += f" ({view.profile})"
            labelled[title] = view
        return labelled


def _existing(name: str, settings: Settings) -> Results:
    where = Path(settings["results"]).expanduser()
    found = Results(where) if len(where.parts) > 1 else results.published(name, str(where))
    if name not in (found.provenance["name"], found.provenance.get("notebook")):
        raise ValueError(f"results holds the tables of {found.provenance['name']}, not of {name}")
    made_with = found.provenance["parameters"]
    if changed := [key for key, value in params.shareable(settings).items() if made_with.get(key) != value]:
        raise ValueError(f"results were made with another {', '.join(changed)}: set results to None to train anew")
    return found


def _profile_to_change(name: str) -> str:
    """The published one, unless that is `paper`: nobody should start days of training without asking for them."""
    profile = str(results.published(name).provenance["profile"])
    return "laptop" if profile == "paper" else profile


def _run(name: str, settings: Settings, whole_file: bool) -> Results:
    """A parameter file stands alone. Single values change the file of their profile."""
    from ..pipeline import experiment
    from ..pipeline.running import Run
    from ..study.estimate import Estimator, before_downloads
    from ..study.store import Store

    if not whole_file:
        settings = {"profile": settings.get("profile") or _profile_to_change(name)} | settings
    folder = folders.study() / "params" / settings.get("profile", "custom")
    if whole_file:
        wanted = experiment.from_settings(name, settings, folder, parameters.SOURCE)
    elif file := next((path for path in params.files_in(folder) if path.stem == name), None):
        wanted = experiment.from_file(file, settings)
    else:
        profiles = ", ".join(sorted(path.parent.name for path in folder.parent.glob(f"*/{name}.y*ml")))
        raise ValueError(f"{parameters.SOURCE}: profile must be one of {profiles}, not {settings['profile']!r}")
    for line in before_downloads(wanted.configs, wanted.notebook.needs_ood):
        print(line, flush=True)
    run = Run(wanted, Store(folders.store()))
    print(Estimator().add(run.stocks()), flush=True)
    return Results(run.finish(Path(wanted.settings.get("out") or folders.runs())))
