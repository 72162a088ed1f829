"""Reads and writes tensors as safetensors files with a format version and a checksum. A write is never left partial."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FORMAT = 1


class DamagedFileError(ValueError):
    """The file is cut short, has been changed, or was not written by this library."""


def write_atomically(path: Path, content: bytes) -> None:
    """Write to a temporary name first, so that a kill or a full disk leaves the old file."""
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


def write_together(folder: Path, contents: Mapping[str, bytes | None]) -> None:
    """Change all these files of `folder`, or none. A content of None removes its file.

    The changes are first written to a hidden folder, and renaming that folder commits them. If the process is killed
    after that, the next reader completes them with `finish_writing`.
    """
    draft = folder / f".subens-{uuid.uuid4().hex}.partial"
    try:
        for name, content in contents.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(draft / (f"{name}.removed" if content is None else name), content or b"")
        draft.rename(draft.with_suffix(".committed"))
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_writing(folder)


def finish_writing(folder: Path) -> None:
    """Move the changes that `write_together` has committed into place. Call this before reading `folder`."""
    for draft in folder.glob(".subens-*.committed"):
        for parent, _, names in os.walk(draft):
            target = folder / Path(parent).relative_to(draft)
            target.mkdir(exist_ok=True)
            for name in names:
                with suppress(FileNotFoundError):  # another process is completing the same changes
                    if name.endswith(".removed"):
                        (target / name.removesuffix(".removed")).unlink()
                    else:
                        shutil.move(Path(parent, name), target / name)
        shutil.rmtree(draft, ignore_errors=True)


def check_writable(folder: Path) -> None:
    """Raise OSError unless `folder` can be written to or created. Nothing is created."""
    nearest = next(above for above in (folder, *folder.absolute().parents) if os.path.lexists(above))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, f"cannot write to {folder}: {error.strerror}") from error


def save(path: Path, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    about = {**about, "format": FORMAT, "checksum": digest(dict(sorted(plain.items())))}
    about["header_checksum"] = _digest_of_header(about)
    write_atomically(path, safetensors.torch.save(plain, {"subens": json.dumps(about, sort_keys=True)}))


def checked_about(path: Path) -> dict[str, Any]:
    """Return a file's metadata. The file is checked against its checksums on first use, and after every change."""
    status = path.stat()
    return dict(_about(path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=100_000)
def _about(path: Path, *version: int) -> dict[str, Any]:
    return load(path)[1]


def load(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors and metadata. Raise DamagedFileError if either does not match its checksum."""
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["subens"])
            version = int(about["format"])
            tensors = {name: file.get_tensor(name).clone() for name in sorted(file.keys())}
    except (SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{path} is cut short or was not written by subens ({error})") from error
    check_format(version, path)
    header = about.pop("header_checksum", None)
    if header not in (None, _digest_of_header(about)):
        raise DamagedFileError(f"{path} is damaged: its header does not match its checksum")
    if "checksum" in about:
        if about.pop("checksum") != digest(tensors):
            raise DamagedFileError(f"{path} is damaged: its contents do not match its checksum")
    elif "outputs" in tensors and not tensors["outputs"][-1, -1].any():
        # The first release wrote no checksum. A crash during writing leaves zeros at the end of the file.
        raise DamagedFileError(f"{path} is damaged: it ends in zeros")
    return tensors, about


def _digest_of_header(about: Mapping[str, Any]) -> str:
    as_read_back = json.loads(json.dumps(about))
    return hashlib.sha256(json.dumps(as_read_back, sort_keys=True).encode()).hexdigest()[:16]


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A short hash of the tensors' bytes, in the order given."""
    found = hashlib.sha256()
    for tensor in tensors.values():
        found.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return found.hexdigest()[:16]


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise ValueError(f"{path} is in format {version}, but this version of subens reads up to {FORMAT}: upgrade it")
