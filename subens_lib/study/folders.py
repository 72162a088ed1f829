"""Where the study, the data and the store are."""

import os
from pathlib import Path

FULLEST_FIRST = ("paper", "modern", "laptop", "quick")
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


def published(name: str, profile: str | None, marker: str) -> Path:
    """The published folder of the experiment `name` that holds the file `marker`: of `profile`, or else the fullest."""
    others: list[str] = []
    for root in (study(), installed()):
        found = {path.parent.name: path for path in sorted(root.glob(f"figures/*/{name}")) if (path / marker).is_file()}
        for wanted in [profile] if profile else [*FULLEST_FIRST, *found]:
            if wanted in found:
                return found[wanted]
        others += found
    what = "members" if marker.startswith("members") else "results"
    raise FileNotFoundError(
        f"{name} has no published {what}{f' for {profile!r}' if profile else ''} "
        f"(published: {', '.join(dict.fromkeys(others)) or 'none'}). Set the parameter profile to train some"
    )


def is_profile_name(results: str | os.PathLike[str]) -> bool:
    """Whether a value of the parameter `results` could name a profile. A path, or a text with a slash, is a folder."""
    return isinstance(results, str) and "/" not in results


def is_packaged(root: Path) -> bool:
    return root == _PACKAGE / "bundled"


def data() -> Path:
    return _cached("SUBENS_DATA", "data")


def store() -> Path:
    return _cached("SUBENS_STORE", "store")


def _cached(variable: str, name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(variable) or cache / "subens" / name).expanduser().resolve()
