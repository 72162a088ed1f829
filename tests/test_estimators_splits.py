"""The estimators keep their promise of coverage when rows repeat, belong together, or have a rare class."""

import numpy as np
import pytest

from subens_lib import SubEnsembleClassifier, SubEnsembleRegressor
from subens_lib.data.splitting import split

BRIEF = {"members": 1, "hidden": (64, 64), "steps": 400, "random_state": 0}
TENTHS = (0.1, 0.1)


def parts_of(found):
    return found.calibration, found.validation, found.training


def test_copies_stay_in_one_part():
    random = np.random.default_rng(0)
    x, y = np.tile(random.normal(size=(80, 5)), (4, 1)), np.tile(random.integers(2, size=80), 4)
    found = split(x, y, None, TENTHS, seed=0)
    originals = [set(rows % 80) for rows in parts_of(found)]
    assert list(map(len, originals)) == [9, 8, 63] and len(set.union(*originals)) == 80


def test_rows_that_are_equal_by_chance_are_divided():
    x = np.random.default_rng(0).integers(2, size=(1000, 3)).astype(float)
    found = split(x, x.sum(1).astype(int) % 2, None, TENTHS, seed=0)
    assert [len(rows) for rows in parts_of(found)] == [100, 100, 800]
    assert len(np.unique(x[found.training], axis=0)) == 8 and found.calibration_groups is None


def test_a_copy_joins_two_groups():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(200, 5)), random.normal(size=200)
    x[100::2], y[100::2] = x[:100:2], y[:100:2]
    found = split(x, y, np.arange(200) // 2, TENTHS, seed=0)
    assert sum(len(set(rows // 2 % 50)) for rows in parts_of(found)) == 50


@pytest.mark.parametrize("groups", [None, np.arange(80) // 2])
def test_every_class_is_trained_on(groups):
    x, y = np.random.default_rng(0).normal(size=(80, 3)), np.array([2, 2, 3] + [0] * 37 + [1] * 40)
    for seed in range(30):
        assert set(y[split(x, y, groups, (0.45, 0.45), seed).training]) == {0, 1, 2, 3}


def test_a_rare_class_has_its_share_of_the_calibration_rows():
    x, y = np.random.default_rng(0).normal(size=(10_000, 3)), (np.arange(10_000) < 100).astype(int)
    assert all(9 <= y[split(x, y, None, TENTHS, seed).calibration].sum() <= 11 for seed in range(5))


def test_sets_cover_new_rows_when_each_training_row_is_there_four_times():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(1080, 10)), random.integers(3, size=1080)
    model = SubEnsembleClassifier(**BRIEF).fit(np.tile(x[:80], (4, 1)), np.tile(y[:80], 4))
    assert model.predict_set(x[80:])[np.arange(1000), y[80:]].mean() > 0.75


def test_intervals_cover_new_subjects_when_groups_are_given():
    random = np.random.default_rng(0)
    subjects, targets = random.normal(size=(550, 10)), random.normal(size=550)
    groups = np.arange(250) // 5
    x, y = subjects[groups] + random.normal(0, 0.01, (250, 10)), targets[groups] + random.normal(0, 0.01, 250)

    def covered(**options):
        low, high = SubEnsembleRegressor(**BRIEF).fit(x, y, **options).predict_interval(subjects[50:]).T
        return np.mean((low <= targets[50:]) & (targets[50:] <= high))

    assert covered() < 0.5 and covered(groups=[f"subject {group}" for group in groups]) > 0.75


def test_too_few_groups_cannot_promise_a_high_level():
    x = np.random.default_rng(0).normal(size=(300, 3))
    model = SubEnsembleRegressor(1, steps=5).fit(x, x[:, 0], groups=np.arange(300) % 6)
    assert model.predict_interval(x, 0.66).shape == (300, 2)
    with pytest.raises(ValueError, match=r"only 2 groups .* up to 0\.66"):
        model.predict_interval(x, 0.9)


def test_a_large_group_is_no_more_likely_to_be_held_out():
    x, y = np.random.default_rng(0).normal(size=(300, 3)), np.random.default_rng(1).normal(size=300)
    groups = np.minimum(np.arange(300), 99)  # The last of the 100 groups has two thirds of the rows.
    assert 20 <= sum(299 in split(x, y, groups, TENTHS, seed).training for seed in range(30)) < 30
