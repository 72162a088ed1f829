"""The public classes and functions have docstrings, and the examples in them run."""

import doctest
import inspect

import pytest

from subens_lib import advice, ensemble, estimators, metrics, models
from subens_lib.inference import predictions

CLASSES = [
    ensemble.SubEnsemble,
    estimators.SubEnsembleClassifier,
    estimators.SubEnsembleRegressor,
    advice.Advice,
    predictions.Classification,
    predictions.Regression,
]


def test_public_functions_and_methods_have_docstrings():
    public = {name: getattr(module, name) for module in (metrics, models) for name in module.__all__}
    for owner in CLASSES:
        for name, member in vars(owner).items():
            member = getattr(member, "__func__", member)
            is_ours = isinstance(member, property) or (inspect.isfunction(member) and "subens" in member.__module__)
            if is_ours and not name.startswith("_"):
                public[f"{owner.__name__}.{name}"] = member
    assert "SubEnsemble.load" in public
    assert [name for name, member in public.items() if not member.__doc__] == []


@pytest.mark.parametrize("module", [ensemble, estimators, advice, metrics, models], ids=lambda module: module.__name__)
def test_the_examples_in_docstrings_run(module):
    result = doctest.testmod(module, verbose=False)
    assert result.attempted > 0 and result.failed == 0
