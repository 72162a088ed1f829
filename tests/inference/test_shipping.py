import re
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from subens_lib import Recipe, SubEnsemble, SubEnsembleRegressor, models
from subens_lib.support import files


@pytest.fixture(params=["classification", "regression"])
def trained(request, digits):
    x, y = digits[0][:64], digits[1][:64]
    options, y = ({"num_classes": 4}, y % 4) if request.param == "classification" else ({}, 3.0 + y)
    return SubEnsemble(models.digits_cnn(), 3, 2, x, task=request.param, **options).fit(x, y, recipe=Recipe(8, 16)), x


def test_save_and_load(trained):
    ensemble, x = trained
    ensemble.save("ensemble.safetensors")
    assert set(load_file("ensemble.safetensors")) == set(ensemble.state_dict())
    loaded = SubEnsemble.load("ensemble.safetensors", models.digits_cnn())
    torch.testing.assert_close(vars(loaded.predict(x)), vars(ensemble.predict(x)), rtol=0, atol=0)
    assert loaded.flops == ensemble.flops


def test_load_names_what_is_wrong(net, monkeypatch):
    ensemble, path = SubEnsemble(net, 1, 2, torch.rand(1, 1, 8, 8)), Path("ensemble.safetensors")
    ensemble.save(path)
    with pytest.raises(ValueError, match="another architecture"):
        SubEnsemble.load(path, models.digits_cnn(num_classes=3))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut short"):
        SubEnsemble.load(path, net)
    with monkeypatch.context() as future:
        future.setattr(files, "FORMAT", 99)
        ensemble.save(path)
    with pytest.raises(ValueError, match="format 99"):
        SubEnsemble.load(path, net)


def test_torch_export_takes_any_batch_size(trained):
    ensemble, x = trained
    ensemble.export("ensemble.pt2")
    program = torch.export.load("ensemble.pt2").module()
    for n in (1, 13):
        torch.testing.assert_close(program(x[:n]), tuple(vars(ensemble.predict(x[:n])).values()), atol=1e-4, rtol=0)


def test_onnx_takes_any_batch_size(trained):
    runtime = pytest.importorskip("onnxruntime")
    ensemble, x = trained
    ensemble.export("ensemble.onnx")
    session = runtime.InferenceSession("ensemble.onnx")
    for n in (1, 13):
        expected = vars(ensemble.predict(x[:n]))
        found = session.run(list(expected), {"x": x[:n].numpy()})
        torch.testing.assert_close(list(map(torch.tensor, found)), list(expected.values()), atol=1e-4, rtol=0)


def test_exports_take_bytes_and_hold_no_path_of_this_machine(net):
    runtime = pytest.importorskip("onnxruntime")
    pixels = torch.randint(256, (5, 1, 8, 8), dtype=torch.uint8)
    SubEnsemble(net, 2, 2, pixels).save("e.safetensors")
    ensemble = SubEnsemble.load("e.safetensors", net)
    ensemble.export("e.pt2"), ensemble.export("e.onnx"), ensemble.export("floats.onnx", example=pixels / 255)
    program, expected = torch.export.load("e.pt2").module(), ensemble.predict(pixels).probs
    for path, x in (("e.onnx", pixels), ("floats.onnx", pixels / 255)):
        found = runtime.InferenceSession(path).run(["probs"], {"x": x.numpy()})[0]
        torch.testing.assert_close([torch.tensor(found), program(x)[0]], [expected] * 2, atol=1e-4, rtol=0)
    with zipfile.ZipFile("e.pt2") as archive:
        content = Path("e.onnx").read_bytes() + b"".join(map(archive.read, archive.namelist()))
    assert not re.findall(rb"site-packages|\.py\b", content)


def test_an_export_that_differs_is_not_written():
    class Differs(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * (3 if torch.compiler.is_exporting() else 1)

    with pytest.raises(ValueError, match="not give what predict gives"):
        SubEnsemble(Differs(4, 3), "DE", 1, torch.randn(2, 4)).export("e.pt2")
    assert not Path("e.pt2").exists()


def test_a_changed_header_is_noticed(net):
    SubEnsemble(net, 1, 2, torch.rand(1, 1, 8, 8), seed=11).save(path := Path("e.safetensors"))
    path.write_bytes(path.read_bytes().replace(b'seed\\": 11', b'seed\\": 12'))
    with pytest.raises(ValueError, match="damaged"):
        SubEnsemble.load(path, net)


def test_a_float64_ensemble_is_exported_to_onnx(net):
    runtime = pytest.importorskip("onnxruntime")
    x, images = torch.randn(60, 3).double(), torch.rand(20, 1, 8, 8).double()
    regressor = SubEnsembleRegressor(steps=5, hidden=(8, 8), random_state=0).fit(x.numpy(), 1e9 + x[:, 0].numpy())
    rows = torch.randn(7, regressor.ensemble_._example.shape[1]).double()
    classifier = SubEnsemble(net, 2, 2, images).double().calibrate(images, torch.arange(20) % 10, onward=0.5)
    for ensemble, own in ((regressor.ensemble_, rows), (classifier, images)):
        ensemble.export("e.onnx")
        expected = vars(ensemble.predict(own))
        found = runtime.InferenceSession("e.onnx").run(list(expected), {"x": own.numpy()})
        torch.testing.assert_close([*map(torch.tensor, found)], [*expected.values()], atol=1e-4, rtol=0, equal_nan=True)


class Squeezes(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).squeeze()


def test_an_export_takes_one_row_as_predict_does_and_holds_no_row_of_the_example():
    runtime = pytest.importorskip("onnxruntime")
    x = torch.randn(2, 4)
    ensemble = SubEnsemble(Squeezes(4, 3), "DE", 1, x)
    ensemble.export("e.pt2"), ensemble.export("e.onnx"), ensemble.save("e.safetensors")
    for rows in (x[:1], x):
        found = runtime.InferenceSession("e.onnx").run(["probs"], {"x": rows.numpy()})[0]
        both = [torch.tensor(found), torch.export.load("e.pt2").module()(rows)[0]]
        torch.testing.assert_close(both, [ensemble.predict(rows).probs] * 2)
    with zipfile.ZipFile("e.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    content += Path("e.onnx").read_bytes() + Path("e.safetensors").read_bytes()
    assert ensemble.heads[0].bias.detach().numpy().tobytes() in content
    assert not any(value.numpy().tobytes() in content for value in x.flatten())
