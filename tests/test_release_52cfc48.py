"""What users wrote and stored with the release at commit 52cfc48 keeps working.

That commit wrote `format-1/52cfc48.tar.xz`. The archive holds a small study with its store, its result folders and its
published members. It also holds three saved ensembles with their predictions, and the pages that had code examples.
"""

import logging
import re
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT, subens
from safetensors.torch import load_file

from subens_lib import SubEnsemble, load_outputs, metrics, models, read_csv
from subens_lib.notebook import Study


@pytest.fixture(autouse=True)
def released_study(isolated, tmp_path):
    with tarfile.open(ROOT / "tests/format-1/52cfc48.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")


def examples(page):
    """The language and the text of each block of code on a released page."""
    return re.findall(r"```(\w+)\n(.*?)```", Path("pages", page).read_text(), re.DOTALL)


def test_saved_ensembles_predict_what_they_did():
    expected, net = load_file("saved/predictions.safetensors"), models.mlp(4, 2, hidden=(8, 8))
    classifier, regressor, on_table = (
        SubEnsemble.load(f"saved/{name}.safetensors", net) for name in ("classifier", "regressor", "table")
    )
    x = expected.pop("x")
    expected["sets"][torch.arange(len(x)), expected["probs"].argmax(1)] = True  # A set is never empty.
    classified, regressed = classifier.predict(x), regressor.predict(x)
    found = {
        "probs": classified.probs,
        "exited": classified.exited,
        "sets": classified.sets(0.9),
        "mean": regressed.mean,
        "variance": regressed.variance,
        "low": regressed.interval(0.9)[0],
        "table_mean": on_table.predict(read_csv("saved/table.csv", like=on_table)).mean,
    }
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert list(classifier.classes) == ["no", "yes"]


@pytest.mark.parametrize("folder", ["runs/stored/tiny", "runs/stored/05_ood", "figures/stored/tiny"])
def test_folders_of_members_give_the_scores_of_their_tables(folder):
    outputs = load_outputs("tiny", folder)
    row = pd.read_csv(f"{folder}/metrics.csv").query("method == 'SE-2' and members == 3 and split == 'test'")
    nll = metrics.nll(metrics.pool(outputs.logits("SE-2")), outputs.labels())
    assert nll == pytest.approx(row["nll"].item(), rel=1e-4)


def test_every_table_of_every_result_folder_opens():
    paths = [*Path("runs").glob("stored/*/*.csv"), *Path("figures").glob("stored/*/*.csv")]
    for path in paths:
        table = Study(path.parent.name, {"results": str(path.parent)}).table(path.stem)
        pd.testing.assert_frame_equal(table, pd.read_csv(path), check_dtype=False, obj=str(path))
    assert len(paths) > 50


def test_the_store_gives_the_same_scores_with_no_training(caplog):
    caplog.set_level(logging.INFO, "subens")
    shutil.rmtree("figures")
    subens("train", "params/stored", "--out", "again")
    assert "Trained" not in caplog.text
    for name in ("tiny", "05_ood", "08_dropout_tuning", "09_cost", "12_trust"):
        old, new = (pd.read_csv(f"{runs}/stored/{name}/metrics.csv") for runs in ("runs", "again"))
        pd.testing.assert_frame_equal(new[list(old)], old, rtol=1e-4, obj=name)


@pytest.mark.parametrize(
    ("page", "word", "result"),
    [
        ("README.md", "advise", "ensemble"),
        ("README.md", "load_diabetes", "model"),
        ("training.md", "optimiser", "prediction"),
    ],
)
def test_a_released_example_runs(page, word, result):
    (program,) = (text for language, text in examples(page) if language == "python" and word in text)
    exec(program, names := {})
    assert result in names


def test_the_released_page_on_extending_runs(without_kernels):
    Path("params/mine").mkdir()
    for language, text in examples("extending.md"):
        if text.startswith("# params/"):
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "sh":
            subens(*text.split()[1:])
        elif language == "python":
            exec(text, {})
    assert b"/FontFile2" in Path("gains.pdf").read_bytes()
    assert "SE-2 WarmStart" in set(pd.read_csv("runs/mine/warm_ood/detection.csv")["method"])
