"""Times several calls in turn, so that a busy moment on the machine slows them all alike."""

import time
from collections.abc import Callable, Mapping

import pandas as pd
import torch


def paired(
    calls: Mapping[str, Callable[[], object]], device: torch.device, seconds: float, rounds: int = 5
) -> pd.DataFrame:
    """Return milliseconds, with a column per call and a row per round. It runs at least `rounds` and `seconds`."""

    def timed(call: Callable[[], object]) -> float:
        began = time.perf_counter()
        call()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return 1000 * (time.perf_counter() - began)

    for call in calls.values():
        timed(call)
    rows: list[dict[str, float]] = []
    deadline = time.perf_counter() + seconds
    while len(rows) < rounds or time.perf_counter() < deadline:
        rows.append({name: timed(call) for name, call in calls.items()})
    return pd.DataFrame(rows)
