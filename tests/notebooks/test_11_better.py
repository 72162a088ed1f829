import math
from pathlib import Path

import pytest
import torch
from notebook_tools import check_published, execute, known_results, sweep

from subens_lib.analysis.verdicts import TOO_SHORT
from subens_lib.inference.calibration import Calibration


def test_the_published_page():
    page = check_published("11_better")

    # The page says that its `predict` does what the library does.
    svhn = page.names["study"].outputs()
    for onward in (0.2, 1.0):
        library = Calibration.fit([(svhn.logits("DE", "validation")[:3].double(), svhn.labels("validation"))], onward)
        expected = library.apply(svhn.logits("DE", "ood")[:3].double()).probs
        torch.testing.assert_close(page.names["predict"](svhn, "DE", [0, 1, 2], onward)["ood"], expected)


def five_members(first, others):
    """Logits of two classes, from each image's margin in favour of class 0."""
    margins = torch.tensor([first] + [others] * 4, dtype=torch.float32)
    return torch.stack([margins, torch.zeros_like(margins)], dim=-1)


def known_page(epochs):
    # Member 1 is sure about 160 of the 200 images, and wrong on 16 of those. It is unsure and wrong on the other 40.
    # Helpful members correct the 40 and half of the 16.
    first = [6] * 144 + [-6] * 16 + [-1] * 40
    helpful, copies = five_members(first, [6] * 152 + [-6] * 8 + [6] * 40), five_members(first, first)
    ood = five_members([0] * 50, [0] * 50)
    logits = {
        "SE-1": {"validation": helpful, "test": copies, "ood": ood},
        "SE-2": {"validation": copies, "test": helpful, "ood": ood},
        "DE": {"validation": helpful, "test": helpful, "ood": ood},
    }
    labels = {split: torch.zeros(own.shape[1], dtype=torch.long) for split, own in logits["DE"].items()}
    folder = known_results("11_better", logits, labels, epochs=epochs)
    times = "experiment,method,onward,ms,members,batch,hardware\nknown,DE,1,2.5,5,128,a processor\n"
    Path(folder, "exit_latency.csv").write_text(times)
    return execute("11_better", results=folder)


def test_the_tables_of_members_whose_scores_are_known():
    page = known_page(epochs=100)

    scores = page.saved_tables["scores"].query("name == 'DE'").set_index(["members", "onward", "split"])
    errors = [scores.loc[(m, onward, "test"), "error_pct"] for m, onward in [(1, 1), (5, 0.2), (5, 1)]]
    assert errors == pytest.approx([28, 8, 4])
    # A fifth of the ID images pay for four more networks, and all the OOD images do.
    assert [scores.loc[(5, 0.2, split), "flops"] for split in ("test", "ood")] == pytest.approx([1.8e8, 5e8])
    # Nine in ten of the images that stop are right, so their temperature makes the confidence 90%.
    outputs = page.names["study"].outputs()
    assert page.names["early_temperature"](outputs, "DE", 0, 0.2) == pytest.approx(6 / math.log(9), rel=1e-4)
    stopped = page.names["stopped_images"](outputs).loc["DE, M = 5", "20%"]
    assert stopped.tolist() == pytest.approx([160, 16, 8, 8, 1 / (1 + math.exp(-6)), 56])

    changes = page.saved_tables["ablation"].set_index(["change", "method", "score"])["value"]
    assert changes["exit 20%", "DE", "error_pct"] == pytest.approx(4)
    assert changes["no temperature", "DE", "error_pct"] == 0 < changes["no temperature", "DE", "nll"]

    # SE-2 is the best on the test images, but the validation images must make the choice.
    targets = page.saved_tables["targets"].set_index("score")
    assert targets["chosen"].str.startswith("SE-1").all() and set(targets["target"]) == {"match DE of 5"}
    assert targets.loc["error minus DE's (points)", ["value", "result"]].tolist() == [pytest.approx(24), "missed"]
    assert targets.loc["mflops", ["goal", "result"]].tolist() == ["below 166.7", "met"]


def test_a_short_run_gets_no_verdict_against_de():
    assert known_page(epochs=3).saved_tables["targets"]["result"].tolist() == ["met", *[TOO_SHORT] * 3]


def test_a_run_with_other_ways_to_train_shows_its_own_members():
    tiny = {"profile": "quick", "members": 2, "epochs": 1, "train_size": 130, "cuts": ["SE-2"], "out": "out"}
    page = execute("11_better", **tiny, joint_cuts=["SE-2"], repel_cuts=["SE-2"], width=2)

    study = page.names["study"]
    assert page.names["retrained"] is study
    rows = page.names["retrained_scores"](study.views[0]).set_index("kind")
    assert sorted(rows.index) == ["joint", "plain", "repel", "wider"]
    changes = page.saved_tables["ablation"].set_index(["change", "score"])["value"]
    for kind in ("joint", "repel"):
        assert changes[kind, "nll"] == pytest.approx(rows.loc[kind, "nll"] - rows.loc["plain", "nll"])
    assert page.saved_tables["targets"].empty  # there is no DE to match
    for panel in page.panels:
        sweep(panel)
