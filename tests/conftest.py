import ast
import json
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from subens_lib import models
from subens_lib.cli import app
from subens_lib.study import config, datasets, experiment, params
from subens_lib.study.store import Store

ROOT = Path(__file__).parents[1]
TINY = {"dataset": "digits", "train_size": 130, "test_size": 60, "members": 3, "epochs": 2, "batch_size": 32}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test touches the user's store or the checkout's runs."""
    monkeypatch.setenv("SUBENS_STORE", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(scope="session")
def digits():
    x, y, x_test, y_test = datasets.digits()
    return x[:400] / 255, y[:400], x_test / 255, y_test


@pytest.fixture
def net():
    return with_statistics(models.digits_cnn())


def with_statistics(module):
    """Fresh batch norm is the identity, which would hide any mistake in handling it."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
            layer.weight.data.uniform_(0.5, 1.5)
            layer.bias.data.normal_(0, 0.2)
    return module.eval()


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def run(folder, name="tiny", **changes):
    """Run a tiny experiment with its store in `folder`, and give its metrics."""
    wanted = config.from_settings(name, params.check(TINY | {"device": "cpu"} | changes), folder, "a test")
    out = experiment.run(wanted, experiment.plans(wanted), Store(folder / "store"), folder / "out")
    return pd.read_csv(out / "metrics.csv")


def write_params(path, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{k}: {v}\n" for k, v in (TINY | {"profile": "t", "device": "cpu"} | changes).items()))
    return path


def real_file(name):
    path = Path(os.environ.get("SUBENS_DATA", "")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in SUBENS_DATA")
    return path


def subens(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def cells(notebook):
    return [
        "".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"
    ]


def execute(sources, **parameters):
    """Run a notebook's cells in this process, with `parameters` typed into the first. Gives what the cells show."""
    names, shown = {"In": []}, []
    typed = "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    for source in [sources[0] + typed, *sources[1:]]:
        names["In"].append(source)
        statements = ast.parse(source).body
        last = statements.pop() if isinstance(statements[-1], ast.Expr) else None
        exec(compile(ast.Module(statements, []), "<cell>", "exec"), names)
        if last:
            shown.append(eval(ast.unparse(last), names))
    return shown
