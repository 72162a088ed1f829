"""Deep Sub-Ensembles: share the first layers of a network (the trunk), and ensemble only its last layers (the head).

- `SubEnsemble` turns a PyTorch network into an ensemble, and a `Recipe` says how to train it.
- `cut_points` lists where a network can be cut, and `advise` chooses a cut within a budget.
- `SubEnsembleClassifier` and `SubEnsembleRegressor` are scikit-learn estimators for tables.
- `read_csv` and `read_images` read your files.
- `load_outputs` opens the members of an experiment, `metrics` scores them, and `models` has the study's networks.

Each name is imported on first use, so that the command line starts without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import metrics, models
    from .advice import advise
    from .cutting.points import cut_points
    from .data.images import read_images
    from .data.tables import read_csv
    from .ensemble import SubEnsemble
    from .estimators import SubEnsembleClassifier, SubEnsembleRegressor
    from .study.outputs import load_outputs
    from .training.recipe import Recipe

__all__ = [
    "Recipe",
    "SubEnsemble",
    "SubEnsembleClassifier",
    "SubEnsembleRegressor",
    "advise",
    "cut_points",
    "load_outputs",
    "metrics",
    "models",
    "read_csv",
    "read_images",
]

_MODULES = {
    "Recipe": "training.recipe",
    "SubEnsemble": "ensemble",
    "SubEnsembleClassifier": "estimators",
    "SubEnsembleRegressor": "estimators",
    "advise": "advice",
    "cut_points": "cutting.points",
    "load_outputs": "study.outputs",
    "read_csv": "data.tables",
    "read_images": "data.images",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
