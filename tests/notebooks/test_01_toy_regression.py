import json
import math
from pathlib import Path

import pytest
import torch
from conftest import subens
from notebook_tools import check_published, execute, known_results, sweep

NAME = "01_toy_regression"


def test_the_published_page_and_that_priors_repair_de_but_help_a_shared_trunk_less():
    table = check_published(NAME).names["priors_table"]
    plain, priors = (table.xs(kind, level=1) for kind in ("plain", "with priors"))
    assert (priors["test NLL"] < plain["test NLL"]).all() and (priors["training NLL"] > plain["training NLL"]).all()
    assert (priors["test coverage"][["SE-1", "SE-2"]] < 0.5).all() and priors["test coverage"]["DE"] > 0.9


def test_the_tables_of_members_whose_nll_is_known():
    # Every target is 0, and every member has a variance of 1. Member 1 says 2, so its NLL is 2, and SE-1's head copies
    # it. DE's second member says -2, so that ensemble has a mean of 0 and a variance of 1 + 4.
    above, below = (torch.tensor([[mean, math.log(math.e - 1)]] * 40) for mean in (2.0, -2.0))
    splits = ("train", "test", "grid")
    raw = {"SE-1": torch.stack([above, above]), "DE": torch.stack([above, below])}
    labels = {split: torch.zeros(40) for split in splits}
    labels |= {f"{split} inputs": torch.linspace(-4, 4, 40) for split in splits}
    folder = known_results(NAME, {cut: dict.fromkeys(splits, own) for cut, own in raw.items()}, labels, epochs=1)
    description = Path(folder, "members-known/experiment.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"classes": None}))
    page = execute(NAME, results=folder)

    outputs = page.names["toy"]
    table = page.names["table_2"](outputs)["test NLL"]
    assert table["ours"].tolist() == pytest.approx([2, 2, 2, math.log(5) / 2], abs=1e-5)
    assert table["the paper"].dropna().to_dict() == {("SE-1", 1): 116.8, ("DE", 1): 2409.7}
    assert page.names["scores"](outputs).loc[("test", "DE"), "coverage"].tolist() == [0, 1]
    assert page.names["nll_by_seed"](outputs).loc[1].tolist() == pytest.approx([2, 2, math.log(5) / 2], abs=1e-5)
    gains = page.saved_tables["differences"].query("against == 'M = 1'").set_index("method")["difference"]
    assert [gains["SE-1"], gains["DE"]] == pytest.approx([0, math.log(5) / 2 - 2], abs=1e-5)


@pytest.mark.parametrize("shape", ["members: 1", "members: 2\nseeds: 2\nmethods: [idea:Copy]"], ids=["alone", "own"])
def test_a_users_file_of_the_toy_problem(shape):
    Path("idea.py").write_text("class Copy:\n    def start(self, head, base):\n        pass\n")
    Path("wave.yaml").write_text(f"dataset: toy\nprofile: t\ncuts: [SE-1]\nepochs: 1\ntrain_size: 64\n{shape}\n")
    subens("train", "wave.yaml", "--out", "runs")
    page = execute(NAME, as_papermill=True, results="runs/t/wave")

    assert len(list(Path("runs/t/wave").glob("figure-*.png"))) == 4 and Path("runs/t/wave/differences.csv").exists()
    ours = page.names["scores"](page.names["toy"]).loc["test"]
    stored = page.names["study"].views[0].scores().set_index(["method", "members"]).loc[ours.index]
    assert ours["nll"].tolist() == pytest.approx(stored["nll_no_constant"].tolist(), rel=1e-4)
    for panel in page.panels[1:3]:
        sweep(panel)
