"""Writes `predict` as a program that runs without this library, after checking it against the ensemble."""

import io
import json
import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..data.named import NamedTensors, each, tensors_of
from ..support import files
from ..support.equivalence import probe_inputs
from ..support.runtime import TORCH_STATE, as_input

METADATA_KEY = "subens.json"
"""The key of an ONNX file's metadata, and the name of a `.pt2` file's extra file."""
log = logging.getLogger("subens")
Predict = Callable[[Tensor], object]
Runner = Callable[[Tensor], list[Tensor]]


class _Program(nn.Module):
    """A module that returns the tensors of a prediction as a tuple, which is what `torch.export` needs."""

    def __init__(self, weights: nn.Module, predict: Predict, takes_bytes_too: bool) -> None:
        super().__init__()
        self.ensemble = weights
        self.predict = predict
        self.takes_bytes_too = takes_bytes_too

    def forward(self, x: Any) -> tuple[Tensor, ...]:
        if self.takes_bytes_too:
            # Bytes must be divided by 255, and floats by 1. An exported program cannot branch on the type of its
            # input, so it recognises bytes by their overflow: 255 + 1 is 0 only in that type.
            is_bytes = x[:1, :1, :1, :1] * 0 + 255 + 1 == 0
            x = x / (1 + 254 * is_bytes)
        x = NamedTensors(x) if isinstance(x, dict) else as_input(x)
        return tuple(vars(self.predict(x)).values())


def export(
    weights: nn.Module, predict: Predict, plain: Predict, example: Tensor, in_bytes: bool, metadata: Any, path: Path
) -> None:
    """Write `predict` to `path`, as ONNX or as a `torch.export` program.

    Args:
        weights: A module that holds every weight that `predict` uses.
        predict: Maps a batch to a dataclass of tensors.
        plain: Does the same with the ensemble's own modules. The program is checked against it.
        example: A batch of the shape and type that the program will take.
        in_bytes: Whether the user gave the example as images of bytes.
        metadata: What to store in the file as JSON.
        path: A file that ends in `.onnx` or `.pt2`.
    """
    kind = path.suffix.lower()
    if kind not in (".onnx", ".pt2"):
        raise ValueError(f"the path must end in .onnx or .pt2, not {path.name!r}")
    if kind == ".onnx" and find_spec("onnxscript") is None:
        raise ModuleNotFoundError('ONNX needs the extra `onnx`: run pip install ".[onnx]" in the checkout')
    samples = probe_inputs(example)
    if in_bytes and kind == ".onnx":
        samples = [(255 * x).clamp(0, 255).byte() for x in samples]
    blank = each(samples[0], torch.ones_like)  # Capturing the program on ones keeps the user's data out of the file.
    output_names = list(vars(plain(example)))
    takes_bytes_too = kind == ".pt2" and example.ndim == 4 and example.dtype == torch.float32
    run: Runner | None
    with TORCH_STATE:
        program = _capture(_Program(weights, predict, takes_bytes_too).eval(), blank)
        if kind == ".pt2":
            content, run = _as_pt2(program, metadata)
        else:
            content, run = _as_onnx(program, blank, output_names, metadata)
    if run is not None:
        _check_program(run, plain, samples, path)
    files.write_atomically(path, content)


def _capture(program: _Program, x: Any) -> torch.export.ExportedProgram:
    """Run `torch.export`, leaving the batch size free. In a mapping, other sizes are left free if they can be."""
    any_rows = {0: torch.export.Dim.DYNAMIC}
    if isinstance(x, NamedTensors):
        x = x.tensors
        auto = torch.export.Dim.AUTO
        sizes: Any = {name: dict.fromkeys(range(tensor.ndim), auto) | any_rows for name, tensor in x.items()}
    else:
        sizes = any_rows
    try:
        captured = torch.export.export(program, (x,), dynamic_shapes=(sizes,))
    except Exception as error:
        cause = _first_line(error)
        raise ValueError(f"torch.export cannot capture this network ({cause}). Use save and load") from error
    for module in captured.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # It holds the user's file paths.
    return captured


def _as_pt2(program: torch.export.ExportedProgram, metadata: Any) -> tuple[bytes, Runner]:
    """Return the content of the file, and a function that runs the program."""
    module = program.module()
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={METADATA_KEY: json.dumps(metadata)})
    return buffer.getvalue(), lambda x: list(module(x.tensors if isinstance(x, NamedTensors) else x))


def _as_onnx(
    program: torch.export.ExportedProgram, x: Tensor, names: list[str], metadata: Any
) -> tuple[bytes, Runner | None]:
    """Return the content of the file, and a function that runs it if ONNX Runtime is installed."""
    exported = torch.onnx.export(program, input_names=list(tensors_of(x)), output_names=names, verbose=False)
    assert exported is not None
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold the user's file paths.
    exported.model.metadata_props[METADATA_KEY] = json.dumps(metadata)
    content = exported.model_proto.SerializeToString()
    if find_spec("onnxruntime") is None:
        log.warning("Without onnxruntime, the exported file cannot be compared with the ensemble.")
        return content, None

    def run(batch: Tensor) -> list[Tensor]:
        from onnxruntime import InferenceSession

        feed = {name: tensor.numpy() for name, tensor in tensors_of(batch).items()}
        return [torch.tensor(output) for output in InferenceSession(content).run(names, feed)]

    return content, run


def _check_program(run: Runner, plain: Predict, samples: list[Tensor], path: Path) -> None:
    """Raise ValueError if the exported program and the ensemble differ on any of the samples."""
    with torch.no_grad():
        for x in samples:
            if cause := _difference(run, plain, x[[0, 1, 0]]):
                raise ValueError(f"{path} was not written, since it would not give what predict gives: {cause}")
        if cause := _difference(run, plain, samples[-1][:1]):
            log.warning("%s needs at least two rows in a batch. With one, %s.", path, cause)


def _difference(run: Runner, plain: Predict, x: Tensor) -> str | None:
    """Say how the exported program differs from the ensemble on `x`, or return None if they agree."""
    try:
        outputs = run(x.clone())
    except Exception as error:  # The errors of ONNX Runtime have no common base class.
        return _first_line(error)
    batch = x[[0, 0]] if len(x) == 1 else x.clone()  # Some networks cannot take a single row.
    prediction = vars(plain(as_input(batch)))
    scale = float(prediction["variance"].max()) if "variance" in prediction else 1.0
    for output, (name, expected) in zip(outputs, prediction.items(), strict=True):
        expected = expected[: len(x)].double()
        tolerance = 1e-3 * (scale**0.5 if name == "mean" else scale)
        same_shape = output.shape == expected.shape
        if not same_shape or not torch.allclose(output.double(), expected, rtol=1e-5, atol=tolerance, equal_nan=True):
            return f"its {name} differs"
    return None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
