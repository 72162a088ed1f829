"""`predict` as a program that runs without this library. It is run, and compared, before it is written."""

import io
import json
import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..data.named import Named, each, tensors_of
from ..support import files
from ..support.proofs import probes
from ..support.runtime import TORCH_STATE, as_input

ABOUT = "subens.json"
"""The key of an ONNX file's metadata, and the name of a `.pt2` file's extra file."""
log = logging.getLogger("subens")
Predict = Callable[[Tensor], object]
Runner = Callable[[Tensor], list[Tensor]]


class _Program(nn.Module):
    def __init__(self, weights: nn.Module, predict: Predict, takes_either: bool) -> None:
        super().__init__()
        self.ensemble, self.predict, self.takes_either = weights, predict, takes_either

    def forward(self, x: Any) -> tuple[Tensor, ...]:
        if self.takes_either:
            # A program cannot branch on its input's type, but 255 + 1 is 0 only in bytes.
            x = x / (1 + 254 * (x[:1, :1, :1, :1] * 0 + 255 + 1 == 0))
        x = Named(x) if isinstance(x, dict) else as_input(x)
        return tuple(vars(self.predict(x)).values())


def export(
    weights: nn.Module, predict: Predict, plain: Predict, example: Tensor, in_bytes: bool, about: Any, path: Path
) -> None:
    """`predict`, which uses `weights`, takes a batch like `example` to a dataclass of tensors. So does `plain`."""
    kind = path.suffix.lower()
    if kind not in (".onnx", ".pt2"):
        raise ValueError(f"the path must end in .onnx or .pt2, not {path.name!r}")
    if kind == ".onnx" and find_spec("onnxscript") is None:
        raise ModuleNotFoundError('ONNX needs the extra `onnx`: run pip install ".[onnx]" in the checkout')
    samples = probes(example)
    if in_bytes and kind == ".onnx":
        samples = [(255 * x).clamp(0, 255).byte() for x in samples]
    # Ones keep the user's data out of the file.
    blank, names = each(samples[0], torch.ones_like), list(vars(plain(example)))
    takes_either = kind == ".pt2" and example.ndim == 4 and example.dtype == torch.float32
    with TORCH_STATE:
        program = _captured(_Program(weights, predict, takes_either).eval(), blank)
        content, run = _as_pt2(program, about) if kind == ".pt2" else _as_onnx(program, blank, names, about)
    if run is not None:
        _prove(run, plain, samples, path)
    files.write_atomically(path, content)


def _captured(program: _Program, x: Any) -> torch.export.ExportedProgram:
    any_rows = {0: torch.export.Dim.DYNAMIC}
    if isinstance(x, Named):
        others = torch.export.Dim.AUTO
        sizes: Any = {name: dict.fromkeys(range(own.ndim), others) | any_rows for name, own in x.tensors.items()}
        x = x.tensors
    else:
        sizes = any_rows
    try:
        captured = torch.export.export(program, (x,), dynamic_shapes=(sizes,))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"torch.export cannot capture this network ({cause}). Use save and load") from error
    for graph in captured.graph_module.modules():
        for node in graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # paths of this machine
    return captured


def _as_pt2(program: torch.export.ExportedProgram, about: Any) -> tuple[bytes, Runner]:
    buffer, module = io.BytesIO(), program.module()
    torch.export.save(program, buffer, extra_files={ABOUT: json.dumps(about)})
    return buffer.getvalue(), lambda x: list(module(x.tensors if isinstance(x, Named) else x))


def _as_onnx(
    program: torch.export.ExportedProgram, x: Tensor, names: list[str], about: Any
) -> tuple[bytes, Runner | None]:
    exported = torch.onnx.export(program, input_names=list(tensors_of(x)), output_names=names, verbose=False)
    assert exported is not None
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # which holds paths of this machine
    exported.model.metadata_props[ABOUT] = json.dumps(about)
    content = exported.model_proto.SerializeToString()
    if find_spec("onnxruntime") is None:
        log.warning("Without onnxruntime, the exported file cannot be compared with the ensemble.")
        return content, None

    def run(batch: Tensor) -> list[Tensor]:
        from onnxruntime import InferenceSession

        feed = {name: tensor.numpy() for name, tensor in tensors_of(batch).items()}
        return [torch.tensor(found) for found in InferenceSession(content).run(names, feed)]

    return content, run


def _prove(run: Runner, plain: Predict, samples: list[Tensor], path: Path) -> None:
    def difference(x: Tensor) -> str | None:
        try:
            found = run(x.clone())
        except Exception as error:  # ONNX Runtime's errors have no common class
            return str(error).strip().partition("\n")[0]
        expected = vars(plain(as_input(x[[0, 0]] if len(x) == 1 else x.clone())))
        scale = float(expected["variance"].max()) if "variance" in expected else 1.0
        for own, (name, tensor) in zip(found, expected.items(), strict=True):
            tensor, margin = tensor[: len(x)].double(), 1e-3 * (scale**0.5 if name == "mean" else scale)
            if own.shape != tensor.shape or not torch.allclose(own.double(), tensor, 1e-5, margin, equal_nan=True):
                return f"its {name} differs"
        return None

    with torch.no_grad():
        for x in samples:
            if cause := difference(x[[0, 1, 0]]):
                raise ValueError(f"{path} was not written, since it would not give what predict gives: {cause}")
        if cause := difference(samples[-1][:1]):
            log.warning("%s needs at least two rows in a batch. With one, %s.", path, cause)
