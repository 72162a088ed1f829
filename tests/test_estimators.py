import joblib
import numpy as np
import pandas as pd
import pytest
from conftest import real_file
from sklearn.datasets import make_friedman1
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from subens_lib import SubEnsembleClassifier, SubEnsembleRegressor

BRIEF = {"members": 2, "hidden": (64,), "steps": 60}


@parametrize_with_checks([SubEnsembleClassifier(**BRIEF), SubEnsembleRegressor(**BRIEF)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture
def untidy():
    dice = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": dice.lognormal(0, 1, 600),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(dice.uniform(0, 60, 600), "s"),
            "town": dice.choice(["Oslo", "Lima", None], 600),
            "sold": pd.array(dice.choice([True, False, None], 600), "boolean"),
            "grade": pd.Categorical(dice.integers(3, size=600)),
            "id": [f"row {i}" for i in range(600)],
        }
    )
    y = (
        5 * (frame["town"] == "Oslo")
        + 3 * frame["sold"].isna()
        + frame["when"].dt.second / 10
        + dice.normal(0, 0.3, 600)
    )
    return frame.assign(size=frame["size"].mask(frame.index % 7 == 0)), y.to_numpy(float)


def test_a_regressor_takes_an_untidy_frame_and_survives_joblib(untidy):
    frame, rest, y, y_rest = train_test_split(*untidy, random_state=0)
    joblib.dump(SubEnsembleRegressor(2, steps=400, random_state=0).fit(frame, y), "model.joblib")
    model = joblib.load("model.joblib")
    mean, deviation = model.predict(rest, return_std=True)
    low, high = model.predict_interval(rest, 0.9).T
    assert np.std(mean - y_rest) < 0.5 and 0.2 < np.median(deviation) < 0.6
    assert 0.75 < np.mean((low <= y_rest) & (y_rest <= high)) < 1
    with pytest.raises(ValueError, match="at least 99 calibration rows, not 45"):
        model.predict_interval(rest, 0.99)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(rest[rest.columns[::-1]])


def test_a_classifier_gives_names_and_sets():
    frame = pd.read_csv(real_file("tables/penguins.csv"))
    frame, rest, y, y_rest = train_test_split(frame.drop(columns="species"), frame["species"], random_state=0)
    model = SubEnsembleClassifier(2, steps=200, random_state=0).fit(frame, y)
    assert (model.predict(rest) == y_rest).mean() > 0.95
    assert model.predict_set(rest, 0.9)[np.arange(len(rest)), np.searchsorted(model.classes_, y_rest)].mean() > 0.7


def test_in_a_pipeline_under_cross_validation():
    x, y = make_friedman1(400, noise=0.5, random_state=0)
    pipeline = make_pipeline(StandardScaler(), SubEnsembleRegressor(2, steps=200, random_state=0))
    assert cross_val_score(pipeline, x, y, cv=KFold(2)).min() > 0.7


@pytest.mark.parametrize("kind", [SubEnsembleClassifier, SubEnsembleRegressor])
def test_several_targets_are_refused(kind):
    with pytest.raises(ValueError, match="multi-label and several regression targets are not supported"):
        kind().fit(np.eye(4), np.eye(4)[:, :2])


def test_a_duration_as_the_target_is_refused():
    with pytest.raises(ValueError, match="dates or durations"):
        SubEnsembleRegressor().fit(np.eye(4), pd.to_timedelta([1, 2, 3, 4], "h"))


def test_a_row_of_totals_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).random((50, 3)))
    frame.loc["sum"] = frame.sum()
    with pytest.raises(ValueError, match="totals"):
        SubEnsembleRegressor().fit(frame[[0, 1]], frame[2])


def test_rows_without_a_target_are_left_out():
    x = np.random.default_rng(0).normal(size=(60, 2))
    y = np.array([*x[:50, 0].astype(str), *["?", None] * 5], dtype=object)
    brief = SubEnsembleRegressor(np.int64(1), np.int64(3), steps=np.int64(5), random_state=0)
    expected = brief.fit(x[:50], x[:50, 0]).predict(x)
    np.testing.assert_allclose(brief.fit(x, y).predict(x), expected)


def test_columns_whose_names_are_numbers_are_not_confused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)))
    model = SubEnsembleRegressor(1, steps=5).fit(frame, frame[0])
    np.testing.assert_array_equal(model.predict(frame[[2, 1, 0]]), model.predict(frame))
    frame.columns = [2019, 2020, 2021]
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame, frame[2019]).predict(frame[[2021, 2020, 2019]])


def test_the_day_of_the_week_is_learnt_from_text():
    days = pd.Series(pd.date_range("2022-01-01", periods=600)).sample(frac=1, random_state=0)
    frame, y = days.astype(str).to_frame("day"), 10.0 * (days.dt.day_of_week >= 5) + days.dt.year
    assert (
        SubEnsembleRegressor(1, steps=300, random_state=0).fit(frame[:500], y[:500]).score(frame[500:], y[500:]) > 0.95
    )


@pytest.mark.parametrize(("shops", "rows"), [(200, 5000), (1000, 12_000)])
def test_many_categories_are_learnt(shops, rows):
    random = np.random.default_rng(0)
    shop = np.arange(rows + 1000) % shops
    frame = pd.DataFrame({"shop": [f"shop {number}" for number in shop]})
    y = random.normal(size=shops)[shop] + random.normal(0, 0.3, len(shop))
    model = SubEnsembleRegressor(1, hidden=(32, 32), steps=300, random_state=0).fit(frame[:rows], y[:rows])
    low, high = model.predict_interval(frame[rows:]).T
    assert model.score(frame[rows:], y[rows:]) > 0.87  # The noise allows 0.92.
    assert np.mean((low <= y[rows:]) & (y[rows:] <= high)) == pytest.approx(0.9, abs=0.04)


def test_irrelevant_columns_are_muted_but_one_that_matters_with_another_is_not():
    random = np.random.default_rng(0)
    shop = random.integers(10, size=1500)
    frame = pd.DataFrame({"price": random.normal(size=1500), "shop": [f"shop {number}" for number in shop]})
    model = SubEnsembleRegressor(1, hidden=(32, 32), steps=300, random_state=0)
    noise = random.normal(0, 0.2, 1500)
    assert len(model.fit(frame, frame["price"] + noise).features_.muted) == 10
    slopes = frame["price"] * (-1) ** shop
    y = slopes - slopes.groupby(shop).transform("mean") + noise
    assert model.fit(frame, y).score(frame, y) > 0.85


def test_score_leaves_out_rows_without_a_label():
    x, y = np.tile([[0.0], [1.0], [0.5]], (20, 1)), np.array([False, True, None] * 20)
    assert SubEnsembleClassifier(1, steps=50, random_state=0).fit(x, y).score(x, y) == 1
