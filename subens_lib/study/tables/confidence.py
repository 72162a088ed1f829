"""What is gained by answering only when confident."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from . import quality
from .intervals import Comparison
from .scored import Scored, Tables, seed_means

THRESHOLDS = torch.tensor([*range(0, 100, 5), 97, 98, 99], dtype=torch.float64) / 100
COVERAGES = np.arange(1, 21) / 20


def tables(scored: Scored) -> Tables:
    labels, kept, risks, comparison = scored.plan.data.sets["test"].y, [], [], Comparison()
    for method in scored.plan.methods:
        sets = zip(scored.growing(method, "test"), scored.growing(method, "ood"), strict=True)
        for m, (inside, outside) in enumerate(sets, start=1):
            which = {"method": method.method, "members": m}
            confidence, guess = inside.probs.max(1)
            right, stays = guess == labels, confidence > THRESHOLDS[:, None]
            slips = outside.probs.amax(1) > THRESHOLDS[:, None]
            comparison.add(method, m, "mean_accuracy_pct", *_mean_accuracy(right, stays, slips))
            counts = {
                "kept_id": stays.sum(1),
                "kept_ood": slips.sum(1),
                "right": (stays & right).sum(1),
            }
            kept.append(pd.DataFrame({**which, "threshold": THRESHOLDS, **counts}))
            mistakes = (~right[confidence.argsort(descending=True, stable=True)]).cumsum(0).numpy()
            answered = np.ceil(COVERAGES * len(labels)).astype(int).clip(1, len(labels))
            risk = 100 * mistakes[answered - 1] / answered
            risks.append(pd.DataFrame({**which, "coverage": COVERAGES, "error_pct": risk}))
    table = seed_means(kept, ["method", "members", "threshold"])
    # Every answer on an OOD example is wrong. Where nothing is kept, there is no accuracy.
    table["accuracy"] = table.pop("right") / (table["kept_id"] + table["kept_ood"])
    return {
        "confidence": table,
        "risk": seed_means(risks, ["method", "members", "coverage"]),
        "reliability": quality.details(scored)["reliability"],
        "differences": comparison.table(),
    }


def _mean_accuracy(right: Tensor, stays: Tensor, slips: Tensor) -> list[Tensor]:
    """The curve's mean height for thresholds from 0.5 to 0.9, plus each example's first-order effect on it."""
    stays, slips = (kept[(THRESHOLDS >= 0.5) & (THRESHOLDS <= 0.9)].double() for kept in (stays, slips))
    total = (stays.sum(1) + slips.sum(1)).clamp(min=1)[:, None]
    accuracy = (stays * right).sum(1, keepdim=True) / total
    effects = [(own / total).mean(0) * own.shape[1] for own in (stays * (right.double() - accuracy), -slips * accuracy)]
    return [100 * (accuracy.mean() + effect - effect.mean()) for effect in effects]
