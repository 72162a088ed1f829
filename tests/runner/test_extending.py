"""A researcher's own network, data set and method, starting from the files in docs/extending.md."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT, subens

from subens_lib import load_outputs
from subens_lib.notebook import Study
from subens_lib.plots import style
from subens_lib.study import references

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
FILES = {text.splitlines()[0].removeprefix("# "): text for _, text in BLOCKS if text.startswith("# params/")}
IDEAS, WARM = Path("params/mine/my_ideas.py"), Path("params/mine/warm.yaml")
METHODS = ["SE-1", "SE-1 WarmStart", "SE-2", "SE-2 WarmStart", "DE", "DE WarmStart"]


@pytest.fixture(autouse=True)
def files(isolated):
    Path("notebooks").mkdir()
    IDEAS.parent.mkdir(parents=True)
    for name, text in FILES.items():
        Path(name).write_text(text)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def small(*settings):
    subens("train", WARM, *(f"--set={setting}" for setting in ("cuts=SE-2", "members=2", "epochs=1", *settings)))


def test_the_page_runs():
    for language, text in BLOCKS:
        if language == "sh":
            subens(*text.split()[1:])
        elif language == "python" and text not in FILES.values():
            exec(text, {})
    for name, table in {"warm": "differences", "warm_ood": "detection"}.items():
        folder = Path("runs/mine", name)
        assert list(pd.read_csv(folder / f"{table}.csv")["method"].unique()) == METHODS
        names = pd.read_csv(folder / "metrics.csv")[["dataset", "network"]].drop_duplicates()
        assert names.to_numpy().tolist() == [["my_ideas:digit_rows", "my_ideas:three_blocks"]]
        assert (folder / f"{name}.ipynb").exists() and len(list(folder.glob("figure-*.png"))) >= 2
    assert "my_ideas:three_blocks" in Study("warm", {"results": "runs/mine/warm"}).views[0].caption
    assert len({style.colour(method) for method in METHODS}) == len(METHODS)
    assert b"/FontFile2" in Path("gains.pdf").read_bytes()


def test_a_head_starts_where_the_method_puts_it():
    edit(IDEAS, "0.05 *", "0 *")
    small("lr=1e-9")
    outputs = load_outputs("warm", "runs/mine")
    torch.testing.assert_close(*outputs.logits("SE-2 WarmStart"), atol=1e-5, rtol=0)
    assert not torch.allclose(*outputs.logits("SE-2"), atol=1e-2)


def test_a_head_minimises_the_methods_loss():
    always_three = (
        "\nclass Three:\n    def loss(self, outputs, targets):\n        return -outputs.log_softmax(1)[:, 3]\n"
    )
    IDEAS.write_text(IDEAS.read_text() + always_three)
    small("methods=my_ideas:Three", "epochs=3")
    first, second = load_outputs("warm", "runs/mine").logits("SE-2 Three").argmax(-1)
    assert set(second.tolist()) == {3} and len(set(first.tolist())) > 5


def test_a_loss_can_use_the_head_that_start_kept():
    shrink = """
class Shrink:
    def start(self, head, base):
        self.head = head

    def loss(self, outputs, targets):
        return 0 * outputs.sum() + sum(weights.square().sum() for weights in self.head.parameters())
"""
    IDEAS.write_text(IDEAS.read_text() + shrink)
    small("methods=my_ideas:Shrink", "members=3", "epochs=8", "lr=0.01")
    first, *shrunk = load_outputs("warm", "runs/mine").logits("SE-2 Shrink").abs().amax((1, 2))
    assert first > 1 and len(shrunk) == 2 and max(shrunk) < 0.05


@pytest.mark.parametrize(
    ("value", "cause"),
    [("outputs.sum().item()", "Bad.loss must return a tensor"), ("outputs", r"one per example, not \[\d+, 9\]")],
)
def test_a_loss_that_cannot_be_minimised_is_named(value, cause):
    IDEAS.write_text(f"{IDEAS.read_text()}\nclass Bad:\n    def loss(self, outputs, targets): return {value}\n")
    with pytest.raises((TypeError, ValueError), match=cause):
        small("methods=my_ideas:Bad")


def test_a_change_to_the_code_trains_again_just_what_it_bears_on(newly_trained):
    small()
    everything = newly_trained()
    assert everything == ["SE-2 WarmStart member 2", "SE-2 member 2", "the base network"]
    changes = [
        ("class WarmStart:", "def unused(): ...\n\n\nclass WarmStart:  # a comment", []),
        ("0.05", "0.06", ["SE-2 WarmStart member 2"]),
        ("nn.Linear(64, 32), nn.ReLU()", "nn.Linear(64, 32), nn.Tanh()", everything),
        ("x[:1200] / 16", "x[:1200] / 17", everything),
    ]
    for old, new, expected in changes:
        edit(IDEAS, old, new)
        small()
        assert newly_trained() == expected, new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.05", "amount()"),
        ("nn.Linear(64, 32), nn.ReLU()", "nn.Linear(64, 32), nn.LeakyReLU(amount())"),
        ("nn.Linear(64, 32), nn.ReLU()", "nn.Linear(64, 32), nn.Dropout(amount())"),
        ("WarmStart:", "WarmStart:\n    def loss(self, outputs, targets): return outputs.mean(1) ** 2 + amount()\n"),
    ],
)
def test_members_are_not_reused_after_a_file_that_their_code_reads_has_changed(newly_trained, old, new):
    edit(IDEAS, old, new)
    edit(IDEAS, "def digit_rows", "def amount(): return float(open('amount.txt').read())\ndef digit_rows")
    Path("amount.txt").write_text("0.1")
    small()
    Path("amount.txt").write_text("0.2")
    with pytest.raises(ValueError, match=r"has changed since .* was trained"):
        small()
    Path("amount.txt").write_text("0.1")
    newly_trained()
    small()
    assert not newly_trained()


def test_code_that_draws_its_own_random_numbers_keeps_its_members(newly_trained):
    edit(IDEAS, "0.05", "__import__('random').random()")
    small()
    newly_trained()
    small()
    assert not newly_trained()


@pytest.mark.parametrize(("file", "old", "new"), [("a.py", "= 8", "= 9"), ("a.py", "+ 1", "+ 2"), ("b.py", "2", "3")])
def test_the_code_that_a_reference_reaches_counts(tmp_path, file, old, new):
    Path("a.py").write_text("import b\nWIDTH = 8\ndef helper(): return WIDTH + 1\ndef make(): return helper() * b.K\n")
    Path("b.py").write_text("K = 2\n")
    before = references.digest("a:make", tmp_path), references.load("a:make", tmp_path)()
    edit(Path(file), old, new)
    assert references.digest("a:make", tmp_path) != before[0] and references.load("a:make", tmp_path)() != before[1]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("network=my_nets:make", r"network: my_nets:make needs the file .*my_nets\.py.*beside it: my_ideas\.py"),
        ("network=my_ideas:make", r"network: .*has no function or class 'make'.*digit_rows, three_blocks, WarmStart"),
        ("methods=my_ideas:Warm", "methods: .*has no function or class 'Warm'"),
        ("methods=WarmStart", "methods must name something in a Python file, as FILE:NAME"),
        ("methods=my_ideas:digit_rows", "must be a class with `start"),
        ("methods=my_ideas:three_blocks", "my_ideas:three_blocks must take no arguments"),
        ("network=my_ideas:digit_rows", r"my_ideas:digit_rows must take \(x, outputs\)"),
        ("dataset=my_ideas:WarmStart", "must return four arrays"),
        ("notebook=05_od", "notebook must be one of .*05_ood"),
    ],
)
def test_a_bad_reference_says_what_was_not_found(setting, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        small(setting)
    assert not Path("store").exists()


def test_a_file_of_the_toy_problem_gets_the_toy_notebook():
    shutil.rmtree("params/mine")
    Path("wave.yaml").write_text("dataset: toy\nmembers: 2\nepochs: 1\nprofile: t\n")
    subens("train", "wave.yaml")
    results = Study("01_toy_regression", {"results": "runs/t/wave"}).results
    assert results.provenance["notebook"] == "01_toy_regression" and "rmse" in results.table("metrics")
