"""Every parameter, declared once: its kind and limits, its default, and its line in docs/parameters.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ..support import checks
from ..training import recipe as recipes
from ..training.recipe import Recipe
from . import kinds
from .catalogue import KNOWN, NETWORKS
from .kinds import CUT, FLAG, NAME, PATH, PROBABILITY, TEXT, Kind, choice, list_of, whole

MAX_TRAININGS = 20_000
DATA, METHODS, TRAINING, ANALYSES, OWN_DATA = "Data", "Methods", "Training", "Analyses", "Notebook 10"
_READ_FROM_FILES = [name for name in KNOWN if name != "toy"]

Settings = dict[str, Any]


class Parameter(NamedTuple):
    group: str
    kind: Kind
    default: Any
    help: str


def _key(group: str, kind: Kind, default: Any, help: str) -> Any:
    return field(default=default, metadata={"parameter": Parameter(group, kind, default, help)})


@dataclass(frozen=True)
class Config:
    """One data set, one network and one recipe, and the methods to train on them."""

    name: str
    source: str
    """Where it was written, for errors."""
    folder: Path = Path()
    """Where the Python files that it names are."""
    files: dict[str, str] = field(default_factory=dict)
    """The keys that end in `_file`, by data set."""
    shifted: bool = False
    """Whether members are also scored on noisy, blurred and rotated test images."""

    dataset: str = _key(DATA, choice(KNOWN, npz=True, reference=True), "", "See [data](data.md)")
    ood: str | None = _key(
        DATA, choice(_READ_FROM_FILES, npz=True, reference=True), None, "The data set whose test set is the OOD set"
    )
    held_out_classes: Sequence[int] = _key(
        DATA, list_of(whole(0, 100_000)), (), "Classes that are never trained on. Without `ood`, they are the OOD set"
    )
    hold_out: bool = _key(
        DATA, FLAG, True, "Keep the last 5,000 training examples (a tenth of a small set) for validation"
    )
    train_size: int | None = _key(DATA, whole(2, 10**9), None, "Use only the first so many training examples")
    test_size: int | None = _key(
        DATA, whole(2, 10**9), None, "Use only the first so many validation, test and OOD examples"
    )

    network: str | None = _key(
        METHODS,
        choice(NETWORKS, reference=True),
        None,
        "By default the data set's. `digits_cnn` takes any image, and `mlp` any row",
    )
    cuts: Sequence[str] = _key(
        METHODS,
        list_of(CUT),
        ("SE-1", "DE"),
        "`SE-k`, `DE`, or the submodule where the head starts, such as `stack3.1`",
    )
    methods: Sequence[str] = _key(
        METHODS, list_of(kinds.REFERENCE), (), "Your own, each tried at every cut ([extending](extending.md#a-method))"
    )
    members: int = _key(
        METHODS,
        whole(1, checks.MAX_MEMBERS),
        5,
        "The largest M. Every smaller M comes with it. For a Monte Carlo method, the number of samples",
    )
    seeds: int = _key(METHODS, whole(1, 100), 1, "Repeats of the whole experiment, each with its own base network")
    dropout_p: float | None = _key(METHODS, PROBABILITY, None, "Train an MC-Dropout baseline with this probability")
    dropout_cut: str = _key(
        METHODS,
        CUT,
        "SE-1",
        "Dense and convolutional layers are random from this cut on. What comes before counts once in the FLOPs",
    )
    dropconnect_p: float | None = _key(METHODS, PROBABILITY, None, "The same for MC-DropConnect")
    dropconnect_cut: str = _key(METHODS, CUT, "SE-1", "The same for MC-DropConnect")

    recipe: str = _key(TRAINING, choice(recipes.DEFAULTS), Recipe.name, "See the [recipes](training.md#recipes)")
    epochs: int = _key(TRAINING, whole(*recipes.LIMITS["epochs"]), Recipe.epochs, "For the base network and each head")
    batch_size: int = _key(TRAINING, whole(2, recipes.LIMITS["batch_size"][1]), Recipe.batch_size, "Examples in a step")
    lr: float | None = _key(TRAINING, kinds.POSITIVE, None, "The learning rate. By default the recipe's")
    weight_decay: float | None = _key(TRAINING, kinds.NOT_NEGATIVE, None, "By default the recipe's")
    flip: bool = _key(TRAINING, FLAG, Recipe.flip, "Mirror images at random")
    shift: int = _key(TRAINING, whole(*recipes.LIMITS["shift"]), Recipe.shift, "Move images by up to this many pixels")
    precision: str = _key(
        TRAINING,
        choice(recipes.PRECISIONS),
        Recipe.precision,
        "`bfloat16` trains under autocast, which is faster only on hardware that has it. Scoring is always float32",
    )
    device: str | None = _key(
        TRAINING, TEXT, None, "Such as `cuda:1`. By default CUDA, MPS or the CPU: the first there"
    )
    feature_gib: float = _key(
        TRAINING,
        kinds.NOT_NEGATIVE,
        3,
        "The most of the device's memory that the trunk's features may take, for training and scoring together. "
        "Beyond it they are computed again when needed",
    )
    cuda_graphs: bool = _key(
        TRAINING, FLAG, False, "Train up to 15 members at once ([reproducing](reproducing.md#on-a-gpu))"
    )

    profile: str = _key(ANALYSES, NAME, "", "The name under which results are written. By default the file's folder")
    notebook: str | None = _key(
        ANALYSES, NAME, None, "For a file with a name of its own: the notebook whose tables it gets, such as `05_ood`"
    )
    experiments: Sequence[str] = _key(
        ANALYSES, list_of(NAME), (), "Parameter files in the same folder, such as `[03_svhn, 04_cifar10]`"
    )
    keep: Sequence[str] = _key(
        ANALYSES,
        list_of(NAME),
        (),
        "Those of `experiments` whose rows are copied from the analysis's published tables. They need no members or "
        "data, and no other key affects them. Not for notebook 09",
    )
    reuse_trunk: bool = _key(
        ANALYSES, FLAG, False, "Notebook 08 trains only the random layers, on the frozen trunk of the base network"
    )
    shifted_images: bool = _key(
        ANALYSES, FLAG, True, "Notebook 12 also scores its members on noisy, blurred and rotated test images"
    )
    compare_recipes: bool = _key(
        ANALYSES, FLAG, True, "Notebook 99 trains its experiments with each of the two recipes"
    )
    drop_probabilities: Sequence[float] = _key(
        ANALYSES, list_of(PROBABILITY), (), "The values of p that notebook 08 tries"
    )
    published_scores: bool = _key(
        ANALYSES,
        FLAG,
        False,
        "Notebook 09 trains nothing. It takes its experiments' published scores, with their provenance, and measures "
        "the times here",
    )
    joint_cuts: Sequence[str] = _key(ANALYSES, list_of(CUT), (), "The cuts that notebook 11 also trains jointly")
    repel_cuts: Sequence[str] = _key(ANALYSES, list_of(CUT), (), "The cuts that notebook 11 also trains with repulsion")
    width: float | None = _key(
        ANALYSES, kinds.factor(8), None, "Notebook 11 also trains one network with this many times the channels"
    )
    results: str | None = _key(
        ANALYSES, TEXT, None, "In a notebook: train nothing, and show this published profile or this folder"
    )
    out: str | None = _key(ANALYSES, PATH, None, "Where results go, by default `runs/`. The commands have `--out`")

    data: str | None = _key(
        OWN_DATA, PATH, None, "A CSV file, or a folder with a subfolder of images per class. By default a bundled table"
    )
    target: str | None = _key(OWN_DATA, TEXT, None, "The CSV column to predict. By default the last")
    task: str | None = _key(OWN_DATA, choice(("classification", "regression")), None, "By default from the target")
    budget: float = _key(OWN_DATA, kinds.POSITIVE, 3, "In multiples of one network's FLOPs")
    ship_to: str | None = _key(OWN_DATA, PATH, None, "The folder for the ensemble's files. By default `runs/your_own/`")

    @property
    def training(self) -> Recipe:
        own = {key.name: getattr(self, key.name) for key in fields(Recipe) if key.name != "name"}
        return Recipe(name=self.recipe, **own)

    @property
    def trainings(self) -> int:
        """At most, of the cuts and the Monte Carlo baselines."""
        heads = (self.members - 1) * len(self.cuts) * (1 + len(self.methods))
        return self.seeds * (1 + heads + len(self.baselines))

    @property
    def baselines(self) -> list[tuple[str, str, float]]:
        """The (method, cut, p) of each Monte Carlo network."""
        found = []
        for method, cut, own in (
            ("MC-Dropout", self.dropout_cut, self.dropout_p),
            ("MC-DropConnect", self.dropconnect_cut, self.dropconnect_p),
        ):
            found += [(method, cut, p) for p in self.drop_probabilities or [own or 0] if p]
        return found

    @property
    def named_cuts(self) -> list[tuple[str, str]]:
        """Each cut in use, with the key that names it."""
        listed = [(key, cut) for key in ("cuts", "joint_cuts", "repel_cuts") for cut in getattr(self, key)]
        return listed + [(f"{method.removeprefix('MC-').lower()}_cut", cut) for method, cut, _ in self.baselines]


KEYS: dict[str, Parameter] = {key.name: key.metadata["parameter"] for key in fields(Config) if key.metadata} | {
    f"{name}_file": Parameter(
        DATA, PATH, None, f"An `.npz` to read in place of {KNOWN[name].title}, also as an OOD set"
    )
    for name in _READ_FROM_FILES
}
OF_MEMBERS = [key for key, parameter in KEYS.items() if parameter.group in (DATA, METHODS, TRAINING)]
"""The keys that describe an experiment's members. An analysis passes these on to the experiments that it reads."""


def from_settings(name: str, source: str, folder: Path, settings: Settings) -> Config:
    given = {key: value for key, value in settings.items() if value is not None}
    if "dataset" not in given:
        raise ValueError(f"{name} needs the key dataset ({', '.join(KNOWN)} or an .npz file), or experiments")
    files = {data: given.pop(f"{data}_file") for data in KNOWN if f"{data}_file" in given}
    config = Config(name, source, folder.resolve(), files, **given)
    if not config.cuts:
        raise ValueError("cuts must name at least one cut, such as SE-1 or DE")
    if config.seeds * config.members * len(config.cuts) * (1 + len(config.methods)) > MAX_TRAININGS:
        raise ValueError(f"seeds x members x cuts may be up to {MAX_TRAININGS:,}")
    return config
