"""`predict` against the plain ways to get the same probabilities. The members are untrained."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from torch import Tensor, nn
from torchvision.models import resnet50

from subens_lib import models
from subens_lib.ensemble import SubEnsemble, without_untrained_warning
from subens_lib.support import timing
from subens_lib.support.devices import CPU

NETWORKS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "svhn": (models.svhn_vgg, 4),
    "cifar10": (models.resnet20, 2),
}
CHECKED: dict[str, tuple[Callable[[], nn.Module], int | str, int]] = {
    "resnet20": (models.resnet20, 1, 32),
    "resnet50": (resnet50, "layer4", 224),
}
"""Each network with its cut and the size of its images."""


def measure(members: int = 15, batches: Sequence[int] = (1, 128), seconds: float = 3, rounds: int = 5) -> pd.DataFrame:
    """Each `vs_` column is the median over the rounds of that way's time over `predict`'s."""
    rows = []
    for name, (build, depth) in NETWORKS.items():
        net, images = build().eval(), torch.rand(max(batches), 3, 32, 32)
        cuts = {f"SE-{k}": without_untrained_warning(SubEnsemble(net, k, members, images)) for k in range(1, depth + 1)}
        deep = without_untrained_warning(SubEnsemble(net, "DE", members, images))
        ways: dict[str, Callable[[Tensor], object]] = {"plain_de": partial(_loop, deep), "fast_de": deep.predict}
        for cut, ensemble in cuts.items():
            ways |= {f"{cut} predict": ensemble.predict, f"{cut} trunk_once": partial(_loop, ensemble)}
            if find_spec("probly"):
                ways[f"{cut} probly"] = _probly(net, int(cut[3:]), members)
        for batch in batches:
            calls = {way: partial(call, images[:batch]) for way, call in ways.items()}
            with torch.no_grad():
                times = timing.paired(calls, CPU, seconds, rounds)
            for cut, ensemble in cuts.items():
                own = times[f"{cut} predict"]
                others = (way for way in times if way.endswith("_de") or (way.startswith(cut) and way != own.name))
                ratios = {f"vs_{way.split()[-1]}": (times[way] / own).median() for way in others}
                row = {"network": name, "cut": cut, "batch": batch, "flop_speedup": deep.flops / ensemble.flops}
                rows.append({**row, "ms": own.median(), **ratios})
    return pd.DataFrame(rows)


def checking(members: int = 5, batches: Sequence[int] = (1, 32), seconds: float = 10) -> pd.DataFrame:
    """What `predict` spends on checking that the weights have not changed. Each time is the least of all rounds."""
    rows = []
    for name, (build, cut, size) in CHECKED.items():
        images = torch.rand(max(batches), 3, size, size)
        ensemble = without_untrained_warning(SubEnsemble(build(), cut, members, images))
        ensemble.predict(images[:1])
        megabytes = sum(tensor.nbytes for tensor in ensemble.state_dict().values()) / 1e6
        for batch in batches:
            x = images[:batch]
            calls = {"predict_ms": partial(ensemble.predict, x), "plain_ms": partial(_loop, ensemble, x)}
            with torch.no_grad():
                times = timing.paired(calls | {"check_ms": ensemble._refresh}, CPU, seconds, 3).min()
            rows.append({"network": name, "weights_mb": megabytes, "batch": batch, **times})
    return pd.DataFrame(rows)


def serving(members: int = 15, seconds: float = 10) -> pd.DataFrame:
    """One input at a time on the SVHN network: SE-1 and SE-2 against DE, each by the same route."""
    if find_spec("onnxruntime") is None:
        raise ValueError('this benchmark needs the extra `onnx`: run pip install ".[onnx]" in the checkout')
    net, x, rows = models.svhn_vgg().eval(), torch.rand(1, 3, 32, 32), []
    ensembles = {cut: without_untrained_warning(SubEnsemble(net, cut, members, x)) for cut in ("SE-1", "SE-2", "DE")}
    routes: dict[str, Callable[..., Callable[[], object]]] = {"predict": lambda own, x: partial(own.predict, x)}
    for route, make in (routes | {"ONNX Runtime": _in_onnx_runtime}).items():
        times = _in_runs({cut: make(ensemble, x) for cut, ensemble in ensembles.items()}, seconds, 20)
        for cut, ensemble in ensembles.items():
            speedups = {
                "flop_speedup": ensembles["DE"].flops / ensemble.flops,
                "speedup": (times["DE"] / times[cut]).median(),
            }
            rows.append({"route": route, "cut": cut, "ms": times[cut].median(), **speedups})
    return pd.DataFrame(rows)


def pretrained(members: int = 5, seconds: float = 10) -> pd.DataFrame:
    """MiniLM, cut at its last layer, against its DE. It needs transformers, and downloads the model."""
    if find_spec("transformers") is None:
        raise ValueError("this benchmark needs transformers: pip install transformers")
    from transformers import AutoModelForSequenceClassification

    net, rows = AutoModelForSequenceClassification.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), []
    for texts, tokens in ((1, 32), (32, 32), (32, 128)):
        words = torch.randint(1000, 20_000, (texts, tokens))
        x = {"input_ids": words, "attention_mask": torch.ones_like(words)}
        shared, deep = (
            without_untrained_warning(SubEnsemble(net, cut, members, x)) for cut in ("bert.encoder.layer.5", "DE")
        )
        times = _in_runs(
            {"shared": partial(shared.predict, x), "DE": partial(deep.predict, x)}, seconds, 10 if texts == 1 else 1
        )
        speedups = {"flop_speedup": deep.flops / shared.flops, "speedup": (times["DE"] / times["shared"]).median()}
        rows.append({"texts": texts, "tokens": tokens, "ms": times["shared"].median(), **speedups})
    return pd.DataFrame(rows)


def _in_runs(calls: dict[str, Callable[[], object]], seconds: float, length: int) -> pd.DataFrame:
    """A turn is several calls, as on a server. One short call by itself would mostly refill the other's cache."""

    def run(call: Callable[[], object]) -> None:
        for _ in range(length):
            call()

    return timing.paired({name: partial(run, call) for name, call in calls.items()}, CPU, seconds) / length


def _in_onnx_runtime(ensemble: SubEnsemble, x: Tensor) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # The sessions take turns, and the idle threads of one would otherwise spin while the next is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with TemporaryDirectory() as folder:
        ensemble.export(path := f"{folder}/ensemble.onnx", example=x)
        return partial(onnxruntime.InferenceSession(path, options).run, None, {"x": x.numpy()})


def _loop(ensemble: SubEnsemble, x: Tensor) -> Tensor:
    features = ensemble.trunk(x)
    return torch.stack([head(features) for head in ensemble.heads]).softmax(-1).mean(0)


def _probly(net: nn.Module, blocks: int, members: int) -> Callable[[Tensor], Tensor]:
    from probly.transformation import subensemble

    built = subensemble(copy.deepcopy(net), num_heads=members, head_layer=blocks).eval()
    return lambda x: torch.stack([member(x) for member in built]).softmax(-1).mean(0)
