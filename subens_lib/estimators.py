"""The scikit-learn estimators, which train a sub-ensemble of small dense networks on a table."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from . import models
from .data.cells import Notation
from .data.encoding import Encoding
from .ensemble import SubEnsemble
from .metrics.pooling import mean_and_variance
from .support import checks
from .support.runtime import TORCH_STATE, seeded
from .training.loop import gaussian_nll
from .training.recipe import Recipe

MIN_ROWS_TO_SPLIT = 30
"""A smaller table is used for training alone, with no validation or calibration rows."""
MAX_HELD_OUT = 5000
MAX_EPOCHS = 300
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

    def _fit(self, frame: pd.DataFrame, y: np.ndarray, outputs: int, loss: Any) -> Self:
        """Encode the table, train on most of its rows, stop early on some others, and calibrate on the rest."""
        check_consistent_length(frame, y)
        if len(y) < 2:
            raise ValueError("training needs at least 2 rows, not 1 sample")
        seed = int(check_random_state(self.random_state).randint(2**31))
        calibration, validation, training = self._split(np.random.default_rng(seed).permutation(len(y)))

        # The encoding and the scaling never see the targets, and treat all rows alike, so they may use every row.
        categorical = [name for name in frame if isinstance(frame[name].dtype, pd.CategoricalDtype)]
        self.encoding_ = Encoding.learn(frame, Notation(), "X", categorical)
        encoded = self.encoding_.apply(frame, "X")
        self.centre_, self.scale_ = _centre_and_scale(encoded)
        x = self._scaled(encoded)

        ensemble = self._untrained_ensemble(x, outputs, seed)
        recipe = self._recipe(len(training))
        early_stopping: dict[str, Any] = {}
        if len(validation):
            early_stopping = {"validation": (x[validation], y[validation]), "patience": max(5, recipe.epochs // 3)}
        ensemble.fit(x[training], y[training], recipe=recipe, loss=loss, device="cpu", **early_stopping)
        # In float32, the prediction for a row would depend on its batch by more than scikit-learn allows.
        ensemble.double()
        if len(calibration):
            ensemble.calibrate(x[calibration], y[calibration])
        self.ensemble_ = ensemble
        return self

    def _split(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split the shuffled row numbers into those for calibration, for validation and for training."""
        calibration = checks.positive("calibration_fraction", self.calibration_fraction, or_zero=True)
        validation = checks.positive("validation_fraction", self.validation_fraction, or_zero=True)
        if calibration + validation > 0.9:
            raise ValueError("calibration_fraction and validation_fraction must add up to 0.9 or less")
        most = MAX_HELD_OUT if len(rows) >= MIN_ROWS_TO_SPLIT else 0
        sizes = [min(most, int(fraction * len(rows))) for fraction in (calibration, validation)]
        return np.split(rows, np.cumsum(sizes))

    def _untrained_ensemble(self, x: np.ndarray, outputs: int, seed: int) -> SubEnsemble:
        hidden = [checks.whole("hidden", width, 1, 100_000) for width in self.hidden]
        with TORCH_STATE, seeded(seed):
            net = models.mlp(x.shape[1], outputs, hidden)
        cut = self.cut
        if type(cut) is int and cut > 0:
            # At least one hidden layer stays in the trunk. A network that has none cannot share anything.
            cut = min(cut, len(hidden)) if hidden else "DE"
        return SubEnsemble(net, cut, self.members, x, task=self._task, seed=seed)

    def _recipe(self, rows: int) -> Recipe:
        """Choose the epochs from the number of steps, because an epoch of a small table has only a few steps."""
        batch = min(512, max(64, rows // 64))
        steps = 4000 if self.steps is None else checks.whole("steps", self.steps, 1, 10**9)
        epochs = math.ceil(steps / math.ceil(rows / batch))
        return Recipe(min(epochs, MAX_EPOCHS if self.steps is None else 100_000), batch, lr=5e-3)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a DataFrame with named columns. `reset` records those columns, as `fit` must."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if X.empty:
                raise ValueError(f"X is empty: its shape is {X.shape}")
        else:
            if isinstance(X, list) and np.asarray(X).dtype.kind == "U":
                X = np.array(X, dtype=object)  # NumPy would turn the numbers beside any text into text.
            X = pd.DataFrame(validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False))
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        return X.set_axis(list(names), axis=1)

    def _scaled(self, encoded: np.ndarray) -> np.ndarray:
        """Standardise the columns, and shrink far values with arcsinh so that they do not dominate training."""
        return 3 * np.arcsinh((encoded - self.centre_) / self.scale_ / 3)

    def _prediction(self, X: Any, needs_calibration: bool = False) -> Any:
        check_is_fitted(self)
        if needs_calibration and self.ensemble_._calibration is None:
            raise ValueError(
                f"no rows were kept for calibration: fit on at least {MIN_ROWS_TO_SPLIT} rows, "
                "with a larger calibration_fraction"
            )
        encoded = self.encoding_.apply(self._frame(X, reset=False), "X")
        return self.ensemble_.predict(self._scaled(encoded))

    def _target(self, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if np.asarray(y).ndim == 2 and np.asarray(y).shape[1] > 1:
            raise ValueError("y must be one column: multi-label and several regression targets are not supported")
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any():
            raise ValueError(f"y is empty or NaN at position {pd.isna(y).argmax()}: leave such rows out")
        return y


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

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the table `X` (N, columns) and its labels `y` (N,), and return the estimator."""
        frame = self._frame(X, reset=True)
        y = self._target(y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has 1 class, and a classifier needs at least two")
        return self._fit(frame, labels, len(self.classes_), nn.CrossEntropyLoss(label_smoothing=LABEL_SMOOTHING))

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
        return self._prediction(X, needs_calibration=True).sets(level).numpy()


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

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the table `X` (N, columns) and its targets `y` (N,), and return the estimator."""
        frame = self._frame(X, reset=True)
        y = check_array(self._target(y), ensure_2d=False, dtype=np.float64, input_name="y")
        return self._fit(frame, y, outputs=2, loss=_beta_nll)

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
        return torch.stack(self._prediction(X, needs_calibration=True).interval(level), dim=1).numpy()


def _beta_nll(outputs: Tensor, targets: Tensor) -> Tensor:
    """The regressor's loss, which follows the beta-NLL of Seitzer et al. (arXiv:2203.09168).

    Under the plain NLL, a network can make up for a poor mean with a large variance, and then stop improving that mean.
    So the gradient of each row is weighted by its predicted standard deviation.

    The value of the loss only decides when to stop. It is the NLL after the variance is multiplied by the best factor,
    because calibration will apply such a factor.
    """
    mean, variance = mean_and_variance(outputs)
    weighted = (gaussian_nll(outputs, targets) * variance.detach().sqrt()).mean()
    factor = ((targets - mean).square() / variance).mean().clamp(min=1e-12)
    calibrated = 0.5 * (variance.log().mean() + factor.log() + 1)
    return calibrated.detach() + weighted - weighted.detach()  # The value of one, with the gradient of the other.


def _centre_and_scale(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and a scale that outliers do not affect.

    The scale comes from the quartiles, or from the range if the quartiles coincide. A constant column gets an infinite
    scale, so that the network sees it as zero.
    """
    lowest, lower_quartile, median, upper_quartile, highest = np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=0)
    full_range = highest - lowest
    quartile_range = upper_quartile - lower_quartile
    # The quartiles of a Gaussian lie 1.35 standard deviations apart.
    scale = np.where(quartile_range > 1e-6 * full_range, quartile_range / 1.35, full_range / 2)
    # A column in float64, such as a time, can have many real values within the rounding of float32.
    has_few_values = np.array([len(np.unique(column)) <= 5 for column in x.T], dtype=bool)
    return median, np.where(models.is_constant(full_range, median) & has_few_values, np.inf, scale)
