"""Reads parameter files and `--set` values as text, and then checks each key (docs/parameters.md)."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .config import KEYS, Settings

MAX_BYTES = 64 * 1024


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Start the message of a ValueError or TypeError with `source`, which says where the bad value was written."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{source}: {error}") from error


def check(values: Mapping[str, Any]) -> Settings:
    """Check `values`, and return them in their proper types. None stands for the default."""
    for key in values:
        if key not in KEYS:
            guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(key, KEYS, 1))
            raise ValueError(f"unknown key {key!r}.{guess} The keys are {', '.join(KEYS)}")
    unset = (None, "", "~", "null", "None")
    return {key: None if value in unset else KEYS[key].read(key, value) for key, value in values.items()}


def shareable(settings: Settings) -> Settings:
    """The settings that affect the results. Paths are cut down to file names, so that they can be published."""
    return {
        key: Path(value).name if key.endswith("_file") or key in ("dataset", "ood", "data") else value
        for key, value in settings.items()
        if key not in ("out", "results") and value is not None
    }


def read(path: Path) -> Settings:
    """Read and check a parameter file."""
    with prefix_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a parameter file may have up to {MAX_BYTES // 1024} KB")
        content = path.read_bytes()
        try:
            _check_is_flat(content)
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


def files_in(folder: Path) -> list[Path]:
    """The parameter files directly in `folder`."""
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml") and path.is_file())


def read_overrides(pairs: list[str]) -> Settings:
    """Read and check the KEY=VALUE pairs of `--set`."""
    with prefix_errors("--set"):
        for pair in pairs:
            if "=" not in pair:
                raise ValueError(f"write KEY=VALUE, not {pair!r}")
        return check({key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)})


def _check_is_flat(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > 2:
            raise ValueError("the limit is one value or one flat list per key, with no YAML aliases")
