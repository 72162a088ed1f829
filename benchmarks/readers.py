"""The readers against the plain library calls that they are built on. The files are synthetic."""

import logging
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from subens_lib.data.images import read_images
from subens_lib.data.tables import read_csv
from subens_lib.support import timing
from subens_lib.support.devices import CPU

PASSES = 57
"""How often `fit` reads a data set, with five members and ten epochs."""


def measure(rows: int = 200_000, photos: int = 20, rounds: int = 5) -> pd.DataFrame:
    dice, found = np.random.default_rng(0), []
    numbers = pd.DataFrame(dice.normal(size=(rows, 20)).round(4)).add_prefix("x")
    untidy = numbers.mask(dice.random(numbers.shape) < 0.01).assign(town=dice.choice(["Oslo", "Lima", "Pune"], rows))
    tables = {
        "numbers": numbers,
        "numbers and classes": numbers.assign(y=np.arange(rows) % 10),
        "text and empty cells": untidy.assign(y=dice.choice(["yes", "no"], rows)),
    }
    logging.disable(logging.WARNING)
    try:
        with TemporaryDirectory() as folder:
            for name, table in tables.items():
                table.to_csv(path := Path(folder, "table.csv"), index=False)
                found.append(_compare(name, partial(read_csv, path), partial(pd.read_csv, path), rounds))
            paths = [Path(folder, "photos", "ab"[i % 2], f"{i}.jpg") for i in range(photos)]
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(dice.integers(256, size=(150, 200, 3), dtype=np.uint8)).resize((4000, 3000)).save(path)
            ours, plain = partial(_as_fit_reads, paths[0].parents[1]), partial(_decode_once, paths)
            found.append(_compare("photos", ours, plain, rounds))
    finally:
        logging.disable(logging.NOTSET)
    return pd.DataFrame(found)


def _compare(name: str, ours: Callable[[], object], plain: Callable[[], object], rounds: int) -> dict[str, object]:
    times = timing.paired({"ours": ours, "plain": plain}, CPU, 0, rounds)
    row = {"file": name, "ms": times["ours"].median(), "time_ratio": (times["ours"] / times["plain"]).median()}
    return row if name == "photos" else row | {"memory_ratio": _peak(ours) / _peak(plain)}


def _peak(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _as_fit_reads(folder: Path) -> None:
    images = read_images(folder)
    for _ in range(PASSES):
        list(images)


def _decode_once(paths: list[Path]) -> None:
    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", (32, 32))
            image.resize((32, 32))
