"""scikit-learn estimators: a sub-ensemble of small dense networks, for a table as it is."""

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

LEAST_TO_HOLD_OUT = 30
"""With fewer rows, all are trained on."""
MOST_HELD_OUT = 5000
MOST_EPOCHS = 300
SMOOTHING = 0.02
"""A few validation rows may hold no mistake, and nothing else would then keep a classifier from certainty."""


class _Estimator(BaseEstimator):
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
        """The rows that choose when to stop, and those that calibrate, take no part in anything else."""
        check_consistent_length(frame, y)
        if len(y) < 2:
            raise ValueError("training needs at least 2 rows, not 1 sample")
        seed = int(check_random_state(self.random_state).randint(2**31))
        calibration, validation, training = self._split(np.random.default_rng(seed).permutation(len(y)))
        # The encoding and the scales know nothing of the targets, and treat all rows alike, so all may serve.
        texts = [name for name in frame if isinstance(frame[name].dtype, pd.CategoricalDtype)]
        self.encoding_ = Encoding.learn(frame, Notation(), "X", texts)
        encoded = self.encoding_.apply(frame, "X")
        self.centre_, self.scale_ = _centre_and_scale(encoded)
        x, hidden = self._scaled(encoded), [checks.whole("hidden", width, 1, 100_000) for width in self.hidden]
        with TORCH_STATE, seeded(seed):
            net = models.mlp(x.shape[1], outputs, hidden)
        cut = min(self.cut, len(hidden)) or "DE" if type(self.cut) is int and self.cut > 0 else self.cut
        ensemble = SubEnsemble(net, cut, self.members, x, task=self._task, seed=seed)
        recipe = self._recipe(len(training))
        stopping: dict[str, Any] = {
            "validation": (x[validation], y[validation]),
            "patience": max(5, recipe.epochs // 3),
        }
        ensemble.fit(
            x[training], y[training], recipe=recipe, loss=loss, device="cpu", **stopping if len(validation) else {}
        )
        ensemble.double()  # so that a row's answer does not depend on its batch, to scikit-learn's precision
        self.ensemble_ = ensemble.calibrate(x[calibration], y[calibration]) if len(calibration) else ensemble
        return self

    def _split(self, rows: np.ndarray) -> list[np.ndarray]:
        shares = [
            checks.positive(key, getattr(self, key), or_zero=True)
            for key in ("calibration_fraction", "validation_fraction")
        ]
        if sum(shares) > 0.9:
            raise ValueError("calibration_fraction and validation_fraction may add up to 0.9")
        sizes = [
            min(MOST_HELD_OUT, int(share * len(rows))) if len(rows) >= LEAST_TO_HOLD_OUT else 0 for share in shares
        ]
        return np.split(rows, np.cumsum(sizes))

    def _recipe(self, rows: int) -> Recipe:
        """Counted in steps, since an epoch of a small table is only a few."""
        batch = min(512, max(64, rows // 64))
        steps = 4000 if self.steps is None else checks.whole("steps", self.steps, 1, 10**9)
        epochs = math.ceil(steps / math.ceil(rows / batch))
        return Recipe(min(epochs, MOST_EPOCHS if self.steps is None else 100_000), batch, lr=5e-3)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if X.empty:
                raise ValueError(f"X is empty: its shape is {X.shape}")
        else:
            rows = np.array(X, dtype=object) if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else X
            X = pd.DataFrame(validate_data(self, rows, reset=reset, dtype=None, ensure_all_finite=False))
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        return X.set_axis(list(names), axis=1)

    def _scaled(self, encoded: np.ndarray) -> np.ndarray:
        """Values far out are drawn in, or a long tail would decide the training."""
        return 3 * np.arcsinh((encoded - self.centre_) / self.scale_ / 3)

    def _prediction(self, X: Any, needs_calibration: bool = False) -> Any:
        check_is_fitted(self)
        if needs_calibration and self.ensemble_._calibration is None:
            raise ValueError(
                f"no rows were kept for calibration: it takes {LEAST_TO_HOLD_OUT} rows, and a calibration_fraction"
            )
        return self.ensemble_.predict(self._scaled(self.encoding_.apply(self._frame(X, reset=False), "X")))

    def _target(self, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if np.ndim(np.asarray(y)) == 2 and np.asarray(y).shape[1] > 1:
            raise ValueError("y must be one column: multi-label and several regression targets are not supported")
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any():
            raise ValueError(f"y is empty or NaN at position {pd.isna(y).argmax()}: leave such rows out")
        return y


class SubEnsembleClassifier(ClassifierMixin, _Estimator):
    """`members` heads on a network with the layers `hidden`, cut `cut` layers from its end. docs/files.md has more."""

    _task = "classification"

    def fit(self, X: Any, y: Any) -> Self:
        frame, y = self._frame(X, reset=True), self._target(y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has 1 class, and a classifier needs at least two")
        return self._fit(frame, labels, len(self.classes_), nn.CrossEntropyLoss(label_smoothing=SMOOTHING))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._prediction(X).probs.numpy()

    def predict_set(self, X: Any, level: float = 0.9) -> np.ndarray:
        """(N, classes) of bool: sets that hold the true class with probability `level` or more."""
        return self._prediction(X, needs_calibration=True).sets(level).numpy()


class SubEnsembleRegressor(RegressorMixin, _Estimator):
    """`members` heads on a network with the layers `hidden`, cut `cut` layers from its end. docs/files.md has more."""

    _task = "regression"

    def fit(self, X: Any, y: Any) -> Self:
        frame, y = self._frame(X, reset=True), self._target(y)
        return self._fit(frame, check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), 2, _balanced_nll)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        found = self._prediction(X)
        return (found.mean.numpy(), found.variance.sqrt().numpy()) if return_std else found.mean.numpy()

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """(N, 2): intervals that hold the target with probability `level` or more."""
        return torch.stack(self._prediction(X, needs_calibration=True).interval(level), dim=1).numpy()


def _balanced_nll(outputs: Tensor, targets: Tensor) -> Tensor:
    """Under the plain NLL, a network can excuse a poor mean by a large variance, and stop improving it.

    So each row's gradient is weighted by its deviation (beta-NLL: Seitzer et al., arXiv:2203.09168). The value, which
    chooses when to stop, is the NLL under the best factor on the variance, since calibration will apply one.
    """
    mean, variance = mean_and_variance(outputs)
    weighted = (gaussian_nll(outputs, targets) * variance.detach().sqrt()).mean()
    factor = ((targets - mean).square() / variance).mean().clamp(min=1e-12)
    calibrated = 0.5 * (variance.log().mean() + factor.log() + 1)
    return calibrated.detach() + weighted - weighted.detach()


def _centre_and_scale(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By the quartiles, or if those are one value, by the range. A constant column gets no say."""
    least, low, centre, high, most = np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=0)
    rounding = 4 * np.finfo(np.float32).eps * np.abs(centre)
    is_constant = (most - least <= rounding) & (np.array([len(np.unique(column)) for column in x.T]) <= 5)
    scale = np.where(high - low > 1e-6 * (most - least), (high - low) / 1.35, (most - least) / 2)
    return centre, np.where(is_constant, np.inf, scale)
