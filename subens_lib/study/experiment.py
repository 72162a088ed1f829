"""Turns a parameter file into an experiment: the notebook to run, and the configurations whose members it reads."""

from dataclasses import dataclass, replace
from pathlib import Path

from . import config, folders, params
from .config import MEMBER_KEYS, Config, Settings

WITH_OOD = ("05_ood", "06_confidence", "11_better")
"""The notebooks whose members must be scored on an OOD set."""
WITH_VALIDATION = ("08_dropout_tuning", "09_cost", "11_better", "12_trust")
"""The notebooks that fit or choose something. They need other rows for that than those which they score."""
COMPARING_MEMBERS = ("07_correlation", "11_better", "12_trust")
"""The notebooks that need a classifier with at least two members."""
NOTEBOOK_KEYS = {
    "08_dropout_tuning": ("drop_probabilities", "reuse_trunk"),
    "11_better": ("joint_cuts", "repel_cuts", "width"),
    "12_trust": ("shifted_images",),
    "99_does_it_hold": ("compare_recipes",),
}
"""The keys that only one notebook uses in its training. The other notebooks ignore them."""


@dataclass(frozen=True)
class Experiment:
    """What one parameter file asks for. Notebook 10 trains by itself, so its experiment has no `configs`."""

    name: str
    profile: str
    settings: Settings
    notebook: str
    configs: list[Config]
    file: Path | None = None
    """The parameter file, unless `--set` or a notebook changed any of its values."""

    @property
    def is_analysis(self) -> bool:
        """Whether it reads the members of other parameter files."""
        return bool(self.settings.get("experiments"))

    @property
    def needs_ood(self) -> bool:
        return self.notebook in WITH_OOD

    @property
    def needs_extra_members(self) -> bool:
        """Whether it needs networks or outputs beyond those of the parameter files whose members it reads."""
        if not self.is_analysis:
            return any(one.name != self.name for one in self.configs)
        for one in self.configs:
            has_extras = one.joint_cuts or one.repel_cuts or one.width or one.drop_probabilities or one.shifted
            if has_extras or one.name not in self.settings["experiments"]:
                return True
        return any(key in MEMBER_KEYS for key in self.settings)

    def folder_in(self, root: Path) -> Path:
        """The folder of its results under `root`, which is usually `runs/` or `figures/`."""
        return root / self.profile / self.name


def from_file(path: Path, overrides: Settings) -> Experiment:
    """Read a parameter file. `overrides` replace its values."""
    settings = {"profile": path.resolve().parent.name} | params.read(path) | overrides
    wanted = from_settings(path.stem, settings, path.parent, str(path))
    return replace(wanted, file=None if overrides else path.resolve())


def from_settings(name: str, settings: Settings, folder: Path, source: str) -> Experiment:
    """Make an experiment. `folder` holds the files that `settings` name, and error messages start with `source`."""
    given = {key: value for key, value in settings.items() if value is not None}
    with params.prefix_errors(source):
        profile = params.check({"profile": given.get("profile", "custom")})["profile"]
        notebook = _choose_notebook(name, given, folder)
        if notebook == "10_your_own":
            return Experiment(name, profile, given, notebook, [])
        # An analysis passes its own training keys on, so that `--set` reaches the experiments that it reads.
        keys = (*MEMBER_KEYS, *NOTEBOOK_KEYS.get(notebook, ()))
        passed_on = {key: value for key, value in settings.items() if key in keys} | {"profile": profile}
        if given.get("experiments"):
            configs = [_read_other_file(other, folder, source, passed_on) for other in given["experiments"]]
        else:
            configs = [config.from_settings(name, source, folder, passed_on)]
        adapted = [variant for one in configs for variant in _adapt_to_notebook(one, notebook)]
        return Experiment(name, profile, given, notebook, adapted)


def _choose_notebook(name: str, given: Settings, folder: Path) -> str:
    roots = (folders.installed(), folders.study(folder))
    notebooks = sorted({path.stem for root in roots for path in root.glob("notebooks/*.ipynb")})
    if "notebook" in given and not (folders.installed() / "notebooks" / f"{name}.ipynb").exists():
        if given["notebook"] not in notebooks:
            raise ValueError(f"notebook must be one of {', '.join(notebooks)}, not {given['notebook']!r}")
        return str(given["notebook"])
    if name in notebooks:
        return name
    return "01_toy_regression" if given.get("dataset") == "toy" else "13_your_experiment"


def _read_other_file(name: str, folder: Path, source: str, passed_on: Settings) -> Config:
    files = {path.stem: path for path in params.files_in(folder)}
    if name not in files:
        raise ValueError(f"experiments names {name!r}, but {folder} has only {', '.join(files) or 'no files'}")
    own = {key: value for key, value in params.read(files[name]).items() if key in MEMBER_KEYS}
    return config.from_settings(name, f"{source}, reading {files[name]}", folder, own | passed_on)


def _adapt_to_notebook(original: Config, notebook: str) -> list[Config]:
    """The configurations that a notebook trains for one experiment that it reads."""
    without_baselines = replace(original, dropout_p=None, dropconnect_p=None)
    if notebook == "08_dropout_tuning":
        if not original.drop_probabilities:
            raise ValueError("drop_probabilities must list the values of p to try")
        return [replace(original, cuts=[])]
    if notebook == "12_trust" and original.shifted_images:
        return [replace(without_baselines, shifted=True)]
    if notebook == "99_does_it_hold" and original.compare_recipes:
        by_recipe = {}
        for recipe in ("modern", "paper"):
            by_recipe[recipe] = replace(without_baselines, recipe=recipe, lr=None, weight_decay=None)
        by_recipe[original.recipe] = without_baselines  # which keeps its own lr and weight decay
        return [replace(one, name=f"{original.name}-{recipe}") for recipe, one in by_recipe.items()]
    return [original]
