"""The scikit-learn estimators, which train a sub-ensemble of small dense networks on a table."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from . import models
from .data import schema, screening, splitting, targets
from .data.cells import Cells, Notation, text_of
from .data.features import MUTED, Features
from .ensemble import SubEnsemble
from .inference.novelty import TrainingRange
from .metrics.conformal import rows_needed
from .metrics.pooling import mean_and_variance
from .support import checks
from .support.runtime import TORCH_STATE, seeded
from .training.loop import gaussian_nll
from .training.recipe import Recipe

MAX_EPOCHS = 300
CLEAR_GAIN = 0.02
"""Inputs that seem unrelated to the target are used only if they lower the validation loss by more than this."""
LABEL_SMOOTHING = 0.02
"""A small validation set may contain no mistake. Without smoothing, the classifier would then become certain."""


class _Estimator(BaseEstimator):
    """What the classifier and the regressor have in common."""

    _task: ClassVar[str]

    def __init__(
        self,
        members: int = 5,
        cut: int | str = 3,
        hidden: Sequence[int] = (128, 128, 128),
        steps: int | None = None,
        validation_fraction: float = 0.1,
        calibration_fraction: float = 0.1,
        random_state: Any = None,
    ) -> None:
        """Store the parameters. They are checked by `fit`.

        Args:
            members: M, the number of heads.
            cut: The number of layers in each head, including the output layer. At least one hidden layer stays shared.
                "DE" gives a deep ensemble, which shares nothing.
            hidden: The width of each hidden layer.
            steps: The most training steps for each member. The default is 4,000, or 300 epochs if that is fewer.
            validation_fraction: The share of rows on which each member chooses its best epoch.
            calibration_fraction: The share of rows that calibrate the uncertainty. Each of these two parts has at most
                5,000 rows, and a table of under 30 rows has neither.
            random_state: A seed or a NumPy `RandomState`, for the split, the weights and the batches.
        """
        self.members = members
        self.cut = cut
        self.hidden = hidden
        self.steps = steps
        self.validation_fraction = validation_fraction
        self.calibration_fraction = calibration_fraction
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    def _fit(self, X: Any, y: Any, groups: Any, loss: Any) -> Self:
        """Encode the table, train on most of its rows, stop early on some others, and calibrate on the rest."""
        self.__dict__.pop("ensemble_", None)  # If this fit fails, the old ensemble must not meet the new encoding.
        frame = self._frame(X, reset=True)
        target = self._target(y)
        check_consistent_length(frame, target, groups)
        targets.refuse_totals(frame if self._task == "classification" else frame.assign(_target=target.array), "X")
        rows, y, outputs = self._read_targets(pd.DataFrame(index=range(len(frame))), target)
        frame = frame.iloc[rows.index]
        if len(y) < 2:
            raise ValueError("training needs at least 2 rows, not 1 sample")

        seed = int(check_random_state(self.random_state).randint(2**31))
        fractions = [
            checks.positive(name, getattr(self, name), or_zero=True)
            for name in ("calibration_fraction", "validation_fraction")
        ]
        if sum(fractions) > 0.9:
            raise ValueError("calibration_fraction and validation_fraction must add up to 0.9 or less")
        own_groups = None if groups is None else column_or_1d(np.asarray(groups))[rows.index]
        self.features_ = features = Features()
        x = features.learn(frame)
        split = splitting.split(x, y, own_groups, fractions, seed)
        if (with_means := features.learn_means(frame, y, split.training)) is not None:
            x = with_means

        def trained(inputs: np.ndarray, members: int) -> SubEnsemble:
            recipe = self._recipe(len(split.training))
            options: dict[str, Any] = {"recipe": recipe, "loss": loss, "device": "cpu"}
            if len(split.validation):
                options["validation"] = inputs[split.validation], y[split.validation]
                options["patience"] = max(5, recipe.epochs // 3)
            untrained = self._untrained_ensemble(inputs, outputs, members, seed)
            return untrained.fit(inputs[split.training], y[split.training], **options)

        # A column can matter only together with another, which the screening misses. So one member tries both ways.
        tested = np.random.default_rng(seed).permutation(split.training)[: screening.MAX_ROWS]
        if len(split.validation) and (unrelated := screening.unrelated_inputs(x[tested], y[tested], features.encoding)):
            muted = x.copy()
            muted[:, unrelated] *= MUTED
            if _lowest_loss(trained(muted, 1)) < _lowest_loss(trained(x, 1)) + CLEAR_GAIN:
                x, features.muted = muted, unrelated

        ensemble = trained(x, self.members)
        # In float32, the prediction for a row would depend on its batch by more than scikit-learn allows.
        ensemble.double()
        if len(split.calibration):
            ensemble.calibrate(x[split.calibration], y[split.calibration])
        empty_row = features.scaled(features.encoding.empty_row())
        seen = split.training
        ensemble._range = TrainingRange.learn(x[seen], y[seen], features.encoding, empty_row, is_shrunk=True)
        self.calibration_groups_ = split.calibration_groups
        self.ensemble_ = ensemble
        return self

    def _read_targets(self, rows: pd.DataFrame, target: pd.Series) -> tuple[pd.DataFrame, np.ndarray, int]:
        """Return the `rows` that have a target, their targets as numbers, and the number of the network's outputs."""
        raise NotImplementedError

    def _untrained_ensemble(self, x: np.ndarray, outputs: int, members: int, seed: int) -> SubEnsemble:
        hidden = [checks.whole("hidden", width, 1, 100_000) for width in self.hidden]
        with TORCH_STATE, seeded(seed):
            net = models.mlp(x.shape[1], outputs, hidden)
        cut = self.cut
        if isinstance(cut, Integral) and not isinstance(cut, bool) and cut > 0:
            # At least one hidden layer stays in the trunk. A network that has none cannot share anything.
            cut = min(int(cut), len(hidden)) if hidden else "DE"
        return SubEnsemble(net, cut, members, x, task=self._task, seed=seed)

    def _recipe(self, rows: int) -> Recipe:
        """Choose the epochs from the number of steps, because an epoch of a small table has only a few steps."""
        batch = min(512, max(64, rows // 64))
        steps = 4000 if self.steps is None else checks.whole("steps", self.steps, 1, 10**9)
        epochs = math.ceil(steps / math.ceil(rows / batch))
        return Recipe(min(epochs, MAX_EPOCHS if self.steps is None else 100_000), batch, lr=5e-3)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a DataFrame with named columns. `reset` records those columns, as `fit` must."""
        if isinstance(X, pd.DataFrame):
            # scikit-learn compares only names that are text. Names such as 2019 must be compared too.
            if not reset and not hasattr(self, "feature_names_in_") and set(X.columns) == set(range(X.shape[1])):
                X = X.sort_index(axis=1)
            X = X.set_axis(schema.of(X).columns or X.columns, axis=1)
            validate_data(self, X, reset=reset, skip_check_array=True)
            if X.empty:
                raise ValueError(f"X is empty: its shape is {X.shape}")
        else:
            if isinstance(X, list) and np.asarray(X).dtype.kind == "U":
                X = np.array(X, dtype=object)  # NumPy would turn the numbers beside any text into text.
            X = pd.DataFrame(validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False))
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        return X.set_axis(list(names), axis=1)

    def _prediction(self, X: Any, level: float | None = None) -> Any:
        """Predict for `X`. If the `level` of a set or an interval is given, check that it can be promised."""
        check_is_fitted(self)
        if level is not None and self.ensemble_._calibration is None:
            raise ValueError(
                f"no rows were kept for calibration: fit on at least {splitting.MIN_ROWS} different rows, "
                "with a larger calibration_fraction"
            )
        groups = self.calibration_groups_
        if level is not None and groups and groups < rows_needed(level):
            raise ValueError(
                f"only {groups} groups were kept for calibration, which is enough for a level of up to "
                f"{math.floor(100 * groups / (groups + 1)) / 100}. Use more groups, or a larger calibration_fraction"
            )
        return self.ensemble_.predict(self.features_.apply(self._frame(X, reset=False)))

    def _target(self, y: Any) -> pd.Series:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if np.asarray(y).ndim == 2 and np.asarray(y).shape[1] > 1:
            raise ValueError("y must be one column: multi-label and several regression targets are not supported")
        if isinstance(y, pd.Series):
            return y.reset_index(drop=True).rename("y")
        return pd.Series(column_or_1d(y, warn=True), name="y")


class SubEnsembleClassifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier that trains and calibrates a sub-ensemble of dense networks, on the CPU.

    `X` is an array or a DataFrame, which may contain text, booleans, dates and empty cells. The parameters are
    described under `__init__`.

    Attributes:
        classes_: The C sorted labels that `fit` saw.
        ensemble_: The trained `SubEnsemble`, which takes the encoded and scaled columns.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> SubEnsembleClassifier(steps=50).fit(X, y).predict_proba(X[:5]).shape
        (5, 3)
    """

    _task = "classification"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on the table `X` (N, columns) and its labels `y` (N,), and return the estimator.

        `groups` (N,) says which rows belong together, such as those of one patient. A group is never divided between
        training, validation and calibration. Rows without a target are left out.
        """
        return self._fit(X, y, groups, nn.CrossEntropyLoss(label_smoothing=LABEL_SMOOTHING))

    def _read_targets(self, rows: pd.DataFrame, target: pd.Series) -> tuple[pd.DataFrame, np.ndarray, int]:
        if schema.is_text(target):
            names = sorted(targets.classes_of(target, exact=isinstance(target.dtype, pd.CategoricalDtype)))
            rows, labels = targets.split_off(rows, target, names, Notation(), "y")
            self.classes_ = np.array(names, dtype=object)
        else:
            rows = rows[target.notna()]
            values = np.asarray(target.dropna().infer_objects())
            if not len(values):
                raise ValueError("y is empty or NaN in every row")
            check_classification_targets(values)
            self.classes_, labels = np.unique(values, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has 1 class, and a classifier needs at least two")
        return rows, labels, len(self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X` and `y`. As in `fit`, a label may be spelt in any case, and "?" is no label."""
        cells = Cells(self._target(y))
        labels = cells.positions([text_of(name) for name in self.classes_.tolist()], as_numbers=True)
        counts = (labels >= 0) | np.isin(cells.codes, cells.filled().index)
        weights = counts if sample_weight is None else counts * np.asarray(sample_weight)
        return float(accuracy_score(labels, self.predict_proba(X).argmax(1), sample_weight=weights))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest label (N,) for each row of `X` (N, columns)."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities (N, C) for `X` (N, columns), in the order of `classes_`."""
        return self._prediction(X).probs.numpy()

    def predict_set(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Return conformal sets for `X` (N, columns), which contain the true class with probability `level` or more.

        The result is (N, C) of bool, in the order of `classes_`. It is True for the classes in each row's set.
        """
        return self._prediction(X, level).sets(level).numpy()


class SubEnsembleRegressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor that trains and calibrates a sub-ensemble of dense networks, on the CPU.

    `X` is an array or a DataFrame, which may contain text, booleans, dates and empty cells. The parameters are
    described under `__init__`.

    Attributes:
        ensemble_: The trained `SubEnsemble`, which takes the encoded and scaled columns.

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> SubEnsembleRegressor(steps=50).fit(X, y).predict_interval(X[:5], level=0.9).shape
        (5, 2)
    """

    _task = "regression"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on the table `X` (N, columns) and its targets `y` (N,), and return the estimator.

        `groups` (N,) says which rows belong together, such as those of one patient. A group is never divided between
        training, validation and calibration. Rows without a target are left out.
        """
        return self._fit(X, y, groups, _beta_nll)

    def _read_targets(self, rows: pd.DataFrame, target: pd.Series) -> tuple[pd.DataFrame, np.ndarray, int]:
        return *targets.split_off(rows, target, None, Notation(), "y"), 2

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean (N,) for `X` (N, columns). With `return_std`, also return the standard deviation (N,)."""
        prediction = self._prediction(X)
        if return_std:
            return prediction.mean.numpy(), prediction.variance.sqrt().numpy()
        return prediction.mean.numpy()

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Return conformal intervals for `X` (N, columns), which contain the target with probability `level` or more.

        The result is (N, 2), with the lower and the upper end of each interval.
        """
        return torch.stack(self._prediction(X, level).interval(level), dim=1).numpy()


def _lowest_loss(ensemble: SubEnsemble) -> float:
    assert ensemble.history is not None
    return float(ensemble.history["validation_loss"].min())


def _beta_nll(outputs: Tensor, y: Tensor) -> Tensor:
    """The regressor's loss, which follows the beta-NLL of Seitzer et al. (arXiv:2203.09168).

    Under the plain NLL, a network can make up for a poor mean with a large variance, and then stop improving that mean.
    So the gradient of each row is weighted by its predicted standard deviation.

    The value of the loss only decides when to stop. It is the NLL after the variance is multiplied by the best factor,
    because calibration will apply such a factor.
    """
    mean, variance = mean_and_variance(outputs)
    weighted = (gaussian_nll(outputs, y) * variance.detach().sqrt()).mean()
    factor = ((y - mean).square() / variance).mean().clamp(min=1e-12)
    calibrated = 0.5 * (variance.log().mean() + factor.log() + 1)
    return calibrated.detach() + weighted - weighted.detach()  # The value of one, with the gradient of the other.
