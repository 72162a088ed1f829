"""The estimators' defaults on real tables, and the coverage of conformal sets and intervals."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import ShuffleSplit

from subens_lib import metrics, models
from subens_lib.data.tables import Table, read_csv
from subens_lib.ensemble import SubEnsemble
from subens_lib.estimators import SubEnsembleRegressor
from subens_lib.study import folders
from subens_lib.support.runtime import seeded
from subens_lib.training.recipe import Recipe

TABLES = ("concrete", "power-plant")


def regressor(splits: int = 20, steps: int | None = None) -> pd.DataFrame:
    """Random splits with a tenth to test on, as in Lakshminarayanan et al. (2017). Means and their standard errors."""
    rows = []
    for name in TABLES:
        table = _table(name)
        x, y = table.frame, np.asarray(table.y)
        for seed, (train, test) in enumerate(ShuffleSplit(splits, test_size=0.1, random_state=0).split(x)):
            model = SubEnsembleRegressor(steps=steps, random_state=seed).fit(x.iloc[train], y[train])
            (mean, deviation), truth = model.predict(x.iloc[test], return_std=True), y[test]
            low, high = model.predict_interval(x.iloc[test], 0.9).T
            scores = {
                "rmse": np.sqrt(np.mean((mean - truth) ** 2)),
                "nll": metrics.gaussian_nll(mean, deviation**2, truth),
                "covered_pct": 100 * np.mean((low <= truth) & (truth <= high)),
            }
            rows.append({"table": name, **scores})
    groups = pd.DataFrame(rows).groupby("table")
    return groups.mean().join(groups.sem().add_suffix("_se")).reset_index()


def coverage(splits: int = 20, lengths: tuple[int, ...] = (2, 30, 1000)) -> pd.DataFrame:
    """90% sets and intervals. 400 rows train once, and the others are split again and again to calibrate and test."""
    digits, concrete, rows = load_digits(), _table("concrete"), []
    assert concrete.y is not None
    sets = {
        "digits": (torch.tensor(digits.data).float(), torch.tensor(digits.target)),
        "concrete": (concrete.x, concrete.y),
    }
    for name, (x, y) in sets.items():
        order, task = (
            np.random.default_rng(0).permutation(len(y)),
            "regression" if y.is_floating_point() else "classification",
        )
        (x, x_held), (y, y_held) = x[order].tensor_split([400]), y[order].tensor_split([400])
        for epochs in lengths:
            with seeded(0):
                net = models.mlp(x.shape[1], 2 if task == "regression" else 10, standardise=x)
            ensemble = SubEnsemble(net, 2, 5, x, task=task).fit(x, y, recipe=Recipe(epochs, 64), device="cpu")
            before, shares = _covered(ensemble.predict(x_held), y_held, conformal=False), []
            for own, test in ShuffleSplit(splits, test_size=0.5, random_state=0).split(x_held):
                found = ensemble.calibrate(x_held[own], y_held[own]).predict(x_held[test])
                shares.append(_covered(found, y_held[test], conformal=True))
            rows.append({"data": name, "epochs": epochs, "uncalibrated_pct": before, "conformal_pct": np.mean(shares)})
    return pd.DataFrame(rows)


def _covered(found: Any, y: torch.Tensor, conformal: bool) -> float:
    """Before calibration, only regression has an interval: that of a Gaussian."""
    if not conformal:
        return 100 * metrics.coverage(found.mean, found.variance, y, 0.9) if y.is_floating_point() else np.nan
    if not y.is_floating_point():
        return 100 * float(found.sets(0.9)[torch.arange(len(y)), y].double().mean())
    low, high = found.interval(0.9)
    return 100 * float(((low <= y) & (y <= high)).double().mean())


def _table(name: str) -> Table:
    path = folders.data() / "tables" / f"{name}.csv"
    if not path.exists():
        raise FileNotFoundError(f"this benchmark needs {path}: docs/benchmarks.md says where to get it")
    return read_csv(path)
