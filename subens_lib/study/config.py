"""Declares every parameter once. Its annotation checks its value, and its docstring goes into docs/parameters.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from ..support import checks
from ..training.recipe import DEFAULTS, LIMITS, PRECISIONS, Recipe
from .catalogue import KNOWN, NETWORKS
from .parameter_types import (
    Cut,
    FilePath,
    Name,
    NotNegative,
    Positive,
    Probability,
    Reader,
    Reference,
    between,
    number,
    one_of,
    reader_for,
)

MAX_TRAININGS = 20_000
IMAGE_SETS = [name for name in KNOWN if name != "toy"]

Settings = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class DataParameters:
    dataset: Annotated[str, one_of(KNOWN, npz=True, reference=True)] = ""
    """The data set to train and test on ([data](data.md))."""
    ood: Annotated[str, one_of(IMAGE_SETS, npz=True, reference=True)] | None = None
    """The data set whose test set serves as the out-of-distribution (OOD) set."""
    held_out_classes: Sequence[Annotated[int, between(0, 100_000)]] = ()
    """Classes that are left out of training. Without `ood`, they are the OOD set."""
    hold_out: bool = True
    """Keep the last 5,000 training examples, or a tenth of a small set, for validation."""
    train_size: Annotated[int, between(2, 10**9)] | None = None
    """Use only this many of the training examples, from the start."""
    test_size: Annotated[int, between(2, 10**9)] | None = None
    """Use only this many of the validation, test and OOD examples, from the start."""


@dataclass(frozen=True, kw_only=True)
class MethodParameters:
    network: Annotated[str, one_of(NETWORKS, reference=True)] | None = None
    """The default is the data set's own network. `digits_cnn` takes any image, and `mlp` takes any row."""
    cuts: Sequence[Cut] = ("SE-1", "DE")
    """A cut is `SE-k`, `DE`, or the submodule where the head starts, such as `stack3.1`."""
    methods: Sequence[Reference] = ()
    """Methods of your own. Each is tried at every cut ([extending](extending.md#a-method))."""
    members: Annotated[int, between(1, checks.MAX_MEMBERS)] = 5
    """The largest M. Every smaller M is scored too. For a Monte Carlo method, this is the number of samples."""
    seeds: Annotated[int, between(1, 100)] = 1
    """How many times the whole experiment is repeated. Each repeat has its own base network."""
    dropout_p: Probability | None = None
    """Train an MC-Dropout baseline with this drop probability."""
    dropout_cut: Cut = "SE-1"
    """MC-Dropout's dense and convolutional layers are random from this cut on. Earlier ones count once in the FLOPs."""
    dropconnect_p: Probability | None = None
    """Train an MC-DropConnect baseline with this drop probability."""
    dropconnect_cut: Cut = "SE-1"
    """The same as `dropout_cut`, for MC-DropConnect."""


@dataclass(frozen=True, kw_only=True)
class TrainingParameters:
    recipe: Annotated[str, one_of(DEFAULTS)] = Recipe.name
    """The optimiser and its schedule ([recipes](training.md#recipes))."""
    epochs: Annotated[int, between(*LIMITS["epochs"])] = Recipe.epochs
    """The number of epochs for the base network, and for each head."""
    batch_size: Annotated[int, between(2, LIMITS["batch_size"][1])] = Recipe.batch_size
    """The number of examples in a step."""
    lr: Positive | None = None
    """The learning rate. The default is the recipe's."""
    weight_decay: NotNegative | None = None
    """The penalty on the weights. The default is the recipe's."""
    flip: bool = Recipe.flip
    """Mirror the training images at random."""
    shift: Annotated[int, between(*LIMITS["shift"])] = Recipe.shift
    """Move the training images at random, by up to this many pixels."""
    precision: Annotated[str, one_of(PRECISIONS)] = Recipe.precision
    """`bfloat16` trains under autocast, which is faster only on hardware that supports it. Scoring uses float32."""
    device: str | None = None
    """A device such as `cuda:1`. The default is the first that works of CUDA, MPS and the CPU."""
    feature_gib: NotNegative = 3
    """The device memory that the trunk's features may take, in GiB. Features that do not fit are computed again."""
    cuda_graphs: bool = False
    """Train up to 15 members at once on one GPU ([reproducing](reproducing.md#on-a-gpu))."""


@dataclass(frozen=True, kw_only=True)
class AnalysisParameters:
    profile: Name = ""
    """The name under which the results are written. The default is the name of the file's folder."""
    notebook: Name | None = None
    """The notebook to run, such as `05_ood`, if the file is not named after one."""
    experiments: Sequence[Name] = ()
    """The parameter files in the same folder whose members are read, such as `[03_svhn, 04_cifar10]`."""
    drop_probabilities: Sequence[Probability] = ()
    """The values of p that notebook 08 tries."""
    reuse_trunk: bool = False
    """Notebook 08 trains only the random layers, on the frozen trunk of the base network."""
    joint_cuts: Sequence[Cut] = ()
    """The cuts that notebook 11 also trains jointly."""
    repel_cuts: Sequence[Cut] = ()
    """The cuts that notebook 11 also trains with repulsion."""
    width: Annotated[float, number("above 1 and up to 8", lambda factor: 1 < factor <= 8)] | None = None
    """Notebook 11 also trains one network with this many times the channels."""
    shifted_images: bool = True
    """Notebook 12 also scores its members on noisy, blurred and rotated test images."""
    compare_recipes: bool = True
    """Notebook 99 trains its experiments with both the `modern` and the `paper` recipe."""
    results: str | None = None
    """In a notebook, show this published profile or this folder, and train nothing."""
    out: FilePath | None = None
    """The folder for the results. The default is `runs/`. The commands have `--out` for this."""


@dataclass(frozen=True, kw_only=True)
class OwnDataParameters:
    data: FilePath | None = None
    """A CSV file, or a folder with a subfolder of images for each class. The default is a bundled table."""
    target: str | None = None
    """The column of the CSV file to predict. The default is the last."""
    task: Annotated[str, one_of(("classification", "regression"))] | None = None
    """By default, the task is inferred from the target."""
    budget: Positive = 3
    """The cost that the ensemble may have, in multiples of one network's FLOPs."""
    ship_to: FilePath | None = None
    """The folder in which each run makes a new subfolder for the ensemble. The default is `runs/your_own/`."""


@dataclass(frozen=True)
class Config(OwnDataParameters, AnalysisParameters, TrainingParameters, MethodParameters, DataParameters):
    """One data set, one network and one recipe, and the methods to train on them."""

    name: str
    source: str
    """Where the parameters were written. Error messages name it."""
    folder: Path = Path()
    """The folder of the Python files that the parameters name."""
    files: dict[str, str] = field(default_factory=dict)
    """For a data set, the file that is read in its place. These come from the keys that end in `_file`."""
    shifted: bool = False
    """Whether members are also scored on noisy, blurred and rotated test images."""

    @property
    def training(self) -> Recipe:
        """The recipe, with the training parameters applied."""
        options = {key.name: getattr(self, key.name) for key in fields(Recipe) if key.name != "name"}
        return Recipe(name=self.recipe, **options)

    @property
    def baselines(self) -> list[tuple[str, str, float]]:
        """The (method, cut, p) of each Monte Carlo network."""
        found = []
        for method, cut, own_p in (
            ("MC-Dropout", self.dropout_cut, self.dropout_p),
            ("MC-DropConnect", self.dropconnect_cut, self.dropconnect_p),
        ):
            found += [(method, cut, p) for p in self.drop_probabilities or [own_p or 0] if p]
        return found

    @property
    def named_cuts(self) -> list[tuple[str, str]]:
        """The (key, cut) of each cut in use."""
        listed = [(key, cut) for key in ("cuts", "joint_cuts", "repel_cuts") for cut in getattr(self, key)]
        return listed + [(f"{method.removeprefix('MC-').lower()}_cut", cut) for method, cut, _ in self.baselines]


def _readers(*groups: type) -> dict[str, Reader]:
    readers = {}
    for group in groups:
        for key, annotation in get_type_hints(group, include_extras=True).items():
            readers[key] = reader_for(annotation)
    return readers


MEMBER_KEYS = _readers(DataParameters, MethodParameters, TrainingParameters)
"""The keys that describe an experiment's members. An analysis passes these on to the experiments that it reads."""
MEMBER_KEYS |= {f"{name}_file": reader_for(FilePath) for name in IMAGE_SETS}
KEYS = MEMBER_KEYS | _readers(AnalysisParameters, OwnDataParameters)
"""Every key that a parameter file may have, with the reader of its value."""


def from_settings(name: str, source: str, folder: Path, settings: Settings) -> Config:
    """Make a `Config` from settings that `params.check` has returned. None stands for the default."""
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
