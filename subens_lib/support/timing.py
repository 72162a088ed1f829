"""Timings that can be compared: the calls take turns, so that a busy moment slows them all alike."""

import time
from collections.abc import Callable, Mapping

import pandas as pd
import torch


def paired(
    calls: Mapping[str, Callable[[], object]], device: torch.device, seconds: float, rounds: int = 5
) -> pd.DataFrame:
    """Milliseconds, with a column per call and a row per round: at least `rounds`, and more until `seconds` are up."""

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
