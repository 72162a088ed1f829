"""Names travel with the data, and new data is matched by them."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

from subens_lib import Recipe, SubEnsemble, metrics, models, read_csv, read_images

RECIPE = Recipe(15, 16)


@pytest.fixture
def frame():
    dice = np.random.default_rng(0)
    kind = np.arange(90) % 3
    return pd.DataFrame(
        {"u": kind + dice.normal(0, 0.1, 90), "v": dice.normal(0, 1, 90), "kind": np.array([*"abc"])[kind]}
    )


def written(frame, name="second.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def fitted(*data, example=None, outputs=3):
    example = data[0] if example is None else example
    return SubEnsemble(models.mlp(example.shape[1], outputs), 2, 2, example).fit(*data, recipe=RECIPE)


def test_columns_are_matched_by_name_also_after_loading(frame):
    fitted(frame[["u", "v"]], frame["kind"], example=np.zeros((1, 2))).save("e.safetensors")
    ensemble = SubEnsemble.load("e.safetensors", models.mlp(2, 3))
    assert (ensemble.columns, ensemble.classes) == (["u", "v"], ["a", "b", "c"])
    assert ensemble.predict(frame[["kind", "v", "u"]]).labels == list(frame["kind"])
    with pytest.raises(ValueError, match=r"lacks the columns \['v'\], and has \['w'\]"):
        ensemble.predict(frame[["u", "v"]].rename(columns={"v": "w"}))
    with pytest.raises(ValueError, match="class 'd' in row 1"):
        ensemble.calibrate(frame, frame["kind"].replace("b", "d"))


def test_a_new_fit_may_bring_new_names_unless_it_keeps_the_trunk(frame):
    ensemble, renamed = fitted(frame[["u", "v"]], frame["kind"]), frame[["u", "v"]].add_prefix("new ")
    with pytest.raises(ValueError, match="lacks the columns"):
        ensemble.fit(renamed, frame["kind"], pretrained=True)
    ensemble.fit(renamed, frame["kind"].str.upper(), recipe=Recipe(1))
    assert (ensemble.columns, ensemble.classes) == (["new u", "new v"], ["A", "B", "C"])


FORMS = {
    "table": lambda table: (table,),
    "tensors": lambda table: (table.x, table.y),
    "loader": lambda table: (DataLoader(TensorDataset(table.x, table.y), 16),),
    "rows": lambda table: (table[1:],),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_second_file_that_lacks_a_class_calibrates_by_name(frame, form, caplog):
    train = read_csv(written(frame, "train.csv"))
    ensemble = fitted(*FORMS[form](train), example=torch.zeros(1, 2))
    second = read_csv(written(frame.assign(v=-frame["v"]).query("kind != 'a'")[["v", "u", "kind"]]))
    assert ensemble.calibrate(*FORMS[form](second)).predict(train).probs.amax(1).mean() > 0.85
    assert not caplog.text
    assert ensemble.predict(second).labels == ["b", "c"] * 30


def test_like_reads_a_second_file_as_the_first(frame):
    frame = frame.assign(colour=["red", "green"] * 45, v=frame["v"].mask(frame.index < 5))
    train = read_csv(written(frame, "train.csv", sep=";", decimal=","), "kind", decimal=",")
    assert train.columns == ["u", "v", "v is empty", "colour = green", "colour = red"]
    part = frame.query("kind != 'a' and colour == 'red'")
    second = read_csv(written(part[["kind", "colour", "v", "u"]].assign(extra="x"), sep=";", decimal=","), like=train)
    assert torch.equal(second.x, train.x[part.index]) and torch.equal(second.y, train.y[part.index])

    fitted(train, example=train.x).save("e.safetensors")
    ensemble = SubEnsemble.load("e.safetensors", models.mlp(5, 3))
    unlabelled = read_csv(written(part.drop(columns="kind")), like=ensemble, decimal=".")
    assert unlabelled.y is None and torch.equal(unlabelled.x, second.x)
    assert ensemble.predict(unlabelled).labels == ensemble.predict(part).labels == list(part["kind"])
    with pytest.raises(ValueError, match="like="):
        ensemble.predict(read_csv(written(frame[:41]), "kind"))
    with pytest.raises(ValueError, match=r"lacks the columns \['colour'\]"):
        read_csv(written(part[["u", "v"]]), like=train)
    with pytest.raises(ValueError, match="row 1 of column 'kind' holds 'd', which is not among"):
        read_csv(written(part.assign(kind="d")), like=train, decimal=".")


def test_a_tensor_with_names_is_still_safe_to_load(frame):
    table = read_csv(written(frame))
    torch.save(table.x, "x.pt")
    assert torch.equal(torch.load("x.pt", weights_only=True), table.x)


def test_exports_carry_the_names(frame):
    runtime = pytest.importorskip("onnxruntime")
    table = read_csv(written(frame))
    ensemble, extra = fitted(table, example=table.x), {"subens.json": ""}
    ensemble.export("e.onnx"), ensemble.export("e.pt2")
    torch.export.load("e.pt2", extra_files=extra)
    for about in (extra, runtime.InferenceSession("e.onnx").get_modelmeta().custom_metadata_map):
        found = json.loads(about["subens.json"])
        assert (found["columns"], found["classes"]) == (["u", "v"], ["a", "b", "c"])


def test_a_folder_that_lacks_a_class(caplog):
    for split, names in (("train", "abc"), ("val", "bc"), ("other", "cd")):
        for name in names:
            Path(split, name).mkdir(parents=True)
            for i in range(8):
                Image.new("L", (4, 4), 70 * "abcd".index(name) + 2 * i + (split != "train")).save(
                    f"{split}/{name}/{i}.png"
                )
    train = read_images("train", 4, 1)
    net = torch.nn.Sequential(torch.nn.Flatten(), models.mlp(16, 3))
    ensemble = SubEnsemble(net, "DE", 1, train[0][0][None]).fit(train, recipe=Recipe(150, 24))
    val = read_images("val", 4, 1, classes=ensemble.classes)
    assert metrics.error_pct(ensemble.predict(val).probs, val.targets) == 0 and not caplog.text
    assert ensemble.calibrate(read_images("val", 4, 1)).predict(train).probs.amax(1).mean() > 0.8
    assert ensemble.predict(read_images("val/c", 4, 1, classes=train.classes)).labels == ["c"] * 8
    with pytest.raises(ValueError, match="class 'd' in row 8"):
        ensemble.calibrate(read_images("other", 4, 1))
    with pytest.raises(ValueError, match=r"\['d'\], which are not among"):
        read_images("other", classes=train.classes)


SELECTIONS = {
    "slice": lambda values: values[:60],
    "positions": lambda values: values[torch.arange(60)].clone(),
    "mask": lambda values: values[np.arange(len(values)) < 60],
    "split": lambda values: copy.deepcopy(values.split(60)[0]),
}


@pytest.mark.parametrize("how", SELECTIONS)
def test_rows_of_a_second_file_keep_their_names(frame, how):
    select = SELECTIONS[how]
    train = read_csv(written(frame, "train.csv"))
    ensemble = fitted(select(train.x), select(train.y))
    second = read_csv(written(frame[["v", "u", "kind"]]))
    assert ensemble.predict(select(second.x)).labels == list(frame["kind"][:60])


def test_choosing_columns_or_computing_gives_an_ordinary_tensor(frame):
    x = read_csv(written(frame)).x
    assert all(type(result) is torch.Tensor for result in (x[:, [1, 0]], x[..., [1, 0]], x[0], x.flip(1), x + 1))


def test_columns_whose_names_are_numbers_are_matched(frame):
    years = frame.rename(columns={"u": 2019, "v": 2020})
    assert fitted(years[[2019, 2020]], frame["kind"]).predict(years[[2020, 2019]]).labels == list(frame["kind"])


def test_data_sets_with_different_names_cannot_be_joined(frame):
    tables = [read_csv(written(frame[order])) for order in (["u", "v", "kind"], ["v", "u", "kind"])]
    with pytest.raises(ValueError, match="joined data sets have different columns"):
        fitted(ConcatDataset([TensorDataset(table.x, table.y) for table in tables]), example=tables[0].x)


def test_the_largest_float32_is_refused_even_if_the_outputs_stay_finite(frame):
    ensemble = fitted(frame[["u", "v"]], frame["kind"])
    with pytest.raises(ValueError, match="would overflow in row 1"):
        ensemble.predict(torch.tensor([[0, 0], [0, -3e38]]))
