"""Writes `predict` as a program that runs without this library, after checking it against the ensemble."""

import io
import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..data.inputs import like_example
from ..data.named import NamedTensors, each, tensors_of
from ..support import files
from ..support.equivalence import probe_inputs
from ..support.runtime import TORCH_STATE, as_input, copied

METADATA_KEY = "subens.json"
"""The key of an ONNX file's metadata, and the name of a `.pt2` file's extra file."""
Predict = Callable[[Tensor], object]
Runner = Callable[[Tensor], list[Tensor]]


class _Program(nn.Module):
    """A module that returns the tensors of a prediction as a tuple, which is what `torch.export` needs.

    The ensemble is annotated as `Any`, because its class imports this module.
    """

    def __init__(self, ensemble: Any, is_onnx: bool) -> None:
        super().__init__()
        example = ensemble._example
        self.takes_bytes_too = (
            not is_onnx and example.ndim == 4 and example.dtype == torch.float32 and ensemble._pixels != "large"
        )
        self.takes_one_row = ensemble._network_info.takes_one_row
        self.pool = partial(_pooled, ensemble, ensemble._calibration)
        # ONNX Runtime lacks many operations in float64. So the network runs in float32, between two casts.
        self.is_cast = is_onnx and next(ensemble.heads.parameters()).dtype == torch.float64
        if self.is_cast:
            ensemble = copied(ensemble).float()
        with torch.no_grad():
            stacked = ensemble._current_predictor(ensemble._example).for_export()
        self.ensemble = nn.ModuleList([stacked or ensemble])
        self.run_members = stacked.forward if stacked else ensemble._each_member

    def forward(self, x: Any) -> tuple[Tensor, ...]:
        if self.takes_bytes_too:
            # Bytes must be divided by 255, and floats by 1. An exported program cannot branch on the type of its
            # input, so it recognises bytes by their overflow: 255 + 1 is 0 only in that type.
            is_bytes = x[:1, :1, :1, :1] * 0 + 255 + 1 == 0
            x = x / (1 + 254 * is_bytes)
        x = NamedTensors(x) if isinstance(x, dict) else as_input(x)
        rows_as_given = x
        if self.is_cast:
            x = each(x, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
        if self.takes_one_row:
            outputs = self.run_members(x)
        else:
            # A single row is doubled, as it is in `predict`.
            rows = next(iter(tensors_of(x).values())).shape[0]
            doubled = x[torch.arange(rows + 1 // rows).clamp(max=rows - 1)]
            outputs = self.run_members(doubled)[:, torch.arange(rows)]
        tensors = vars(self.pool(rows_as_given, outputs)).values()
        return tuple(own.double() if self.is_cast and own.is_floating_point() else own for own in tensors)


def _pooled(ensemble: Any, calibration: Any, x: Tensor, outputs: Tensor) -> object:
    """Pool the members' `outputs` for the inputs `x`, as `predict` does."""
    pooled = ensemble._pool(outputs, calibration)
    return ensemble._range.add_doubt(pooled, ensemble._range.novelty(x)) if ensemble._range else pooled


def export(ensemble: Any, path: Path) -> None:
    """Write the `predict` of an ensemble on the CPU to `path`, as ONNX or as a `torch.export` program."""
    kind = path.suffix.lower()
    if kind not in (".onnx", ".pt2"):
        raise ValueError(f"the path must end in .onnx or .pt2, not {path.name!r}")
    if kind == ".onnx" and not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise ModuleNotFoundError('ONNX needs the extra `onnx`: run pip install ".[onnx]" in the checkout')
    example, calibration, metadata = ensemble._example, ensemble._calibration, ensemble._schema.to_json()

    def plain(x: Tensor) -> object:
        x = as_input(like_example(x, example))
        return _pooled(ensemble, calibration, x, ensemble._each_member(x))

    samples = probe_inputs(example)
    if ensemble._in_bytes and kind == ".onnx":
        samples = [(255 * x).clamp(0, 255).byte() for x in samples]
    blank = each(samples[0], torch.ones_like)  # Capturing the program on ones keeps the user's data out of the file.
    output_names = list(vars(plain(example)))
    module = _Program(ensemble, is_onnx=kind == ".onnx").eval()
    with TORCH_STATE:
        program = _capture(module, blank)
        if kind == ".pt2":
            content, run = _as_pt2(program, metadata)
        else:
            content, run = _as_onnx(program, blank, output_names, metadata)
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


def _as_onnx(program: torch.export.ExportedProgram, x: Tensor, names: list[str], metadata: Any) -> tuple[bytes, Runner]:
    """Return the content of the file, and a function that runs it."""
    exported = torch.onnx.export(program, input_names=list(tensors_of(x)), output_names=names, verbose=False)
    assert exported is not None
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold the user's file paths.
    exported.model.metadata_props[METADATA_KEY] = json.dumps(metadata)
    content = exported.model_proto.SerializeToString()

    def run(batch: Tensor) -> list[Tensor]:
        from onnxruntime import InferenceSession

        feed = {name: tensor.numpy() for name, tensor in tensors_of(batch).items()}
        return [torch.tensor(output) for output in InferenceSession(content).run(names, feed)]

    return content, run


def _check_program(run: Runner, plain: Predict, samples: list[Tensor], path: Path) -> None:
    """Raise ValueError if the exported program and the ensemble differ on any of the samples."""
    with torch.no_grad():
        for x in (*(sample[[0, 1, 0]] for sample in samples), samples[-1][:1]):
            if cause := _difference(run, plain, x):
                raise ValueError(f"{path} was not written, since it would not give what predict gives: {cause}")


def _difference(run: Runner, plain: Predict, x: Tensor) -> str | None:
    """Say how the exported program differs from the ensemble on `x`, or return None if they agree."""
    try:
        outputs = run(x.clone())
    except Exception as error:  # The errors of ONNX Runtime have no common base class.
        return _first_line(error)
    batch = x[[0, 0]] if len(x) == 1 else x.clone()  # Some networks cannot take a single row.
    prediction = vars(plain(batch))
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
