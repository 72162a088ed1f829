"""Rows that `fit` has seen never calibrate, and rows that are equal by chance do."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from subens_lib import Recipe, SubEnsemble, models
from subens_lib.data import copies
from subens_lib.data.named import NamedTensors


def fitted(x, y, *, stream=False, **options):
    task = "regression" if y.is_floating_point() else "classification"
    data = (DataLoader(TensorDataset(x, y), 64, shuffle=True),) if stream else (x, y)
    return SubEnsemble(models.mlp(x.shape[1], 2, (4,)), 1, 1, x, task=task).fit(*data, recipe=Recipe(1), **options)


def assert_refused(ensemble, *data):
    with pytest.raises(ValueError, match="used by fit"):
        ensemble.calibrate(*data)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("columns", "regression"), [(1, False), (20, False), (3, True)])
def test_training_and_validation_rows_are_refused_or_left_out(columns, regression, stream):
    x, y = torch.randn(500, columns), 50 + torch.randn(500) if regression else torch.randint(2, (500,))
    validation = TensorDataset(x[300:400], y[300:400]) if stream else (x[300:400], y[300:400])
    ensemble = copy.deepcopy(fitted(x[:300], y[:300], stream=stream, validation=validation))
    for rows in (torch.randperm(300), torch.arange(20).repeat(3), torch.arange(300, 400), torch.arange(330, 430)):
        assert_refused(ensemble, x[rows].double().numpy(), y[rows].numpy())
        assert_refused(ensemble, DataLoader(TensorDataset(x[rows], y[rows]), 7, shuffle=True))
    clean = ensemble.calibrate(x[400:], y[400:])._calibration
    mixed = ensemble.calibrate(x[390:], y[390:])._calibration
    torch.testing.assert_close(mixed.scores, clean.scores, atol=1e-5, rtol=0)


def test_the_rows_of_an_earlier_fit_stay_refused():
    x, y = torch.randn(200, 3), torch.randint(2, (200,))
    assert_refused(fitted(x[:100], y[:100]).fit(x[100:], y[100:], recipe=Recipe(1)), x[:50], y[:50])


def test_a_file_refuses_the_same_rows_but_holds_no_hash_of_a_row():
    x, y = torch.randn(300, 3), torch.randint(2, (300,))
    ensemble = fitted(x[:200], y[:200], validation=(x[200:], y[200:]))
    ensemble.save("e.safetensors")
    pickled = pickle.dumps(ensemble)
    assert not any(row.tobytes() in Path("e.safetensors").read_bytes() + pickled for row in ensemble._seen[0].rows)
    for restored in (SubEnsemble.load("e.safetensors", models.mlp(3, 2, (4,))), pickle.loads(pickled)):
        for rows in (torch.randperm(200), torch.arange(200).repeat(2), torch.arange(200, 300)):
            assert_refused(restored, x[rows], y[rows])


def few_rows(kind):
    """1,000 rows, many of which are equal by chance."""
    if kind == "yes or no":
        x = torch.randint(2, (1000, 3)).float()
        return x, (x.sum(1) + torch.randn(1000) > 1.5).long()
    kinds = 10 if kind == "products" else 60
    product = torch.randint(kinds, (1000,))
    noise = torch.rand(1000) < (0.3 if kind == "noisy products" else 0)
    return torch.randn(kinds, 6)[product], (product + noise) % 2


@pytest.mark.parametrize("kind", ["yes or no", "products", "noisy products"])
def test_rows_that_are_equal_by_chance_calibrate(kind):
    x, y = few_rows(kind)
    ensemble = fitted(x[:700], y[:700])
    assert len(ensemble.calibrate(x[700:], y[700:])._calibration.scores) == 300
    assert_refused(ensemble, x[:700].flip(0), y[:700].flip(0))
    assert len(set(copies.copy_groups(x, y))) > 950


def test_a_subset_is_refused_even_if_each_of_its_rows_could_be_equal_by_chance():
    x, y = torch.randint(2, (900, 9)).float(), torch.randint(2, (900,))
    ensemble = fitted(x[:600], y[:600])
    assert_refused(ensemble, x[:300], y[:300])
    assert len(ensemble.calibrate(x[600:], y[600:])._calibration.scores) == 300


@pytest.mark.parametrize("columns", [1, 30])
def test_copies_get_one_group(columns):
    x, y = np.random.default_rng(0).normal(size=(80, columns)), np.array(["a", "b"] * 40)
    assert copies.copy_groups(x.repeat(4, 0), y.repeat(4)).tolist() == np.arange(80).repeat(4).tolist()


def test_a_row_keeps_its_hash_in_another_form():
    y, pixels, ids = torch.zeros(3), torch.randint(256, (3, 1, 4, 4), dtype=torch.uint8), torch.randint(2, 99, (3, 5))
    assert np.array_equal(copies.hash_rows(pixels, y), copies.hash_rows(pixels.double() / 255, y))
    padded = torch.cat([ids, torch.ones_like(ids)], dim=1)
    short, long = (NamedTensors({"input_ids": own, "attention_mask": (own > 1).long()}) for own in (ids, padded))
    assert np.array_equal(copies.hash_rows(short, y), copies.hash_rows(long, y))
