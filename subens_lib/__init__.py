"""Deep Sub-Ensembles: share a network's trunk and ensemble only its last layers.

The names in `__all__` are the public API (docs/api.md). They load on first use, so that the command line and the
notebooks that only draw tables start without importing torch.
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

_HOMES = {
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
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
