"""The benchmarks run, at a size that measures nothing."""

import subprocess
import sys

import pandas as pd
import pytest
from conftest import ROOT, real_file

from benchmarks import prediction, readers, releases, scaling, tables, training, untidy
from benchmarks.__main__ import PARTS, main
from subens_lib import models


def test_the_command_names_the_parts_in_a_new_process():
    done = subprocess.run([sys.executable, "-m", "benchmarks", "slider"], capture_output=True, text=True, cwd=ROOT)
    assert "invalid choice: 'slider'" in done.stderr and "sliders" in done.stderr


def test_the_command_writes_each_table_with_its_hardware(monkeypatch):
    monkeypatch.setitem(PARTS, "predict", lambda: prediction.measure(members=2, batches=(1,), seconds=0, rounds=1))
    monkeypatch.setattr(prediction, "NETWORKS", {"svhn": (models.svhn_vgg, 1)})
    main(["predict", "--out", "out"])
    table = pd.read_csv("out/bench/predict.csv")
    assert len(table) == 1 and {"vs_plain_de", "hardware", "torch", "commit"} <= set(table)


@pytest.mark.parametrize("work", [scaling._predict, scaling._experiment])
def test_scaling_times_its_work(work):
    seconds, megabytes = scaling._watched(work, 2, 40)
    assert seconds > 0 and megabytes >= 0


def test_prediction_gives_a_ratio_for_each_cut_and_way(monkeypatch):
    monkeypatch.setattr(prediction, "NETWORKS", {"svhn": (models.svhn_vgg, 2)})
    table = prediction.measure(members=2, batches=(1, 2), seconds=0, rounds=1)
    assert len(table) == 4 and (table[["vs_plain_de", "vs_fast_de", "vs_trunk_once"]] > 0).all(axis=None)
    assert table["flop_speedup"].between(1, 2).all()


def test_the_check_of_the_weights_is_timed(monkeypatch):
    monkeypatch.setattr(prediction, "CHECKED", {"resnet20": prediction.CHECKED["resnet20"]})
    table = prediction.checking(members=2, batches=(1,), seconds=0)
    assert list(table) == ["network", "weights_mb", "batch", "predict_ms", "plain_ms", "check_ms"]


def test_training_benchmarks(monkeypatch):
    monkeypatch.setattr(training, "EPOCHS", 1)
    assert (training.cached_features(examples=32, rounds=1)["speedup"] > 0).all()
    assert list(training.shared_batches("digits", examples=128, epochs=1)["batches"]) == ["own", "shared"]
    assert (training.cuda_graphs("cpu", members=1, steps=1)["graphs_ms"] > 0).all()


def test_the_command_is_timed_against_the_code_of_a_commit(capfd):
    if not (ROOT / ".git").exists():
        pytest.skip("this needs the history")
    table = releases.heads("HEAD", "params/quick/02_mnist.yaml", ["cuts=SE-1", "epochs=1", "seeds=1"])
    assert table["speedup"][0] > 0 and capfd.readouterr().out.count("1 members stored, 4 to train") == 2


def test_the_readers_are_compared_with_the_plain_calls():
    table = readers.measure(rows=50, photos=2, rounds=1)
    assert len(table) == 4 and (table["time_ratio"] > 0).all() and table["memory_ratio"].count() == 3


def test_the_tables_are_scored_and_covered():
    real_file("tables/concrete.csv")
    assert tables.regressor(splits=2, steps=10)["covered_pct"].between(75, 100).all()
    coverage = tables.coverage(splits=5, lengths=(1,)).set_index("data")
    assert (coverage["conformal_pct"] > 86).all() and coverage["conformal_pct"]["concrete"] < 94
    assert coverage["class_1_pct"]["imbalanced"] > 85 and 1 <= coverage["set_size"]["imbalanced"] < 2


def test_the_estimators_are_compared_with_boosting(monkeypatch):
    monkeypatch.setattr(untidy, "TEST_ROWS", 100)
    table = untidy.beside_boosting(seeds=(0,), shrink=20, steps=1)
    assert len(table) == 10 and (table[["ratio", "our_seconds", "boosting_seconds"]] > 0).all(axis=None)
