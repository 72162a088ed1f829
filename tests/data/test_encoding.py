"""What becomes of a column. Each case is tried in a CSV file and in an estimator's DataFrame."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from subens_lib import Recipe, SubEnsemble, SubEnsembleClassifier, models, read_csv
from subens_lib.data.features import Features

DAYS = pd.Series(pd.date_range("2024-01-01", periods=30))


def as_table(frame, name="data.csv", **options):
    frame.assign(y=np.arange(len(frame)) % 7 + 0.5).to_csv(name, index=False)
    return read_csv(name, **options)


def through_a_file(frame, new=None):
    table = as_table(frame)
    table = table if new is None else as_table(new, "new.csv", like=table)
    return pd.DataFrame(table.x.numpy(), columns=table.columns)


def through_an_estimator(frame, new=None):
    features = Features()
    features.learn(frame)
    return pd.DataFrame(features.encoding.apply(frame if new is None else new, "X"), columns=features.encoding.names)


@pytest.fixture(params=[through_a_file, through_an_estimator])
def encoded(request):
    def encode(values, new=None):
        frames = [pd.DataFrame({"c": cells, "other": 1.0}) for cells in (values, new) if cells is not None]
        return request.param(*frames).drop(columns="other")

    return encode


@pytest.mark.parametrize("mark", ["?", "-", "#DIV/0!", "NA", " n/a ", "None", " ", None])
def test_a_mark_among_numbers_is_an_empty_cell(encoded, mark):
    found = encoded(np.array([*["1", "2", "4"] * 10, mark], dtype=object) if mark else [*[1, 2, 4] * 10, None])
    assert list(found) == ["c", "c is empty"] and found.to_numpy()[:3].tolist() == [[1, 0], [2, 0], [4, 0]]
    assert found.iloc[-1].tolist() == pytest.approx([2, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        (["Paris", "PARIS", "Paris", " paris", "Le  Mans", "Le Mans"], {"= Le  Mans": 10, "= Paris": 20}),
        (["Yes", "yes ", "YES", "No", "?", "NA"], {"is empty": 10, "= No": 5, "= YES": 15}),
        (["Caf\u00e9", "Cafe\u0301", "Caf\u00e9"], {"= Caf\u00e9": 15}),
        (["EU", "NA", None], {"is empty": 5, "= EU": 5, "= NA": 5}),
        (["Aa", "aa", "AA"], {"= AA": 5, "= Aa": 5, "= aa": 5}),
        (["NY", "NY", "ny", "CA"], {"= CA": 5, "= NY": 15}),
        (["1.2.10", "2.1.12"], {"= 1.2.10": 5, "= 2.1.12": 5}),
        (["8:30", "12:00", "all day"], {"= 12:00": 5, "= 8:30": 5, "= all day": 5}),
        (["2011-12", "2012-13"], {"= 2011-12": 5, "= 2012-13": 5}),
        (["none", "unknown"], {"= none": 5, "= unknown": 5}),
        (["none", "low", "high"], {"= high": 5, "= low": 5, "= none": 5}),
        (["1", "2", "4+"], {"= 1": 5, "= 2": 5, "= 4+": 5}),
    ],
)
def test_the_spellings_of_a_category(encoded, values, counts):
    assert encoded(values * 5).sum().to_dict() == {f"c {name}": count for name, count in counts.items()}


def test_numbers_that_vary_only_beyond_float32_keep_their_digits(encoded):
    assert encoded(1.7e9 + np.arange(11))["c"].tolist() == list(range(-5, 6))


def test_booleans_are_numbers(encoded):
    assert encoded(["True", "false", "TRUE"] * 5)["c"].tolist() == [1, 0, 1] * 5


def test_a_column_whose_type_says_text_is_text():
    frame = pd.DataFrame({"c": ["1.1", "1.10", "2"] * 5})
    assert list(through_an_estimator(frame)) == as_table(frame, dtype={"c": str}).columns
    assert list(through_an_estimator(frame)) == ["c = 1.1", "c = 1.10", "c = 2"]
    assert list(through_an_estimator(pd.DataFrame({"c": pd.Categorical(["Bob", "BOB"] * 5)}))) == ["c = BOB", "c = Bob"]


def test_measurements_with_many_bad_cells_are_refused_and_not_left_out(encoded):
    with pytest.raises(ValueError, match=r"holds '~0\.5'"):
        encoded([f"~{i}.5" if i % 4 == 0 else f"{i}.5" for i in range(200)])
    with pytest.raises(ValueError, match=r"holds '90\+'"):
        encoded([*map(str, range(18, 90)), "90+"] * 6)


def test_the_advice_about_a_bad_cell_can_be_followed():
    frame = pd.DataFrame({"c": [*map(str, list(range(30)) * 5), "oops"]})
    for encode in (through_a_file, through_an_estimator):
        with pytest.raises(ValueError, match=r"'oops'.*dtype=\{'c': 'category'\}.*astype\('category'\)"):
            encode(frame)
    assert as_table(frame, dtype={"c": "category"}).x.shape[1] == 30
    assert through_an_estimator(frame.astype("category")).shape[1] == 30


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.astype(str),
        DAYS.dt.date,
        *(DAYS.dt.strftime(style) for style in ("%A, %B %d, %Y", "%d-%m-%y", "%d%b%Y", "%c", "%m/%d/%Y %I:%M %p")),
        DAYS.astype(str).astype("category"),
        DAYS.dt.strftime("%m/%d/%y %H:%M"),
        DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        *(
            DAYS.dt.strftime(style)
            for style in ("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y/%m/%d", "%b %d, %Y", "%d %B %Y")
        ),
    ],
)
def test_dates_are_days_with_their_weekday(encoded, dates):
    found = encoded(dates)
    assert found["c"].tolist() == list(range(1461, 1491))  # Four years after the origin, with one leap day.
    assert found["c is a Monday"].tolist() == [day % 7 == 0 for day in range(30)]


def test_times_of_day_seasons_and_empty_dates(encoded):
    times = pd.Series([*pd.date_range("2024-01-01 06:00", periods=900, freq="13h"), pd.NaT])
    found = encoded(times.astype(str).mask(times.isna(), "?"))
    first = found.iloc[0]
    assert first[["c", "c is in hour 6", "c is in month 1", "c sine of the day"]].tolist() == pytest.approx(
        [1461.25, 1, 1, 1]
    )
    assert found.iloc[-1, 1:].to_dict() == dict.fromkeys(found.columns[1:], 0) | {"c is empty": 1}


@pytest.mark.parametrize(
    "values",
    [pd.to_timedelta([6, 12], "h"), ["6:00", "12:00"], ["6:00 AM", "12:00 pm"], [datetime.time(6), datetime.time(12)]],
)
def test_durations_and_times_of_day_are_days(encoded, values):
    assert encoded(values)["c"].tolist() == [0.25, 0.5]


def test_dates_whose_order_is_unclear_are_refused_until_it_is_given(encoded):
    dates = DAYS[:12].dt.strftime("%d/%m/%Y")
    with pytest.raises(ValueError, match=r"'c' has dates such as '01/01/2024'.*dayfirst"):
        encoded(dates)
    table = as_table(pd.DataFrame({"c": dates}), parse_dates=["c"], dayfirst=True)
    assert table.x[:, 0].tolist() == list(range(1461, 1473))
    assert torch.equal(read_csv("data.csv", like=table).x, table.x)
    assert torch.equal(read_csv("data.csv", dayfirst=True).x, table.x)
    assert torch.equal(as_table(pd.DataFrame({"c": DAYS[:12]}), "iso.csv", like=table).x, table.x)
    with pytest.raises(ValueError, match="dayfirst"):
        encoded(DAYS, new=dates)
    with pytest.raises(ValueError, match="must have no time zone"):
        encoded(DAYS, new=DAYS.dt.tz_localize("Europe/Berlin"))
    assert encoded(DAYS.dt.strftime("%d/%m/%Y"), new=dates)["c"].tolist() == list(range(1461, 1473))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DAYS, DAYS.astype("datetime64[ms]").astype("int64")),
        (DAYS, [2024] * 30),
        (DAYS - DAYS[0], range(30)),
        (DAYS - DAYS[0], DAYS),
        (range(30), DAYS),
        (DAYS, DAYS - DAYS[0]),
    ],
)
def test_dates_durations_and_numbers_do_not_stand_for_each_other(encoded, first, second):
    with pytest.raises(ValueError, match=r"column 'c' holds .* which is not a"):
        encoded(first, new=second)


def test_every_one_of_many_categories_gets_a_column(encoded):
    assert (encoded([f"shop {i % 200}" for i in range(5000)]).sum() == 25).sum() == 200


def test_a_value_that_few_rows_have_is_never_stored():
    pytest.importorskip("onnxruntime")
    frame = pd.DataFrame({"note": ["secret diagnosis"] + [""] * 124, "pay": np.arange(125) * 1000 + 0.75})
    frame["mail"] = [f"person{i // 4}@example.com" for i in range(120)] + ["office@example.com"] * 5
    table = as_table(frame)
    ensemble = SubEnsemble(models.mlp(len(table.columns), 1), 1, 2, table.x, task="regression")
    ensemble.fit(table, recipe=Recipe(1)).save("e.safetensors")
    ensemble.export("e.onnx"), ensemble.export("e.pt2")
    for name in ("e.safetensors", "e.onnx", "e.pt2"):
        stored = Path(name).read_bytes()
        assert b"office@example.com" in stored
        assert not any(text in stored for text in (b"secret", b"person", json.dumps(frame["pay"].median()).encode()))


@pytest.mark.parametrize("mark", ["?", "NA", "", "n/a"])
def test_the_spellings_of_a_target(mark):
    frame = pd.DataFrame({"a": np.arange(60) % 5, "y": ["Yes", "yes ", "YES", "Yes", "No", mark] * 10})
    frame.to_csv("data.csv", index=False)
    table = read_csv("data.csv")
    assert table.classes == ["No", "Yes"] and table.y.tolist() == [1, 1, 1, 1, 0] * 10
    model = SubEnsembleClassifier(1, steps=50, random_state=0).fit(frame[["a"]] * 0 + 1, frame["y"])
    assert model.classes_.tolist() == ["No", "Yes"] and model.score(frame[["a"]] * 0 + 1, frame["y"]) == 0.8
