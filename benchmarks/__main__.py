"""Run parts of the benchmark. Each part prints one table, and writes it as a CSV file."""

import argparse
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch

from subens_lib.study import folders, provenance

from . import advice, prediction, readers, releases, scaling, sliders, tables, training, untidy

PARTS: dict[str, Callable[[], pd.DataFrame]] = {
    "predict": prediction.measure,
    "checking": prediction.checking,
    "serving": prediction.serving,
    "pretrained": prediction.pretrained,
    "train": training.cached_features,
    "command": releases.heads,
    "sharing": training.shared_batches,
    "cuda": training.cuda_graphs,
    "scaling": scaling.measure,
    "sliders": sliders.measure,
    "advice": advice.measure,
    "readers": readers.measure,
    "tables": tables.regressor,
    "boosting": untidy.beside_boosting,
    "coverage": tables.coverage,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=folders.runs(), help="the tables go to OUT/bench/")
    options = parser.parse_args(arguments)
    folder = options.out / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        table = PARTS[part]()
        hardware = provenance.hardware(torch.device("cuda" if part == "cuda" else "cpu"))
        print(f"\n{part}, on {hardware}, torch {torch.__version__}")
        print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)
        made = {"hardware": hardware, "torch": torch.__version__, "commit": provenance.commit()}
        table.assign(**made).to_csv(folder / f"{part}.csv", index=False)


if __name__ == "__main__":
    main()
