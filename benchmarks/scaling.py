"""Time and memory at the usual size, at ten times the members, and at ten times the examples."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from subens_lib import models
from subens_lib.ensemble import SubEnsemble, without_untrained_warning
from subens_lib.runner import Run
from subens_lib.study import experiment
from subens_lib.study.store import Store


def measure(members: int = 15, examples: int = 2000) -> pd.DataFrame:
    rows = []
    for work in (_predict, _experiment):
        for m, n in ((members, examples), (10 * members, examples), (members, 10 * examples)):
            # A process has one peak of memory, so each size gets its own. A spawned one would inherit ours.
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                seconds, megabytes = pool.submit(_watched, work, m, n).result()
            rows.append({"work": work.__name__[1:], "members": m, "examples": n, "s": seconds, "added_mb": megabytes})
    return pd.DataFrame(rows)


def _watched(work: Callable[[int, int], None], members: int, examples: int) -> tuple[float, float]:
    import resource

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)

    work(2, 40)  # loads the libraries
    before, began = peak(), time.perf_counter()
    work(members, examples)
    return time.perf_counter() - began, peak() - before


def _predict(members: int, examples: int) -> None:
    x = torch.randint(256, (examples, 3, 32, 32), dtype=torch.uint8)
    without_untrained_warning(SubEnsemble(models.svhn_vgg(), 1, members, x)).predict(x)


def _experiment(members: int, examples: int) -> None:
    """Training, scoring and tables, on 8 x 8 noise."""
    random = np.random.default_rng(0)
    x, y = random.integers(256, size=(examples, 8, 8), dtype=np.uint8), np.arange(examples) % 10
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "noise.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        settings = {"dataset": str(folder / "noise.npz"), "members": members, "epochs": 1, "device": "cpu"}
        wanted = experiment.from_settings("scaling", settings, folder, "the benchmark")
        Run(wanted, Store(folder / "store")).finish(folder)
