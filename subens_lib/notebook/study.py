"""Connects a notebook to its results, and saves the figures and tables that its cells make."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import Markdown

from ..analysis import results
from ..analysis.results import Results, View
from ..plots import style
from ..plots.plot import Plot
from ..study import folders, params
from ..study.config import Settings
from ..study.outputs import Outputs, load_outputs
from . import parameters, training
from .panel import Panel
from .parameters import without_traceback
from .table import Table


class Study:
    """The results that a notebook shows.

    With no parameter set, these are the published results. With `results` set, they are those of that folder or
    published profile. With any other parameter set, the members that the store lacks are trained first.

    Named figures and tables are written to the folder of the results if they were trained here, or if papermill passed
    that folder as `results`. Merely opening results never changes them.

    Args:
        name: The name of the notebook, such as "05_ood".
        namespace: The notebook's `globals()`, or a dictionary of parameters.

    Attributes:
        views: A `View` for each experiment, which usually means for each data set.
        results: The folder of results.
        saved_tables: What `save_table` has been given, by name.
    """

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        settings = parameters.read_parameters(namespace)
        from_papermill = parameters.set_by_papermill(namespace)
        self._is_published = False
        with without_traceback():
            if settings and "results" not in settings:
                is_whole_file = bool({"dataset", "experiments"} & from_papermill)
                self.results = Results(training.train(name, settings, is_whole_file))
                self._writes = True
            else:
                self.results = self._open(name, settings)
                self._writes = "results" in from_papermill and not self._is_published
        self.views = self.results.views
        self.saved_tables: dict[str, pd.DataFrame] = {}
        for view in self.views:
            for method in view.cuts:
                style.colour(method)  # asking in this order gives a user's method the same colour in every notebook

    def __repr__(self) -> str:
        titles = ", ".join(dict.fromkeys(view.title for view in self.views))
        if self._is_published:
            return f"These are the published results. The data: {titles}."
        sentences = [f"These are your own results. The data: {titles}."]
        sentences.append("The text describes the published results, so it may not agree with your figures.")
        sentences += [view.how_to_add_members for view in self.views if not view.has_members][:1]
        return textwrap.fill(" ".join(sentences), 100)

    def how_it_was_made(self) -> Markdown:
        """A note for the end of a notebook, with the data, the recipe and the members of each experiment."""
        return Markdown("\n".join(f"- {view.caption}".replace("_", r"\_") for view in self.views))

    def outputs(self, name: str | None = None) -> Outputs:
        """The members of the experiment `name`. The default is the first experiment of these results."""
        with without_traceback():
            for view in self.views:
                if name in (None, view.name):
                    return view.outputs
            return load_outputs(str(name), self.results.provenance["profile"])

    def table(self, name: str) -> pd.DataFrame:
        """Read the table `name`.csv of these results."""
        return self.results.table(name)

    def benchmark(self, name: str) -> pd.DataFrame:
        """Read a published table of the benchmarks (docs/benchmarks.md)."""
        own, installed = (root / "figures" / "bench" / f"{name}.csv" for root in (folders.study(), folders.installed()))
        return pd.read_csv(own if own.exists() else installed)

    def sibling(self, name: str) -> list[View]:
        """The views of another notebook's results, from beside these or else as published for the same profile."""
        with suppress(FileNotFoundError):
            return Results(self.results.folder.resolve().parent / name).views
        with suppress(FileNotFoundError):
            return results.published(name, self.results.provenance["profile"]).views
        return []

    def summary(self, function: Callable[..., pd.DataFrame], *caption: str, **options: Any) -> Table:
        """Show one table for all the experiments.

        Args:
            function: Makes the rows of one experiment. Its one parameter is named `outputs` or `view`, and gets that.
            caption: Sentences to show with the table. A sentence about each data set is added.
            options: Those of `Table`, such as `digits`.
        """
        tables = {label: function(data) for label, data in self._data_for(function).items()}
        joined = pd.concat(tables, names=["data"]) if len(tables) > 1 else next(iter(tables.values()))
        return Table(joined, *caption, *dict.fromkeys(view.brief_caption for view in self.views), **options)

    def save_table(self, name: str, table: Callable[..., pd.DataFrame] | pd.DataFrame) -> None:
        """Compute a table and, in a papermill run, write it to `name`.csv. The index is not written.

        Args:
            name: The name of the file, without its ending.
            table: A DataFrame, or a function as for `summary`. The function's rows get the columns `experiment` and
                `test_set`. Decorate a slow function with `functools.cache`, so that the sliders reuse its result.
        """
        if callable(table):
            parts = []
            for view, data in zip(self.views, self._data_for(table).values(), strict=True):
                rows = pd.DataFrame(table(data)).assign(test_set=view.about["notes"]["test"])
                rows.insert(0, "experiment", view.name)
                parts.append(rows)
            # An empty part has columns of objects, which would keep the other parts' numbers from being rounded.
            table = pd.concat(parts, ignore_index=True).infer_objects()
        self.saved_tables[name] = table
        if self._writes:
            self.results.add_table(name, table)

    def explore(
        self,
        draw: Callable[..., str | None],
        outputs: Outputs | Sequence[Outputs | View] | None = None,
        *,
        name: str | None = None,
        **keywords: Any,
    ) -> Panel:
        """Show a figure, with a slider or a menu for each parameter of the function that draws it.

        Args:
            draw: A function such as `draw(ax, outputs, cut, m, score)`. It gets new axes at each step, and may return
                a headline. Draw on `ax` and not through pyplot, and set the limits so that the axes stay still.
                A parameter named `outputs` or `view` gets the menu of data sets. `cut` and `m` get their sliders.
            outputs: The members or the views to show, if they are not those of these results.
            name: In a papermill run, the figure is saved under this name for each data set.
            keywords: A list gives the options of that parameter: a slider for numbers, and a menu for anything else. A
                dictionary maps the words to show to the values. A function of the data set may return either. A single
                value says where `cut` or `m` starts, and a default in `draw` does that for any parameter. The keywords
                `caption`, `panels` and `height` are those of `Plot`.

        Example:
            >>> study.explore(roc_curves, name="roc", score=["entropy", "energy"], m=5)
        """
        wanted = inspect.signature(draw).parameters
        data: dict[str, Any] = {"": None}
        if outputs is not None:
            data = _labelled([outputs] if isinstance(outputs, Outputs) else outputs)
        elif "outputs" in wanted or "view" in wanted:
            data = self._data_for(draw)
        elif "cut" in wanted or "m" in wanted:
            data = {"": self.outputs()}
        return self._show({label: partial(Plot, draw, own, **keywords) for label, own in data.items()}, name)

    def panel(self, plot: Callable[..., Plot], *, name: str | None = None, **controls: Any) -> Panel:
        """Show `plots.quality` or `plots.gains` with its sliders. `name` and the controls are as for `explore`."""
        plots = {label: partial(plot, view, **controls) for label, view in _labelled(self.views).items()}
        with without_traceback():
            return self._show(plots, name)

    def _show(self, plots: Mapping[str, Callable[[], Plot]], name: str | None) -> Panel:
        panel = Panel(plots)
        if name and self._writes:
            for plot in map(panel.plot, plots):
                plot.save(self.results.folder, name if plot.data is None else f"{name}-{plot.data.name}")
        return panel

    def _data_for(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The members of each experiment if `function` has a parameter named `outputs`, and else its view."""
        if "outputs" in inspect.signature(function).parameters:
            return _labelled([self.outputs(view.name) for view in self.views])
        return _labelled(self.views)

    def _open(self, name: str, settings: Settings) -> Results:
        where = settings.get("results")
        if where is None or (folders.is_profile_name(where) and not Path(where, results.PROVENANCE).exists()):
            self._is_published = True
            found = results.published(name, where)
        else:
            found = Results(Path(where).expanduser())
        if name not in (found.provenance["name"], found.provenance.get("notebook")):
            raise ValueError(f"results holds the tables of {found.provenance['name']}, not of {name}")
        made_with = found.provenance["parameters"]
        if changed := [key for key, value in params.shareable(settings).items() if made_with.get(key) != value]:
            raise ValueError(f"results were made with another {', '.join(changed)}: set results to None to train anew")
        return found


def _labelled(experiments: Sequence[Any]) -> dict[str, Any]:
    """Views or outputs by the name of their data set. The experiment's name is added if two share a data set."""
    if len({experiment.title for experiment in experiments}) == len(experiments):
        return {experiment.title: experiment for experiment in experiments}
    return {f"{experiment.title} ({experiment.name})": experiment for experiment in experiments}
