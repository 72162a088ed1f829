import logging
import os
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from subens_lib import models
from subens_lib.cli import app, executing
from subens_lib.runner import Run
from subens_lib.study import datasets, experiment, params
from subens_lib.study.store import Store
from subens_lib.support import timing

# A test should not wait for ever for a model, and httpcore2 overflows on a timeout of more than 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

ROOT = Path(__file__).parents[1]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TINY = {"dataset": "digits", "train_size": 130, "test_size": 60, "members": 3, "epochs": 2, "batch_size": 32}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test touches the user's store or the checkout's runs."""
    monkeypatch.setenv("SUBENS_STORE", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def brief_timings():
    """No test depends on a time, so the least number of rounds is enough."""
    paired = timing.paired
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "paired", lambda calls, device, seconds, rounds=1: paired(calls, device, 0, rounds))
        yield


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


@pytest.fixture
def newly_trained(caplog):
    """Gives the names of the members trained since it was last called."""
    caplog.set_level(logging.INFO, "subens")

    def names():
        found = [record.args[0].split(", ")[-1] for record in caplog.records if record.msg.startswith("Trained")]
        caplog.clear()
        return sorted(found)

    return names


@pytest.fixture
def without_kernels(monkeypatch):
    """The commands run their notebooks in this process. Each kernel would spend ten seconds on its imports."""
    from notebook_tools import execute  # It needs Jupyter, which a GPU server may lack.

    def execute_all(runs):
        for run in sorted(runs, key=lambda run: run.notebook == executing.SCORECARD):
            run.folder.mkdir(parents=True, exist_ok=True)
            execute(run.notebook, as_papermill=True, **run.settings)
            yield run

    monkeypatch.setattr(executing, "execute_all", execute_all)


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
    wanted = experiment.from_settings(name, params.check(TINY | {"device": "cpu"} | changes), folder, "a test")
    out = Run(wanted, Store(folder / "store")).finish(folder / "out")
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


def pretrained(load, name, **options):
    try:
        return load(name, **options)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {str(error)[:100]}")


def readme_program(word, page="README.md"):
    """Run the page's one program that has `word` in it. Gives its names."""
    programs = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (program,) = (program for program in programs if word in program)
    exec(program, names := {})
    return names
