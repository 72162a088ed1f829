"""Tensors on disk: safetensors with a format version, written whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FORMAT = 1


class DamagedFileError(ValueError):
    """The file is cut short, or is not one of ours."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def save(path: Path, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, {"subens": json.dumps({"format": FORMAT, **about})}))


def read_about(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, about):
        return about


def load(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with _opened(path) as (file, about):
        return {name: file.get_tensor(name).clone() for name in file.keys()}, about  # noqa: SIM118


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise ValueError(f"{path} is in format {version}, but this version of subens reads up to {FORMAT}: upgrade it")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        opened = safe_open(path, "pt")
        about = json.loads((opened.metadata() or {})["subens"])
        version = int(about["format"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{path} is cut short or was not written by subens ({error})") from error
    check_format(version, path)
    with opened as file:
        yield file, about
