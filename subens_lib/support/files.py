"""Tensors on disk: safetensors with a format version and a checksum, written whole or not at all."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FORMAT = 1


class DamagedFileError(ValueError):
    """The file is cut short, has been changed, or is not one of ours."""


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
    about = {**about, "format": FORMAT, "checksum": digest(dict(sorted(plain.items())))}
    write_atomically(path, safetensors.torch.save(plain, {"subens": json.dumps(about, sort_keys=True)}))


def checked_about(path: Path) -> dict[str, Any]:
    """What a file says of itself. The whole of it is checked, once for each time that it has changed."""
    status = path.stat()
    return dict(_about(path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=100_000)
def _about(path: Path, *version: int) -> dict[str, Any]:
    return load(path)[1]


def load(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["subens"])
            version = int(about["format"])
            tensors = {name: file.get_tensor(name).clone() for name in sorted(file.keys())}
    except (SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{path} is cut short or was not written by subens ({error})") from error
    check_format(version, path)
    # The first release wrote no checksum.
    if "checksum" in about and about.pop("checksum") != digest(tensors):
        raise DamagedFileError(f"{path} is damaged: its contents do not match its checksum")
    return tensors, about


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A short hash of the tensors' bytes, in the order given."""
    found = hashlib.sha256()
    for tensor in tensors.values():
        found.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return found.hexdigest()[:16]


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise ValueError(f"{path} is in format {version}, but this version of subens reads up to {FORMAT}: upgrade it")
