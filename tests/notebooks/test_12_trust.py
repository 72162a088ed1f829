import math

import numpy as np
import pytest
import torch
from notebook_tools import check_published, execute, known_results, sweep

from subens_lib.analysis.verdicts import TOO_SHORT
from subens_lib.metrics.intervals import Estimate
from subens_lib.study import datasets, shifts


def test_the_published_page_without_any_images(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("SUBENS_DATA", str(tmp_path))
    monkeypatch.setattr(datasets, "load", lambda *arguments: pytest.fail("a missing data set would be downloaded"))
    page = check_published("12_trust")
    assert capsys.readouterr().out.count("are not on this machine") == 2
    assert not page.saved_tables["mistakes"].empty

    curve = {m: Estimate(nll, {}) for m, nll in {1: 1.0, 2: 0.6, 4: 0.5}.items()}
    equivalent = page.names["equivalent"]
    assert [equivalent(Estimate(nll, {}), curve)[0] for nll in (2, 0.55, 0.1)] == pytest.approx([1, 3, 4])
    uncertain = Estimate(0.55, {"images": np.array([-0.1, 0.1] * 50)})  # its interval is 0.53 to 0.57
    assert equivalent(uncertain, curve) == pytest.approx([3, 2.6, 3.4], abs=0.01)


def logits_of(right):
    """Logits of two classes, from the probabilities of class 0."""
    right = torch.tensor(right)
    return torch.stack([right, 1 - right], dim=-1).log()


def known_page(epochs):
    # Each member of DE is sure and wrong on 20 images of its own, out of 200. SE-1's heads copy member 1, and SE-2's
    # are DE's members. The validation set has no mistake, so every temperature is 1. Shift fools every member.
    deep = logits_of([[0.01 if image // 20 == member else 0.99 for image in range(200)] for member in range(3)])
    others = {"validation": logits_of([[0.6] * 200] * 3)}
    for kind in shifts.AMOUNTS:
        others |= {shifts.name(kind, severity): logits_of([[0.2] * 200] * 3) for severity in (1, 2, 3, 4)}
    logits = {cut: others | {"test": own} for cut, own in {"SE-1": deep[[0, 0, 0]], "SE-2": deep, "DE": deep}.items()}
    labels = dict.fromkeys(logits["DE"], torch.zeros(200, dtype=torch.long))
    return execute("12_trust", results=known_results("12_trust", logits, labels, epochs=epochs))


def test_the_tables_of_members_whose_scores_are_known():
    page = known_page(epochs=100)

    closeness = page.saved_tables["closeness"].query("members == 3").set_index(["score", "method"])["value"]
    assert closeness["gain_kept"].tolist() == pytest.approx([0, 1, 1], abs=1e-6)
    assert closeness["equivalent"].tolist() == pytest.approx([1, 3, 3])
    outvoted = (0.99 + 0.99 + 0.01) / 3

    def divergence(p):
        return outvoted * math.log(outvoted / p) + (1 - outvoted) * math.log((1 - outvoted) / (1 - p))

    expected = 0.1 * divergence(0.01) + 0.2 * divergence(0.99)
    assert closeness["divergence"].tolist() == pytest.approx([expected, 0, 0], abs=1e-3)

    mistakes = page.saved_tables["mistakes"]
    assert set(mistakes["method"]) == {"SE-1"} and mistakes["row"].tolist() == list(range(20))

    # Of the 400 pooled images, 140 give the true class the top probability, and a level of 20% keeps just those.
    divided = page.names["over_divisions"](page.names["study"].outputs(), level=0.2).iloc[0]
    assert divided["lowest"] < divided["mean"] == pytest.approx(35, abs=1)

    # The conformal threshold is 0.6, so a set holds just the class that has more than that.
    shift = page.saved_tables["shift"].query("members == 3 and kind == 'blur'").set_index(["method", "severity"])
    columns = ["error_pct", "coverage_95%", "size_95%"]
    assert shift.loc[("SE-1", 0), columns].tolist() == pytest.approx([10, 0.9, 1])
    assert shift.loc[("DE", 0), columns].tolist() == pytest.approx([0, 1, 1])
    assert shift.loc[("DE", 4), [*columns, "ece"]].tolist() == pytest.approx([100, 0, 1, 0.8], abs=1e-3)

    worth = page.saved_tables["worth"].query("members == 3").set_index("method")
    assert worth["cost"].tolist() == pytest.approx([1.2, 1.8]) and worth.loc["SE-2", "verdict"] == "better"
    assert "is SE-2 with M = 2, which costs 1.4 networks" in page.names["advice"](page.names["study"].outputs())


def test_a_short_run_gets_no_verdict_and_no_advice():
    page = known_page(epochs=3)
    assert set(page.saved_tables["worth"]["verdict"]) == {TOO_SHORT}
    assert "too short" in page.names["advice"](page.names["study"].outputs())


def test_a_tiny_run_shows_its_own_images_and_saves_none_of_them(tmp_path):
    tiny = {"profile": "quick", "members": 2, "epochs": 1, "train_size": 130, "cuts": ["SE-2", "DE"], "out": "out"}
    page = execute("12_trust", **tiny, hold_out=False)

    study = page.names["study"]
    assert page.names["shifted"] is study
    # Half of the test images chose the temperatures, so their damaged copies must not be scored.
    outputs, rows = study.outputs(), study.outputs().rows("test")
    wrong = outputs.probs("DE", 2, "blur-2").argmax(-1) != outputs.labels("blur-2")
    errors = page.saved_tables["shift"].set_index(["method", "members", "kind", "severity"])["error_pct"]
    assert len(wrong) > len(rows)
    assert errors["DE", 2, "blur", 2] == pytest.approx(100 * wrong[rows].double().mean().item())

    images, names = page.names["images_and_names"](study.outputs())
    x, y = datasets.digits()[2:]
    assert np.array_equal(images, x[y < 8]) and names == list("01234567")
    saved = {path.name.split("-")[1] for path in tmp_path.rglob("figure-*.png")}
    assert saved == {"closeness", "divergence", "shift", "sets_under_shift"} and len(page.panels) == 5
    for panel in page.panels:
        sweep(panel)
