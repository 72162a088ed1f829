"""Trains the members that a notebook's parameters ask for."""

from pathlib import Path

from ..analysis import results
from ..study import folders, params
from ..study.config import Settings
from .parameters import SOURCE


def train(name: str, settings: Settings, is_whole_file: bool) -> Path:
    """Train what the store lacks for the notebook `name`, and return the folder of the results.

    If papermill passed a whole parameter file, `settings` stand alone. Otherwise they change the file of their profile.
    """
    from ..runner import Run
    from ..study import estimate, experiment
    from ..study.store import Store

    if not is_whole_file:
        settings = {"profile": settings.get("profile") or _default_profile(name)} | settings
    folder = folders.study() / "params" / settings.get("profile", "custom")
    if is_whole_file:
        wanted = experiment.from_settings(name, settings, folder, SOURCE)
    elif file := next((path for path in params.files_in(folder) if path.stem == name), None):
        wanted = experiment.from_file(file, settings)
    else:
        profiles = ", ".join(sorted(path.parent.name for path in folder.parent.glob(f"*/{name}.y*ml")))
        raise ValueError(f"{SOURCE}: profile must be one of {profiles}, not {settings['profile']!r}")
    estimate.print_downloads([wanted])
    run = Run(wanted, Store(folders.store()))
    print(estimate.Estimator(run.worker).add(run.lookups()), flush=True)
    return run.finish(Path(wanted.settings.get("out") or folders.runs()))


def _default_profile(name: str) -> str:
    """The published profile, unless that is `paper`. Nobody should start days of training without asking for them."""
    profile = str(results.published(name).provenance["profile"])
    return "laptop" if profile == "paper" else profile
