import math

import pytest
import torch
from conftest import TINY
from notebook_tools import check_published, execute, known_results


def test_the_published_page():
    page = check_published("02_mnist")
    # The steps that the text describes, which exercise 4 puts together, must be those of `compare`.
    row = page.saved_tables["differences"].query("method == 'SE-1' and members == 5 and against == 'M = 1'").iloc[-1]
    assert row["score"] == "nll"
    assert page.names["change"].mean() == pytest.approx(row["difference"])
    assert page.names["reach"] == pytest.approx(row["high"] - row["difference"], rel=0.002)
    assert page.names["resampled"].std() == pytest.approx(page.names["from_images"], rel=0.05)


def test_the_tables_of_members_whose_scores_are_known():
    # Member 1 is 90% sure of every image, and wrong about a quarter of them. SE-1's heads copy it. DE's other members
    # are as sure and always right, so its mean of three gives those images (0.1 + 0.9 + 0.9) / 3.
    right, wrong = [0.9, 0.1], [0.1, 0.9]
    first, perfect = torch.tensor([right] * 30 + [wrong] * 10).log(), torch.tensor([right] * 40).log()
    logits = {"SE-1": {"test": torch.stack([first] * 3)}, "DE": {"test": torch.stack([first, perfect, perfect])}}
    page = execute("02_mnist", results=known_results("02_mnist", logits, {"test": torch.zeros(40, dtype=torch.long)}))

    bins = page.saved_tables["reliability"].set_index(["method", "members"])[["count", "confidence", "accuracy"]]
    assert bins.query("method == 'SE-1' and members == 3").to_numpy().ravel() == pytest.approx([40, 0.9, 0.75])
    expected = [10, 1.9 / 3, 1, 30, 0.9, 1]
    assert bins.query("method == 'DE' and members == 3").to_numpy().ravel() == pytest.approx(expected)
    diagram = page.panels[1].plot()
    assert diagram.move(cut="DE", m=3).endswith("one network is 0.150. That of DE with M = 3 is 0.167.")

    gains = page.saved_tables["differences"].query("against == 'M = 1' and members == 3").set_index(["method", "score"])
    assert gains["difference"].tolist() == pytest.approx([0, 0, -25, math.log(0.3 / 1.9) / 4], abs=1e-6)
    readings = page.names["intervals"](page.names["mnist"])["reading"].sort_index()
    assert readings["one network", "nll", 3].to_dict() == {"SE-1": "cannot tell", "DE": "better"}
    assert readings["DE", "error_pct", 3, "SE-1"] == "worse"


def test_a_lone_cut_with_two_members_and_two_seeds(tmp_path):
    page = execute("02_mnist", **TINY | {"cuts": ["SE-2"], "members": 2, "seeds": 2}, device="cpu", out=str(tmp_path))
    assert page.names["rounds"].index.tolist() == [1, 2]
    counts = page.saved_tables["reliability"].groupby("members")["count"].sum()
    assert counts.to_dict() == {1: 2 * TINY["test_size"], 2: 2 * TINY["test_size"]}
