"""`predict` against the plain ways to get the same probabilities. The members are untrained."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

import pandas as pd
import torch
from torch import Tensor, nn

from ... import models
from ...ensemble import SubEnsemble
from ...support import timing

NETWORKS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "svhn": (models.svhn_vgg, 4),
    "cifar10": (models.resnet20, 2),
}


def measure(members: int = 15, batches: Sequence[int] = (1, 128), seconds: float = 3, rounds: int = 5) -> pd.DataFrame:
    """Each `vs_` column is the median over the rounds of that way's time over `predict`'s."""
    rows = []
    for name, (build, depth) in NETWORKS.items():
        net, images = build().eval(), torch.rand(max(batches), 3, 32, 32)
        cuts = {f"SE-{k}": SubEnsemble(net, k, members, images) for k in range(1, depth + 1)}
        deep = SubEnsemble(net, "DE", members, images)
        ways: dict[str, Callable[[Tensor], object]] = {"plain_de": partial(_loop, deep), "fast_de": deep.predict}
        for cut, ensemble in cuts.items():
            ways |= {f"{cut} predict": ensemble.predict, f"{cut} trunk_once": partial(_loop, ensemble)}
            if find_spec("probly"):
                ways[f"{cut} probly"] = _probly(net, int(cut[3:]), members)
        for batch in batches:
            calls = {way: partial(call, images[:batch]) for way, call in ways.items()}
            with torch.no_grad():
                times = timing.paired(calls, torch.device("cpu"), seconds, rounds)
            for cut, ensemble in cuts.items():
                own = times[f"{cut} predict"]
                others = (way for way in times if way.endswith("_de") or (way.startswith(cut) and way != own.name))
                ratios = {f"vs_{way.split()[-1]}": (times[way] / own).median() for way in others}
                row = {"network": name, "cut": cut, "batch": batch, "flop_speedup": deep.flops / ensemble.flops}
                rows.append({**row, "ms": own.median(), **ratios})
    return pd.DataFrame(rows)


def _loop(ensemble: SubEnsemble, x: Tensor) -> Tensor:
    features = ensemble.trunk(x)
    return torch.stack([head(features) for head in ensemble.heads]).softmax(-1).mean(0)


def _probly(net: nn.Module, blocks: int, members: int) -> Callable[[Tensor], Tensor]:
    from probly.transformation import subensemble

    built = subensemble(copy.deepcopy(net), num_heads=members, head_layer=blocks).eval()
    return lambda x: torch.stack([member(x) for member in built]).softmax(-1).mean(0)
