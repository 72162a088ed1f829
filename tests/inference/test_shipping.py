import re
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from subens_lib import Recipe, SubEnsemble, models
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
