"""`advise` on MNIST, against the answer from training every (cut, M) in full: the published results."""

import time
from collections.abc import Sequence

import pandas as pd

from ... import models
from ...advice import advise
from ...analysis import results
from ...study import data, datasets
from ...support.runtime import seeded


def measure(budgets: Sequence[float] = (1.5, 2.1, 5.1)) -> pd.DataFrame:
    """`budgets` are multiples of one network's FLOPs. Both NLLs are those of the full runs, on their validation set."""
    view = results.published("02_mnist", "laptop").views[0]
    full = view.scores("validation").set_index(["method", "members"])
    x, y = (tensor[: -data.VALIDATION] for tensor in datasets.load("mnist")[:2])
    with seeded(0):
        net = models.mnist_cnn()
    rows = []
    for budget in budgets:
        flops, began = budget * full["flops"].min(), time.perf_counter()
        table = advise(net, x, y, flops=flops, max_members=view.about["members"], device="cpu").table
        advised = tuple(table.loc[table["recommended"], ["method", "members"]].iloc[0])
        within = full.loc[full["flops"] <= flops, "nll"]
        rows.append(
            {
                "budget": budget,
                "advised": "{}, M = {}".format(*advised),
                "its_nll": within[advised],
                "best": "{}, M = {}".format(*within.idxmin()),
                "best_nll": within.min(),
                "worst_nll": within.max(),
                "s": time.perf_counter() - began,
            }
        )
    return pd.DataFrame(rows)
