import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, run

from subens_lib import SubEnsemble, models
from subens_lib.cli import storing
from subens_lib.study import datasets, store
from subens_lib.study.store import Store
from subens_lib.support import files

STORED = ROOT / "tests/format-1"


def test_raising_m_trains_only_the_new_members_and_equals_a_direct_run(tmp_path, newly_trained):
    run(tmp_path / "a", members=2, cuts="1,3,DE")
    newly_trained()
    raised = run(tmp_path / "a", cuts="DE,3,1")
    assert newly_trained() == ["DE member 3", "SE-1 member 3", "SE-3 member 3"]
    pd.testing.assert_frame_equal(raised, run(tmp_path / "b", cuts="1,3,DE"), check_exact=True)


@pytest.mark.parametrize(
    "change",
    [{"lr": 0.02}, {"epochs": 1}, {"recipe": "paper"}, {"train_size": 120}, {"shift": 1}, {"precision": "bfloat16"}],
    ids=str,
)
def test_a_changed_setting_reuses_nothing(tmp_path, newly_trained, change):
    run(tmp_path, members=2)
    first = newly_trained()
    run(tmp_path, members=2, **change)
    assert newly_trained() == first != []


def test_a_truncated_member_is_reported_and_retrained(tmp_path, newly_trained, caplog):
    whole = run(tmp_path)
    listing = storing.listing(Store(tmp_path / "store"))
    key = listing[listing["member"].str.endswith("DE member 2")]["key"].item()
    path = tmp_path / f"store/weights/{key}.safetensors"
    path.write_bytes(path.read_bytes()[:-10])
    newly_trained()
    pd.testing.assert_frame_equal(run(tmp_path), whole)
    assert f"{path} is cut short" in caplog.text and newly_trained() == ["DE member 2"]


@pytest.mark.parametrize(("from_a_release", "seconds"), [(False, 300), (True, 100)])
def test_a_resumed_members_time_includes_its_earlier_epochs(tmp_path, monkeypatch, from_a_release, seconds):
    """Each of three epochs takes 100 s, and the first two end in an interruption."""
    clock, after_epoch = SimpleNamespace(now=0, monotonic=lambda: clock.now), store.Checkpoint.after_epoch

    def end_epoch(checkpoint, model, optimiser, finished):
        clock.now += 100
        after_epoch(checkpoint, model, optimiser, finished)
        if from_a_release:
            tensors, about = files.load(checkpoint.path)
            files.save(checkpoint.path, tensors, {key: about[key] for key in ("members", "trunk", "finished")})
        if finished < 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(store, "time", clock)
    monkeypatch.setattr(store.Checkpoint, "after_epoch", end_epoch)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, members=1, epochs=3)
        clock.now += 5000  # while nothing runs
    run(tmp_path, members=1, epochs=3)
    (weights,) = tmp_path.glob("store/weights/*.safetensors")
    assert files.checked_about(weights)["seconds"] == seconds


def test_outputs_alone_give_the_tables(tmp_path, newly_trained):
    whole = run(tmp_path / "server")
    shutil.copytree(tmp_path / "server/store/outputs", tmp_path / "laptop/store/outputs")
    newly_trained()
    pd.testing.assert_frame_equal(run(tmp_path / "laptop"), whole)
    assert newly_trained() == []


def test_a_diverged_member_is_never_stored(tmp_path):
    with pytest.raises(FloatingPointError, match=r"the base network.*lr=1e\+30"):
        run(tmp_path, lr=1e30)
    assert Store(tmp_path / "store").files_by_key() == {}


def test_a_stored_member_outlives_a_test_set_on_which_it_overflows(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(40, 30)) / 100, np.arange(40) % 2
    for name, x_test in {"usual": x, "huge": np.sign(x) * 3e38}.items():
        np.savez(f"{name}.npz", x_train=x, y_train=y, x_test=x_test, y_test=y)
    run(tmp_path, dataset="usual.npz", members=1)
    with pytest.raises(FloatingPointError, match="on the test set"):
        run(tmp_path, dataset="huge.npz", members=1)
    assert len(list(tmp_path.glob("store/weights/*"))) == 1


def test_a_newer_store_is_refused(tmp_path):
    (tmp_path / "format.json").write_text(json.dumps({"format": files.FORMAT + 1}))
    with pytest.raises(ValueError, match="upgrade"):
        Store(tmp_path)


def test_a_store_of_format_1_opens(tmp_path, newly_trained):
    shutil.copytree(STORED / "store", tmp_path / "store")
    found = run(tmp_path, members=2, cuts="1")
    assert newly_trained() == []
    pd.testing.assert_frame_equal(found, pd.read_csv(STORED / "metrics.csv"), rtol=1e-4)
    shutil.rmtree(tmp_path / "store/outputs")  # so that the weights are read too
    pd.testing.assert_frame_equal(run(tmp_path, members=2, cuts="1"), found, rtol=1e-3, atol=1e-5)
    assert newly_trained() == []


def test_an_ensemble_of_format_1_opens():
    ensemble = SubEnsemble.load(STORED / "ensemble.safetensors", models.mlp(64, 1, hidden=[8]))
    found = ensemble.predict(datasets.digits()[2][:5].flatten(1) / 255)
    expected = {
        name: torch.tensor(values) for name, values in json.loads((STORED / "prediction.json").read_text()).items()
    }
    torch.testing.assert_close({name: getattr(found, name) for name in expected}, expected, rtol=1e-4, atol=1e-4)
