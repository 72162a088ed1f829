"""The network as blocks, and which of them each method puts in its head."""

from itertools import pairwise

import pandas as pd
from torch import nn

from ... import cutting
from ..plan import Plan
from .scored import Tables


def tables(plan: Plan) -> Tables:
    points = cutting.cut_points(plan.net, plan.example)
    starts = points[(points["method"] != "") | points["cut"].isin(plan.cuts.values())]
    left = [*starts[["head_flops", "head_parameters"]].to_numpy(), 0]
    own = pd.DataFrame([a - b for a, b in pairwise(left)], columns=["flops", "parameters"])
    blocks = own.assign(
        block=list(starts["cut"]),
        method=[method or cut for method, cut in zip(starts["method"], starts["cut"], strict=True)],
        layers=[_describe(plan.net.get_submodule(name)) for name in starts["cut"]],
    )[["block", "method", "layers", "flops", "parameters"]]
    names = list(blocks["block"])
    heads = [
        {"method": method, "head": ", ".join(names[0 if cut == "DE" else names.index(cut) :])}
        for method, cut in plan.cuts.items()
    ]
    return {"blocks": blocks, "heads": pd.DataFrame(heads)}


def _describe(block: nn.Module) -> str:
    convolutions = [layer.out_channels for layer in block.modules() if isinstance(layer, nn.Conv2d)]
    dense = [f"dense {layer.out_features}" for layer in block.modules() if isinstance(layer, nn.Linear)]
    many = f"{len(convolutions)} x " if len(convolutions) > 1 else ""
    return ", ".join([f"{many}conv {width}" for width in convolutions[-1:]] + dense)
