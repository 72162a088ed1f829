"""Published results that stand in for members, which are then neither trained nor scored."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from . import results
from .config import Experiment
from .plan import Plan


def scores_for(plan: Plan) -> results.View:
    """The published results of the plan's experiment, if they are of the very ensembles that would be timed."""
    config = plan.config
    view = results.published(config.name, config.profile).views[0]
    recipe = asdict(config.recipe) | {"precision": view.about["recipe"]["precision"]}  # which suits the hardware
    for key, own in {"network": plan.network, "cuts": plan.cuts, "members": config.members, "recipe": recipe}.items():
        if view.about[key] != own:
            raise ValueError(f"{config.source}: published_scores needs {key} as published: {view.about[key]}")
    return view


def kept(experiment: Experiment) -> dict[str, results.View]:
    """The parts of the analysis's own published results that `keep` names."""
    if not (names := experiment.settings.get("keep")):
        return {}
    views = {view.name: view for view in results.published(experiment.name, experiment.profile).views}
    if absent := [name for name in names if name not in views]:
        raise ValueError(f"keep names {absent[0]}, but {experiment.name} is published only for {', '.join(views)}")
    return {name: views[name] for name in names}


def copy(view: results.View) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """A view's rows of every table, and its description with the run that first scored it."""
    tables = {path.stem: view.table(path.stem) for path in sorted(view.results.folder.glob("*.csv"))}
    origin = {key: view.results.provenance[key] for key in ("parameters", "versions", "hardware", "commit", "date")}
    return {name: rows for name, rows in tables.items() if len(rows)}, {"kept_from": origin} | view.about
