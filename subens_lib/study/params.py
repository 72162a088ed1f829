"""Parameter files and `--set` values: read as text, then checked key by key (docs/parameters.md)."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from .. import checks

MAX_BYTES = 64 * 1024
MAX_ITEMS = 100
PICTURE_SETS = ("mnist", "fashion_mnist", "cifar10", "svhn")
DATASETS = ("toy", "digits", *PICTURE_SETS)
NETWORKS = ("mnist_cnn", "svhn_vgg", "resnet20", "digits_cnn", "toy_mlp", "mlp")

Settings = dict[str, Any]
Reader = Callable[[str, Any], Any]


def _text(key: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Path):
        raise TypeError(f"{key} must be text, not {value!r}")
    return str(value)


def _name(key: str, value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]{0,99}", _text(key, value)):
        raise ValueError(f"{key} must be a name of up to 100 letters, digits, _ and -, not {value!r}")
    return str(value)


def _path(key: str, value: Any) -> str:
    return str(Path(_text(key, value)).expanduser().resolve())


def _as_number(kind: type, value: Any) -> Any:
    with suppress(ValueError):
        return kind(value) if isinstance(value, str) else value
    return value


def _whole(low: int, high: int) -> Reader:
    return lambda key, value: checks.whole(key, _as_number(int, value), low, high)


def _number(*, or_zero: bool = False) -> Reader:
    return lambda key, value: checks.positive(key, _as_number(float, value), or_zero=or_zero)


def _probability(key: str, value: Any) -> float:
    if (p := _number()(key, value)) >= 1:
        raise ValueError(f"{key} must be above 0 and below 1, not {value}")
    return p


def _width(key: str, value: Any) -> float:
    if not 1 < (width := _number()(key, value)) <= 8:
        raise ValueError(f"{key} must be above 1 and up to 8, not {value}")
    return width


def _flag(key: str, value: Any) -> bool:
    if (flag := yaml.SafeLoader.bool_values.get(str(value).lower())) is None:
        raise TypeError(f"{key} must be true or false, not {value!r}")
    return flag


def _choice(*choices: str) -> Reader:
    def read(key: str, value: Any) -> str:
        checks.one_of(key, value, choices)
        return str(value)

    return read


def _dataset(*names: str) -> Reader:
    def read(key: str, value: Any) -> str:
        if _text(key, value).lower().endswith(".npz"):
            return _path(key, value)
        checks.one_of(key, value, (*names, "a path ending in .npz"))
        return str(value)

    return read


def _cut(key: str, value: Any) -> str:
    return f"SE-{value}" if _text(key, value).isdecimal() else str(value)


def _list_of(read: Reader) -> Reader:
    def read_all(key: str, value: Any) -> list[Any]:
        if isinstance(value, str):
            value = [item.strip() for item in value.strip("[]").split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_ITEMS:
            raise ValueError(f"{key} may have up to {MAX_ITEMS} items, not {len(items):,}")
        return list(dict.fromkeys(read(key, item) for item in items))

    return read_all


TRAINING: dict[str, Reader] = {
    "dataset": _dataset(*DATASETS),
    "held_out_classes": _list_of(_whole(0, 100_000)),
    "ood": _dataset("digits", *PICTURE_SETS),
    **{f"{name}_file": _path for name in DATASETS[1:]},
    "hold_out": _flag,
    "train_size": _whole(2, 10**9),
    "test_size": _whole(2, 10**9),
    "network": _choice(*NETWORKS),
    "cuts": _list_of(_cut),
    "members": _whole(1, checks.MAX_MEMBERS),
    "seeds": _whole(1, 100),
    "recipe": _choice("modern", "paper"),
    "epochs": _whole(1, 100_000),
    "batch_size": _whole(2, 1_000_000),
    "lr": _number(),
    "weight_decay": _number(or_zero=True),
    "flip": _flag,
    "shift": _whole(0, 1000),
    "precision": _choice("float32", "bfloat16"),
    "dropout_p": _probability,
    "dropout_cut": _cut,
    "dropconnect_p": _probability,
    "dropconnect_cut": _cut,
    "device": _text,
    "cuda_graphs": _flag,
}
KEYS: dict[str, Reader] = {
    "profile": _name,
    **TRAINING,
    "experiments": _list_of(_name),
    "drop_probabilities": _list_of(_probability),
    "joint_cuts": _list_of(_cut),
    "repel_cuts": _list_of(_cut),
    "width": _width,
    "published_scores": _flag,
    "keep": _list_of(_name),
    "data": _path,
    "target": _text,
    "task": _choice("classification", "regression"),
    "budget": _number(),
    "results": _text,
    "out": _path,
}


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Say in an error where the bad value was written."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{source}: {error}") from error


def check(values: Mapping[str, Any]) -> Settings:
    """`values` in their proper types. None stands for the default."""
    for key in values:
        if key not in KEYS:
            guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(key, KEYS, 1))
            raise ValueError(f"unknown key {key!r}.{guess} The keys are {', '.join(KEYS)}")
    unset = (None, "", "~", "null", "None")
    return {key: None if value in unset else KEYS[key](key, value) for key, value in values.items()}


def shareable(settings: Settings) -> Settings:
    """The settings that bear on the results, with each file by its name alone."""
    return {
        key: Path(value).name if key.endswith("_file") or key in ("dataset", "ood", "data") else value
        for key, value in settings.items()
        if key not in ("out", "results") and value is not None
    }


def read(path: Path) -> Settings:
    with blaming(path):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a parameter file may have up to {MAX_BYTES // 1024} KB")
        content = path.read_bytes()
        try:
            _refuse_structure(content)
            # This loader leaves every value as text, so `1e-3` and `no` mean what their key needs them to.
            root = yaml.compose(content, yaml.BaseLoader)
        except yaml.reader.ReaderError as error:
            raise ValueError(f"save the file in the UTF-8 encoding ({error})") from error
        except yaml.YAMLError as error:
            raise ValueError(f"this is not valid YAML: {error}") from error
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("a parameter file must hold lines of `key: value`")
        values: dict[str, Any] = {}
        for key, node in root.value:
            if str(key.value) in values:
                raise ValueError(f"{key.value!r} is given twice, again in line {key.start_mark.line + 1}")
            values[str(key.value)] = yaml.BaseLoader("").construct_document(node)
        return check(values)


def read_overrides(pairs: list[str]) -> Settings:
    with blaming("--set"):
        for pair in pairs:
            if "=" not in pair:
                raise ValueError(f"write KEY=VALUE, not {pair!r}")
        return check({key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)})


def _refuse_structure(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > 2:
            raise ValueError("the limit is one value or one flat list per key, with no YAML aliases")
