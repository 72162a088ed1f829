"""`advise` on MNIST, against the answer from training every (cut, M) in full: the published results."""

import time
from collections.abc import Sequence

import pandas as pd

from subens_lib import models
from subens_lib.advice import advise
from subens_lib.analysis import results
from subens_lib.study import datasets
from subens_lib.support.runtime import seeded

MEMBERS = 5


def measure(budgets: Sequence[float] = (1.5, 2.1, 5.1)) -> pd.DataFrame:
    """`budgets` are multiples of one network's FLOPs. The NLLs are those of the published runs, on the test set."""
    view = results.published("02_mnist").views[0]
    full = view.scores().query("members <= @MEMBERS").set_index(["method", "members"])
    x, y = datasets.load("mnist")[:2]
    with seeded(0):
        net = models.mnist_cnn()
    rows = []
    for budget in budgets:
        flops, began = budget * full["flops"].min(), time.perf_counter()
        table = advise(net, x, y, flops=flops, max_members=MEMBERS, device="cpu").table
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
