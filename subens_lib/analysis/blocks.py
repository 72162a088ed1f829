"""The network as blocks, and which of them each method puts in its head."""

import pandas as pd

from ..study.outputs import Outputs
from .pools import Tables


def tables(outputs: Outputs) -> Tables:
    starts = {ensemble.method: ensemble.block for ensemble in outputs.largest if ensemble.method != "Wider"}
    points = pd.DataFrame(outputs.description["points"])
    points = points[(points["method"] != "") | points["cut"].isin(starts.values())]
    from_here_on = points[["head_flops", "head_parameters"]]
    own = from_here_on - from_here_on.shift(-1, fill_value=0)
    blocks = {
        "block": points["cut"],
        "method": points["method"].where(points["method"] != "", points["cut"]),
        "layers": points["layers"],
        "flops": own["head_flops"],
        "parameters": own["head_parameters"],
    }
    names = list(points["cut"])
    heads = [{"method": method, "head": ", ".join(names[names.index(block) :])} for method, block in starts.items()]
    return {"blocks": pd.DataFrame(blocks), "heads": pd.DataFrame(heads)}
