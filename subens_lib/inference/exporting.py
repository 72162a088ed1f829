"""`predict` as a program that runs without this library."""

import io
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from ..support import files


class _Program(nn.Module):
    def __init__(self, ensemble: nn.Module, predict: Callable[[Tensor], object]) -> None:
        super().__init__()
        self.ensemble, self.predict = ensemble, predict

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(vars(self.predict(x)).values())


def export(ensemble: nn.Module, predict: Callable[[Tensor], object], x: Tensor, path: Path) -> None:
    """`predict` takes a batch like `x` to a dataclass of tensors, with the weights of `ensemble`."""
    kind = path.suffix.lower()
    if kind not in (".onnx", ".pt2"):
        raise ValueError(f"the path must end in .onnx or .pt2, not {path.name!r}")
    if kind == ".onnx" and find_spec("onnxscript") is None:
        raise ModuleNotFoundError('ONNX needs the extra `onnx`: run pip install ".[onnx]" in the checkout')
    any_size = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(_Program(ensemble, predict).eval(), (x,), dynamic_shapes=any_size)
    if kind == ".pt2":
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
        content = buffer.getvalue()
    else:
        onnx = torch.onnx.export(program, input_names=["x"], output_names=list(vars(predict(x))), verbose=False)
        assert onnx is not None
        content = onnx.model_proto.SerializeToString()
    files.write_atomically(path, content)
