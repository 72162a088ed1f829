"""A checked configuration: what one parameter file asks for."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from ..recipe import Recipe
from . import params
from .params import Settings

MAX_TRAININGS = 20_000
WALKTHROUGH = "10_your_own"
"""The one notebook that works on the reader's data by itself, without the store."""
_RECIPE = ("epochs", "batch_size", "lr", "weight_decay", "flip", "shift", "precision")


@dataclass(frozen=True)
class Config:
    """One data set, one network and one recipe, and the methods to train on them."""

    name: str
    source: str
    profile: str
    dataset: str
    recipe: Recipe
    files: dict[str, str] = field(default_factory=dict)
    held_out_classes: list[int] = field(default_factory=list)
    ood: str | None = None
    hold_out: bool = True
    train_size: int | None = None
    test_size: int | None = None
    network: str | None = None
    cuts: list[str] = field(default_factory=lambda: ["SE-1", "DE"])
    members: int = 5
    seeds: int = 1
    dropout_p: float | None = None
    dropout_cut: str = "SE-1"
    dropconnect_p: float | None = None
    dropconnect_cut: str = "SE-1"
    drop_probabilities: list[float] = field(default_factory=list)
    joint_cuts: list[str] = field(default_factory=list)
    repel_cuts: list[str] = field(default_factory=list)
    width: float | None = None
    shifted: bool = False
    """Whether members are also scored on noisy, blurred and rotated test images."""
    published_scores: bool = False
    """Whether the scores are the published ones, so that no member is needed."""
    device: str | None = None
    cuda_graphs: bool = False

    @property
    def baselines(self) -> list[tuple[str, str, float]]:
        """The (method, cut, p) of each Monte Carlo network."""
        own = {
            "MC-Dropout": (self.dropout_cut, self.dropout_p),
            "MC-DropConnect": (self.dropconnect_cut, self.dropconnect_p),
        }
        return [
            (method, cut, p) for method, (cut, one) in own.items() for p in self.drop_probabilities or [one or 0] if p
        ]


@dataclass(frozen=True)
class Experiment:
    """A notebook's settings, and the configurations whose members it reads."""

    name: str
    profile: str
    settings: Settings
    configs: list[Config]


def from_file(path: Path, overrides: Settings) -> Experiment:
    own = params.read(path)
    return from_settings(path.stem, {"profile": path.resolve().parent.name} | own | overrides, path.parent, str(path))


def from_settings(name: str, settings: Settings, folder: Path, source: str) -> Experiment:
    """`folder` holds the parameter files of the experiments that an analysis reads."""
    given = {key: value for key, value in settings.items() if value is not None}
    with params.blaming(source):
        profile = params.check({"profile": given.get("profile", "custom")})["profile"]
        if name == WALKTHROUGH:
            return Experiment(name, profile, given, [])
        if not given.get("experiments"):
            return Experiment(name, profile, given, [_config(name, source, profile, given)])
        if given.get("keep") and not set(given["keep"]) < set(given["experiments"]):
            raise ValueError(f"keep must name some, but not all, of {', '.join(given['experiments'])}")
        # An analysis passes its own training keys on, so that `--set` reaches the experiments that it reads.
        passed = {key: value for key, value in settings.items() if key in params.TRAINING}
        configs = []
        for other in given["experiments"]:
            files = {path.stem: path for path in parameter_files(folder)}
            if other not in files:
                raise ValueError(f"experiments names {other!r}, but {folder} has only {', '.join(files) or 'no files'}")
            config = _config(other, f"{source}, reading {files[other]}", profile, params.read(files[other]) | passed)
            configs += _as_read_by(name, config, given)
        return Experiment(name, profile, given, configs)


def parameter_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))


def _as_read_by(name: str, config: Config, given: Settings) -> list[Config]:
    """What the analysis `name` needs trained, from the configuration that it reads and its own keys."""
    if name == "08_dropout_tuning":
        if not given.get("drop_probabilities"):
            raise ValueError("drop_probabilities must list the values of p to try")
        return [replace(config, cuts=[], hold_out=True, drop_probabilities=given["drop_probabilities"])]
    if name == "09_cost":
        if given.get("keep"):
            raise ValueError("keep would mix the times of two machines: use published_scores")
        return [replace(config, published_scores=given.get("published_scores", False))]
    if name == "11_better":
        own = {key: given[key] for key in ("joint_cuts", "repel_cuts", "width") if key in given}
        return [replace(config, hold_out=True, **own)]
    if name == "12_trust":
        return [replace(config, hold_out=True, shifted=True, dropout_p=None, dropconnect_p=None)]
    return _with_each_recipe(config) if name == "99_does_it_hold" else [config]


def _with_each_recipe(config: Config) -> list[Config]:
    recipes = {name: replace(config.recipe, name=name, lr=None, weight_decay=None) for name in ("modern", "paper")}
    recipes[config.recipe.name] = config.recipe
    plain = replace(config, dropout_p=None, dropconnect_p=None)
    return [replace(plain, name=f"{config.name}-{name}", recipe=recipe) for name, recipe in recipes.items()]


def _config(name: str, source: str, profile: str, settings: Settings) -> Config:
    given = {key: value for key, value in settings.items() if value is not None}
    if "dataset" not in given:
        raise ValueError(f"{name} needs the key dataset ({', '.join(params.DATASETS)} or an .npz file), or experiments")
    recipe = Recipe(name=given.get("recipe", "modern"), **{key: given[key] for key in _RECIPE if key in given})
    files = {key.removesuffix("_file"): value for key, value in given.items() if key.endswith("_file")}
    own = {key.name for key in fields(Config)} & set(params.TRAINING) - {"recipe"}
    plain = {key: value for key, value in given.items() if key in own}
    config = Config(name, source, profile, recipe=recipe, files=files, **plain)
    if not config.cuts:
        raise ValueError("cuts must name at least one cut, such as SE-1 or DE")
    if config.seeds * config.members * len(config.cuts) > MAX_TRAININGS:
        raise ValueError(f"seeds x members x cuts may be up to {MAX_TRAININGS:,}")
    return config
