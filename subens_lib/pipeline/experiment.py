"""A parameter file as its notebook, and the configurations whose members that reads."""

from dataclasses import dataclass, field
from pathlib import Path

from ..study import config, folders, params
from ..study.config import OF_MEMBERS, Config, Settings
from .notebooks import NOTEBOOKS, TOY, YOUR_EXPERIMENT, Notebook


@dataclass(frozen=True)
class Experiment:
    name: str
    profile: str
    settings: Settings
    shown_by: str
    """The name of its notebook."""
    notebook: Notebook = field(default_factory=Notebook)
    configs: list[Config] = field(default_factory=list)

    @property
    def is_analysis(self) -> bool:
        """Whether it reads the members of other parameter files."""
        return bool(self.settings.get("experiments"))


def from_file(path: Path, overrides: Settings) -> Experiment:
    own = params.read(path)
    return from_settings(path.stem, {"profile": path.resolve().parent.name} | own | overrides, path.parent, str(path))


def from_settings(name: str, settings: Settings, folder: Path, source: str) -> Experiment:
    """`folder` holds the parameter files and the Python files that `settings` name."""
    given = {key: value for key, value in settings.items() if value is not None}
    with params.blaming(source):
        profile = params.check({"profile": given.get("profile", "custom")})["profile"]
        shown_by = _shown_by(name, given, folder)
        if (notebook := NOTEBOOKS.get(shown_by, Notebook())) is None:
            return Experiment(name, profile, given, shown_by)
        # An analysis passes its own training keys on, so that `--set` reaches the experiments that it reads.
        passed = {key: value for key, value in settings.items() if key in (*OF_MEMBERS, *notebook.keys)}
        passed["profile"] = profile
        if given.get("experiments"):
            _check_keep(given, notebook)
            read = [_read(other, folder, source, passed) for other in given["experiments"]]
        else:
            read = [config.from_settings(name, source, folder, passed)]
        configs = [one for own in read for one in notebook.trains(own)]
        return Experiment(name, profile, given, shown_by, notebook, configs)


def _shown_by(name: str, given: Settings, folder: Path) -> str:
    if name in NOTEBOOKS:
        return name
    own = [path.stem for path in folders.study(folder).glob("notebooks/*.ipynb")]
    known = sorted({*NOTEBOOKS, *own})
    if given.get("notebook", known[0]) not in known:
        raise ValueError(f"notebook must be one of {', '.join(known)}, not {given['notebook']!r}")
    fitting = name if name in own else TOY if given.get("dataset") == "toy" else YOUR_EXPERIMENT
    return str(given.get("notebook", fitting))


def _check_keep(given: Settings, notebook: Notebook) -> None:
    if given.get("keep") and not set(given["keep"]) < set(given["experiments"]):
        raise ValueError(f"keep must name some, but not all, of {', '.join(given['experiments'])}")
    if given.get("keep") and "published_scores" in notebook.keys:
        raise ValueError("keep would mix the times of two machines: use published_scores")


def _read(name: str, folder: Path, source: str, passed: Settings) -> Config:
    files = {path.stem: path for path in params.files_in(folder)}
    if name not in files:
        raise ValueError(f"experiments names {name!r}, but {folder} has only {', '.join(files) or 'no files'}")
    own = {key: value for key, value in params.read(files[name]).items() if key in OF_MEMBERS}
    return config.from_settings(name, f"{source}, reading {files[name]}", folder, own | passed)
