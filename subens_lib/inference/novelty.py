"""Adds doubt to the prediction for a row of a table that is unlike the training rows.

A network stays confident far from its data, and so do heads that share a trunk. So the distance is measured directly.
The predicted class or mean never changes, and a row like the training rows gets no added doubt at all.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..data.encoding import Encoding
from ..data.inputs import as_tensor
from ..metrics.pooling import Regressed

UNKNOWN_CELL = 0.5
"""The novelty of a row with an empty cell or a category that training did not have."""
UNKNOWN_SHARE = 0.002
"""At most this share of the training rows may have cells of the kinds that count as unknown."""
MIN_MARGIN = 0.1
_MAX_AXES = 200


@dataclass(frozen=True)
class TrainingRange:
    """The region in which a table's training rows lie. It gives a new row a novelty from 0 (ordinary) to nearly 1.

    The region is a box around the numeric columns, together with a box around their principal axes. The second box
    notices values that are each ordinary, but that do not go together.

    Attributes:
        directions: (columns, K). A row's coordinates in the boxes are `(row - centre) @ directions`.
        centre: (columns,), the mean of the training rows.
        limits: (3, K), the low and the high side of the boxes, and the width of the training rows between them.
        margin: How far outside the boxes an ordinary row may lie, as a multiple of their width.
        fills: (columns,), the number that stands for an empty cell, where training had none. Elsewhere it is NaN.
        categories: (columns, G). It marks the columns of each of G text columns, one of which should be 1.
        targets: (2,), the mean and the variance of the targets, for regression.
        is_shrunk: Whether the inputs were shrunk by `3 * arcsinh(x / 3)`, as an estimator's are. That is undone here.
    """

    directions: Tensor
    centre: Tensor
    limits: Tensor
    margin: Tensor
    fills: Tensor
    categories: Tensor
    targets: Tensor
    is_shrunk: Tensor

    @classmethod
    def learn(cls, inputs: Any, y: Any, encoding: Encoding, empty_row: Any, is_shrunk: bool = False) -> Self:
        """Measure the training rows, which `encoding` made. `empty_row` is what a row of empty cells becomes."""
        x = as_tensor(inputs, "x").cpu()
        numeric = encoding.numeric
        values = _unshrunk(x[:, numeric].double(), torch.tensor(is_shrunk))
        values = _without_strays(values)
        centre = torch.zeros(x.shape[1], dtype=torch.float64)
        centre[numeric] = values.mean(0)
        size = centre[numeric].abs()
        scale = (values - centre[numeric]).square().mean(0).sqrt()
        scale = torch.where(scale > 1e-12 * size, scale, 1e-9 * (size + 1))  # Any change in a constant is large.
        scaled = (values - centre[numeric]) / scale
        axes = torch.eye(len(numeric), dtype=torch.float64)
        if 1 < len(numeric) <= min(_MAX_AXES, len(x) / 10):
            axes = torch.cat([axes, torch.linalg.eigh(scaled.T @ scaled).eigenvectors], dim=1)
        directions = torch.zeros(x.shape[1], axes.shape[1], dtype=torch.float64)
        directions[numeric] = axes / scale[:, None]

        # One half of the rows shows how far ordinary rows lie outside the boxes of the other half.
        coordinates = scaled @ axes
        distances = _distance(
            coordinates[::2][:100_000], _limits(coordinates[1::2] if len(values) > 1 else coordinates)
        )
        margin = distances.quantile(0.99, interpolation="lower").clamp(min=MIN_MARGIN)

        # A kind of cell is unknown if training had none of it, or next to none.
        texts = [place for column, place in encoding.places() if column.fill is None]
        categories = torch.zeros(x.shape[1], len(texts), dtype=torch.float64)
        for number, place in enumerate(texts):
            categories[place, number] = 1
        fills = torch.full_like(centre, torch.nan)
        fills[numeric] = as_tensor(empty_row, "x")[0, numeric].double()
        counts = torch.cat([(x.float() == fills.float()).sum(0), (x @ categories.to(x.dtype) == 0).sum(0)])
        rarest_first = counts.argsort()
        is_ordinary = (counts[rarest_first].cumsum(0) > UNKNOWN_SHARE * len(x))[rarest_first.argsort()]
        fills[is_ordinary[: len(fills)]] = torch.nan
        categories = categories[:, ~is_ordinary[len(fills) :]]

        variance, mean = torch.var_mean(as_tensor(y, "y").cpu().double(), correction=0)
        targets = torch.stack([mean, variance])
        return cls(
            directions, centre, _limits(coordinates), margin, fills, categories, targets, torch.tensor(is_shrunk)
        )

    def novelty(self, x: Tensor) -> Tensor:
        """Return the novelty (N,) of encoded rows. It is about 0.6 at half the boxes' width beyond the margin."""
        x = x.cpu().double()
        coordinates = (_unshrunk(x, self.is_shrunk) - self.centre) @ self.directions
        beyond = (_distance(coordinates, self.limits) - self.margin).clamp(0, 1)
        is_unknown = torch.cat([x.float() == self.fills.float(), x @ self.categories == 0], dim=1).any(1)
        return torch.maximum(1 - torch.exp(-4 * beyond * beyond), UNKNOWN_CELL * is_unknown)

    def add_doubt(self, pooled: Any, novelty: Tensor) -> Any:
        """Return a pooled prediction that is less sure, in proportion to each row's `novelty` (N,).

        The probabilities move towards equal ones. The variance grows by the novelty times the squared error that is
        to be expected if the row says nothing about its target. What is added counts as epistemic uncertainty.
        """
        if isinstance(pooled, Regressed):
            mean, variance = self.targets.to(pooled.mean)
            added = novelty.to(pooled.mean) * (variance + (pooled.mean - mean).square())
            return replace(
                pooled, variance=pooled.variance + added, epistemic_variance=pooled.epistemic_variance + added
            )
        share = novelty.to(pooled.probs)
        probs = (1 - share[:, None]) * pooled.probs + share[:, None] / pooled.probs.shape[1]
        entropy = -(probs * probs.clamp(min=torch.finfo(probs.dtype).tiny).log()).sum(1)
        added = (entropy - pooled.entropy) * (share > 0)
        return replace(
            pooled, probs=probs, entropy=pooled.entropy + added, mutual_information=pooled.mutual_information + added
        )


def _unshrunk(x: Tensor, is_shrunk: Tensor) -> Tensor:
    return torch.where(is_shrunk, 1.5 * ((x / 3).exp() - (-x / 3).exp()), x)  # ONNX Runtime has no sinh in float64.


def _without_strays(values: Tensor) -> Tensor:
    """Leave out the few rows with a value far from all others, such as a sensor's 0. They would stretch the box."""
    low, high = torch.from_numpy(np.quantile(values.numpy(), [0.01, 0.99], axis=0)) if values.numel() else (0, 0)
    is_stray = ((torch.maximum(low - values, values - high) > 3 * (high - low)) & (high > low)).any(1)
    return values if is_stray.double().mean() > 0.02 else values[~is_stray]


def _limits(coordinates: Tensor) -> Tensor:
    """Return the sides of the box, and the width of the rows. They are rounded, so that no row's value is stored.

    New rows overshoot a long tail further than a short one. So each side lies one more tail's length outside the rows.
    """
    lowest, low, high, highest = np.quantile(coordinates.numpy(), [0, 0.05, 0.95, 1], axis=0)
    return torch.from_numpy(np.stack([2 * lowest - low, 2 * highest - high, highest - lowest]).round(1))


def _distance(coordinates: Tensor, limits: Tensor) -> Tensor:
    """Return how far each row lies outside the box, as a multiple of the rows' width or of one standard deviation."""
    low, high, width = limits
    outside = torch.maximum(low - coordinates, coordinates - high) / width.clamp(min=1)
    # Along a side without width, every change would be infinitely far. Sparse columns make such changes ordinary.
    outside = torch.where(width > 0.25, outside, outside.clamp(max=0.6))
    return torch.nn.functional.pad(outside, (1, 0)).amax(1)  # The padding makes it 0 inside the box.
