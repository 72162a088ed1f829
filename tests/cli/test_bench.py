"""The benchmarks run, at a size that measures nothing."""

from subens_lib import models
from subens_lib.cli.bench import prediction, training


def test_prediction_gives_a_ratio_for_each_cut_and_way(monkeypatch):
    monkeypatch.setattr(prediction, "NETWORKS", {"svhn": (models.svhn_vgg, 2)})
    table = prediction.measure(members=2, batches=(1, 2), seconds=0, rounds=1)
    assert len(table) == 4 and (table[["vs_plain_de", "vs_fast_de", "vs_trunk_once"]] > 0).all(axis=None)
    assert table["flop_speedup"].between(1, 2).all()


def test_training_benchmarks(monkeypatch):
    monkeypatch.setattr(training, "EPOCHS", 1)
    assert (training.cached_features(examples=32, rounds=1)["speedup"] > 0).all()
    assert list(training.shared_batches("digits", examples=128, epochs=1)["batches"]) == ["own", "shared"]
    assert (training.cuda_graphs("cpu", members=1, steps=1)["graphs_ms"] > 0).all()
