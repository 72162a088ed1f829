"""A row that is unlike the training rows gets more doubt, and an ordinary row gets none."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import real_file

from subens_lib import Recipe, SubEnsemble, SubEnsembleClassifier, SubEnsembleRegressor, models, read_csv


def houses(rows, seed):
    random = np.random.default_rng(seed)
    area, town = random.normal(100, 10, rows), random.choice(["Lima", "Oslo", "Pune"], rows)
    frame = pd.DataFrame({"area": area, "rooms": area / 25 + random.normal(0, 0.02, rows), "town": town, "floors": 1})
    return frame, area + 30 * (town == "Oslo") + random.normal(0, 2, rows)


NEW = houses(300, seed=1)[0]
CHANGES = {
    "far": NEW.assign(area=NEW["area"] + 100, rooms=NEW["rooms"] + 4),
    "very far": NEW.assign(area=NEW["area"] * 100),
    "values that do not go together": NEW.assign(area=115, rooms=3.4),
    "a constant changes": NEW.assign(floors=3),
    "an empty cell": NEW.assign(area=np.nan),
    "a new category": NEW.assign(town="Kobe"),
    "an empty category": NEW.assign(town=None),
}


def trained_on_a_table(folder, frame, y):
    frame.assign(y=y).to_csv(folder / "houses.csv", index=False)
    table = read_csv(folder / "houses.csv")
    net = models.mlp(len(table.columns), 2, standardise=table.x)
    ensemble = SubEnsemble(net, 1, 2, table.x, task=table.task).fit(table[:800], recipe=Recipe(20))
    ensemble.calibrate(table[800:]).save(folder / "e.safetensors")
    return SubEnsemble.load(folder / "e.safetensors", net)


@pytest.fixture(scope="module", params=["estimator", "read_csv"])
def predictors(request, tmp_path_factory):
    """A regressor and a classifier. Each is an ensemble, with a function that turns a frame into its inputs."""
    frame, price = houses(1000, seed=0)
    found = []
    for kind, y in ((SubEnsembleRegressor, price), (SubEnsembleClassifier, np.where(price > 110, "dear", "cheap"))):
        if request.param == "estimator":
            model = kind(2, hidden=(32, 32), steps=300, random_state=0).fit(frame, y)
            found.append((model.ensemble_, model.features_.apply))
        else:
            ensemble = trained_on_a_table(tmp_path_factory.mktemp("houses"), frame, y)
            found.append((ensemble, lambda new, own=ensemble: own._schema.encoding.apply(new, "x", np.float32)))
    return found


@pytest.mark.parametrize("change", CHANGES)
def test_an_unusual_row_gets_clearly_more_doubt(predictors, change):
    (usual, unusual), (sure, unsure) = (
        [ensemble.predict(encode(frame)) for frame in (NEW, CHANGES[change])] for ensemble, encode in predictors
    )
    assert (unusual.variance.sqrt() > 3 * usual.variance.sqrt().median()).all()
    assert (unusual.epistemic_variance > usual.variance.median()).all()
    assert sure.probs.amax(1).median() > 0.9 and unsure.probs.amax(1).quantile(0.9) < 0.8
    assert unsure.sets(0.9).all() and sure.sets(0.9).all(1).float().mean() < 0.1
    assert unsure.mutual_information.median() > sure.mutual_information.median()


def test_ordinary_rows_get_no_added_doubt_and_no_answer_changes(predictors, monkeypatch):
    frame = pd.concat([NEW, *CHANGES.values()])
    with_doubt = [ensemble.predict(encode(frame)) for ensemble, encode in predictors]
    for ensemble, _ in predictors:
        monkeypatch.setattr(ensemble, "_range", None)
    without = [ensemble.predict(encode(frame)) for ensemble, encode in predictors]
    assert torch.equal(with_doubt[0].mean, without[0].mean) and with_doubt[1].labels == without[1].labels
    assert torch.equal(with_doubt[0].variance[:300], without[0].variance[:300])
    assert torch.equal(with_doubt[1].probs[:300], without[1].probs[:300])


def test_an_export_adds_the_same_doubt(predictors):
    runtime = pytest.importorskip("onnxruntime")
    ensemble, encode = predictors[0]
    x = encode(pd.concat([NEW[:2], *(frame[:2] for frame in CHANGES.values())]))
    ensemble.export("e.onnx")
    session = runtime.InferenceSession("e.onnx")
    variance = session.run(["variance"], {session.get_inputs()[0].name: x})[0]
    np.testing.assert_allclose(variance, ensemble.predict(x).variance, rtol=1e-3)


@pytest.mark.parametrize("columns", [["town"], ["area"]])
def test_a_table_with_one_kind_of_column_exports(columns):
    pytest.importorskip("onnxruntime")
    frame, price = houses(100, seed=0)
    model = SubEnsembleClassifier(1, hidden=(4,), steps=5).fit(frame[columns], price > 110)
    model.ensemble_.export("e.onnx"), model.ensemble_.export("e.pt2")
    x = torch.from_numpy(model.features_.apply(CHANGES["an empty cell"].assign(town="Kobe")))
    assert torch.export.load("e.pt2").module()(x)[0].max() <= 0.75


def test_new_values_in_sparse_columns_are_ordinary():
    words = (np.random.default_rng(0).random((600, 400)) < 0.004).astype(float)
    model = SubEnsembleRegressor(1, hidden=(4,), steps=5, random_state=0).fit(words[:300], words[:300].sum(1))
    novelty = model.ensemble_._range.novelty(torch.from_numpy(model.features_.scaled(words[300:].copy())))
    assert (novelty > 0).float().mean() < 0.03


def test_penguins_a_hundred_times_too_large():
    frame = pd.read_csv(real_file("tables/penguins.csv")).dropna()
    species = frame.pop("species")
    model = SubEnsembleClassifier(1, steps=200, random_state=0).fit(frame, species)
    giants = frame.assign(**100 * frame.select_dtypes("number"))
    assert model.predict_proba(frame).max(1).mean() > 0.9 and model.predict_proba(giants).max() < 0.4


def test_a_few_stray_training_cells_do_not_hide_a_far_row():
    frame, price = houses(1000, seed=0)
    frame.loc[:2, "area"] = 99_999
    model = SubEnsembleRegressor(1, hidden=(4,), steps=5, random_state=0).fit(frame, price)
    novelty = model.ensemble_._range.novelty(
        torch.from_numpy(model.features_.apply(NEW.assign(area=NEW["area"] + 100)))
    )
    assert novelty.min() > 0.5
