"""Keeps trained members on disk under their keys, so that none is trained twice (docs/store.md)."""

import hashlib
import json
import logging
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor, nn

from ..support import files

CHECKPOINT_SECONDS = 50.0
KINDS = ("weights", "outputs", "checkpoints")
_KEY = "[0-9a-f]" * 32
About = dict[str, Any]
log = logging.getLogger("subens")


class Store:
    """The folder of weights, outputs, checkpoints, locks and claims. Nothing is written until `create` is called."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._reported: set[Path] = set()
        marker = root / "format.json"
        if marker.exists():
            try:
                version = int(json.loads(marker.read_bytes())["format"])
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{marker} is damaged: delete it, and it is written again") from error
            files.check_format(version, root)

    def create(self) -> None:
        for kind in (*KINDS, "locks", "claims"):
            (self.root / kind).mkdir(parents=True, exist_ok=True)
        if not (self.root / "format.json").exists():
            files.write_atomically(self.root / "format.json", json.dumps({"format": files.FORMAT}).encode())

    def path(self, kind: str, key: str, fingerprint: str = "") -> Path:
        """The file of one of `KINDS` for a member. Outputs also need the fingerprint of their set."""
        name = f"{key}-{fingerprint}" if fingerprint else key
        return self.root / kind / f"{name}.safetensors"

    def hold(self, key: str, wait: bool) -> AbstractContextManager[object]:
        """Lock a member while working on it, or raise `Timeout`. The system frees the lock if the process dies."""
        lock = FileLock(self.root / "locks" / f"{key}.lock")
        remedy = "put SUBENS_STORE on a file system with flock"
        try:
            # Without flock, filelock marks the lock with a file, which nothing removes if its process dies elsewhere.
            return lock.acquire(blocking=wait and _has_flock(self.root / "locks"))
        except Timeout as error:
            if not wait:
                raise
            raise OSError(f"{lock.lock_file} exists. If no other run is using it, delete it, or {remedy}") from error
        except OSError as error:
            raise OSError(f"{lock.lock_file} cannot be locked ({error.strerror}): {remedy}") from error

    def claim(self, keys: Collection[str], file: Path | None) -> None:
        """Record that a run uses these members, so that pruning for another one leaves them alone.

        `file` is the parameter file that describes the whole run. Without one, the members are never pruned.
        """
        # The paths in a parameter file are relative to the working folder, so that is part of the claim.
        text = json.dumps([str(Path.cwd()), str(file)]) if file else ""
        name = hashlib.sha256(text.encode()).hexdigest()[:16]
        with suppress(OSError):  # a store that can only be read still gives its members
            self.create()
            claimed = {path.name[:32] for path in self.root.glob("claims/*")}
            for key in set(keys) & set(self.files_by_key()) - claimed:
                (self.root / "claims" / f"{key}-unknown").touch()  # someone trained it, and may still need it
            for key in keys:
                if not (path := self.root / "claims" / f"{key}-{name}").exists():
                    files.write_atomically(path, text.encode())

    def claims(self) -> dict[str, dict[Path, Path | None]]:
        """For each key, its claims, each with its parameter file if that was run from this working folder."""
        found: dict[str, dict[Path, Path | None]] = {}
        for path in self.root.glob(f"claims/{_KEY}-*"):
            folder, file = json.loads(path.read_bytes() or "[null, null]")
            found.setdefault(path.name[:32], {})[path] = Path(file) if folder == str(Path.cwd()) else None
        return found

    def about(self, path: Path) -> About | None:
        """The metadata of a file, or None if the file is absent or damaged."""
        try:
            return files.checked_about(path)
        except FileNotFoundError:
            return None
        except files.DamagedFileError as error:
            if path not in self._reported:
                self._reported.add(path)
                log.warning("%s. What it held will be trained or computed again.", error)
            return None

    def save_weights(self, key: str, model: nn.Module, about: About) -> None:
        state = model.state_dict()
        files.save(self.path("weights", key), state, {**about, "digest": files.digest(state)})

    def save_outputs(self, key: str, fingerprint: str, outputs: Tensor, about: About) -> None:
        files.save(self.path("outputs", key, fingerprint), {"outputs": outputs}, {**about, "samples": len(outputs)})

    def files_by_key(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for kind in KINDS:
            for path in sorted((self.root / kind).glob(f"{_KEY}*.safetensors")):
                found.setdefault(path.name[:32], []).append(path)
        return found

    def remove(self, keys: Collection[str]) -> int:
        """Remove these members, except those that a process is working on. Return how many were removed.

        This also removes the temporary files that killed processes left more than a day ago.
        """
        removed = 0
        for key, paths in self.files_by_key().items():
            if key in keys:
                self.create()
                with suppress(Timeout), self.hold(key, wait=False):
                    for path in [*paths, *self.root.glob(f"claims/{key}-*")]:
                        path.unlink()
                    removed += 1
        for kind in KINDS:
            for path in (self.root / kind).glob(".*.partial"):
                if time.time() - path.stat().st_mtime > 24 * 3600:
                    path.unlink()
        return removed


def _has_flock(folder: Path) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


class Checkpoint:
    """The state of some members in training, saved so that at most a minute or an epoch is lost."""

    def __init__(self, store: Store, keys: Sequence[str], trunk: str | None) -> None:
        # The last member's weights are saved last, so its key still finds the file when only some were saved.
        self.path = store.path("checkpoints", keys[-1])
        self.store = store
        self.about: Mapping[str, Any] = {"members": list(keys), "trunk": trunk}
        self.began = self.saved = self.epoch_began = time.monotonic()
        self.earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        """The training time so far, with that of the epochs which interrupted runs finished."""
        return self.earlier_seconds + time.monotonic() - self.began

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> int:
        """Load the saved state, if it is of these members on this trunk. Return the number of finished epochs."""
        about = self.store.about(self.path)
        if not about or about["trunk"] != self.about["trunk"]:
            return 0
        if not set(self.about["members"]) <= set(about["members"]):
            return 0
        tensors = files.load(self.path)[0]
        model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
        for name, parameter in model.named_parameters():
            if f"step/{name}" in tensors:
                # Fused Adam pairs elements by position in memory, so its state needs the parameter's layout.
                state = {
                    k: torch.empty_like(parameter).copy_(tensors[f"{k}/{name}"]) for k in ("exp_avg", "exp_avg_sq")
                }
                optimiser.state[parameter] = {"step": tensors[f"step/{name}"].to(parameter.device), **state}
        self.earlier_seconds = about.get("seconds", 0.0)  # checkpoints of the first release lack it
        log.info("Resuming after epoch %d.", about["finished"])
        return int(about["finished"])

    def after_epoch(self, model: nn.Module, optimiser: torch.optim.Optimizer, finished: int) -> None:
        """Save the state if waiting for one more epoch would put over `CHECKPOINT_SECONDS` of work at risk."""
        now = time.monotonic()
        if (now - self.saved) + (now - self.epoch_began) >= CHECKPOINT_SECONDS:
            tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
            for name, parameter in model.named_parameters():
                tensors |= {f"{key}/{name}": value for key, value in optimiser.state.get(parameter, {}).items()}
            files.save(self.path, tensors, {**self.about, "finished": finished, "seconds": self.seconds})
            self.saved = now
        self.epoch_began = now

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
