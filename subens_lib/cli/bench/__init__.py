"""`subens bench`: the measurements of docs/benchmarks.md. Each part gives one table."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch

from ...study import provenance
from ...support import checks
from . import advice, prediction, readers, scaling, sliders, tables, training

PARTS: dict[str, Callable[[], pd.DataFrame]] = {
    "predict": prediction.measure,
    "serving": prediction.serving,
    "pretrained": prediction.pretrained,
    "train": training.cached_features,
    "sharing": training.shared_batches,
    "cuda": training.cuda_graphs,
    "scaling": scaling.measure,
    "sliders": sliders.measure,
    "advice": advice.measure,
    "readers": readers.measure,
    "tables": tables.regressor,
    "coverage": tables.coverage,
}


def run(parts: list[str], folder: Path) -> None:
    for part in parts:
        checks.one_of("a part of the benchmark", part, PARTS)
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts:
        table = PARTS[part]()
        hardware = provenance.hardware(torch.device("cuda" if part == "cuda" else "cpu"))
        print(f"\n{part}, on {hardware}, torch {torch.__version__}")
        print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)
        made = {"hardware": hardware, "torch": torch.__version__, "commit": provenance.commit()}
        table.assign(**made).to_csv(folder / f"{part}.csv", index=False)
