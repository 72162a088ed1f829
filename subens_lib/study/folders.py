"""Where the study, the data and the store are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def installed() -> Path:
    """The study that came with the package: inside it in a wheel, beside it in a checkout."""
    return _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def study(start: Path | None = None) -> Path:
    """The nearest folder that holds `notebooks/`, at or above `start` or the working folder; else the installed one."""
    origins = [origin.resolve() for origin in (start, Path.cwd()) if origin is not None]
    above = (folder for origin in origins for folder in (origin, *origin.parents))
    return next((folder for folder in above if (folder / "notebooks").is_dir()), installed())


def runs(start: Path | None = None) -> Path:
    """Where results go unless the user says otherwise."""
    root = study(start)
    return (Path.cwd() if is_packaged(root) else root) / "runs"


def is_packaged(root: Path) -> bool:
    return root == _PACKAGE / "bundled"


def data() -> Path:
    return _cached("SUBENS_DATA", "data")


def store() -> Path:
    return _cached("SUBENS_STORE", "store")


def _cached(variable: str, name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(variable) or cache / "subens" / name).expanduser().resolve()
