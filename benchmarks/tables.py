"""The estimators' defaults on real tables, and the coverage of conformal sets and intervals."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits, make_classification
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
    """90% sets and intervals. Some rows train once, and the others are split again and again to calibrate and test."""
    digits, concrete, rows = load_digits(), _table("concrete"), []
    assert concrete.y is not None
    rare_x, rare_y = make_classification(20_000, weights=[0.99], flip_y=0, random_state=0)
    tables = {
        "digits": (torch.tensor(digits.data).float(), torch.tensor(digits.target), 400),
        "imbalanced": (torch.tensor(rare_x).float(), torch.tensor(rare_y), 2000),
        "concrete": (concrete.x, concrete.y, 400),
    }
    for name, (x, y, training_rows) in tables.items():
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(y)))
        x, x_held = x[order].tensor_split([training_rows])
        y, y_held = y[order].tensor_split([training_rows])
        task = "regression" if y.is_floating_point() else "classification"
        for epochs in lengths:
            with seeded(0):
                net = models.mlp(x.shape[1], 2 if task == "regression" else int(y.max()) + 1, standardise=x)
            ensemble = SubEnsemble(net, 2, 5, x, task=task).fit(x, y, recipe=Recipe(epochs, 64), device="cpu")
            row = {"data": name, "epochs": epochs}
            if task == "regression":
                before = ensemble.predict(x_held)
                row["uncalibrated_pct"] = 100 * metrics.coverage(before.mean, before.variance, y_held, 0.9)
            scores = []
            for own, test in ShuffleSplit(splits, test_size=0.5, random_state=0).split(x_held):
                prediction = ensemble.calibrate(x_held[own], y_held[own]).predict(x_held[test])
                scores.append(_conformal_scores(prediction, y_held[test]))
            rows.append(row | pd.DataFrame(scores).mean().to_dict())
    return pd.DataFrame(rows)


def _conformal_scores(prediction: Any, y: torch.Tensor) -> dict[str, float]:
    """The coverage in percent. For sets, also their mean size and the coverage of each class."""
    if y.is_floating_point():
        low, high = prediction.interval(0.9)
        return {"conformal_pct": 100 * float(((low <= y) & (y <= high)).double().mean())}
    sets = prediction.sets(0.9).double()
    covered = 100 * sets[torch.arange(len(y)), y]
    by_class = {f"class_{label}_pct": float(covered[y == label].mean()) for label in y.unique().tolist()}
    return {"conformal_pct": float(covered.mean()), "set_size": float(sets.sum(1).mean()), **by_class}


def _table(name: str) -> Table:
    path = folders.data() / "tables" / f"{name}.csv"
    if not path.exists():
        raise FileNotFoundError(f"this benchmark needs {path}: docs/benchmarks.md says where to get it")
    return read_csv(path)
