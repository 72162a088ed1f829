"""`predict` as a program that runs without this library."""

import copy
import io
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from . import files

if TYPE_CHECKING:
    from .ensemble import SubEnsemble


class _Pooled(nn.Module):
    def __init__(self, ensemble: "SubEnsemble") -> None:
        super().__init__()
        self.ensemble = ensemble

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(vars(self.ensemble._pool(self.ensemble._each_member(x))).values())


def export(ensemble: "SubEnsemble", path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".onnx", ".pt2"):
        raise ValueError(f"the path must end in .onnx or .pt2, not {path.name!r}")
    if kind == ".onnx" and find_spec("onnxscript") is None:
        raise ModuleNotFoundError('ONNX needs the extra `onnx`: run pip install ".[onnx]" in the checkout')
    ensemble = copy.deepcopy(ensemble).cpu().eval().requires_grad_(False)
    # Zeros keep the user's data out of the file. An example of one row would fix the batch size.
    x = ensemble._example.new_zeros(2, *ensemble._example.shape[1:])
    ensemble._example = x.clone()
    pooled, any_size = _Pooled(ensemble).eval(), ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(pooled, (x,), dynamic_shapes=any_size)
    if kind == ".pt2":
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
        content = buffer.getvalue()
    else:
        names = [field.name for field in fields(ensemble._pool(ensemble._each_member(x)))]
        onnx = torch.onnx.export(program, input_names=["x"], output_names=names, verbose=False)
        assert onnx is not None
        content = onnx.model_proto.SerializeToString()
    files.write_atomically(path, content)
