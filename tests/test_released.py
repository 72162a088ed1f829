"""What users have from the first release keeps working.

`format-1/study.tar.xz` was written by commit 8cbc8f2. It has the study as `subens init` copied it, less the pictures;
its README; a store with every kind of member, and the tables of that store; and keys of the paper profile's members.
"""

import inspect
import json
import logging
import re
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import ROOT, real_file, subens
from first_release_networks import SideBranch, UpdatedView
from safetensors.torch import load_file

import subens_lib
from subens_lib import SubEnsemble, metrics, models
from subens_lib.notebook import Study

ARCHIVE = ROOT / "tests/format-1/study.tar.xz"

SIGNATURES = {
    "Recipe": "epochs batch_size * name lr weight_decay flip shift precision",
    "SubEnsemble": "net cut members example * task seed num_classes init",
    "SubEnsemble.from_parts": "trunk head members example * task seed num_classes init",
    "SubEnsemble.fit": "self x y * recipe pretrained joint repel device",
    "SubEnsemble.calibrate": "self x y * onward",
    "SubEnsemble.predict": "self x *",
    "SubEnsemble.save": "self path *",
    "SubEnsemble.load": "path net *",
    "SubEnsemble.export": "self path *",
    "advise": "net x y * flops ms batch cuts max_members examples recipe pretrained device",
    "cut_points": "net example *",
    "read_csv": "path target * task decimal",
    "read_images": "folder size channels *",
    "models.mnist_cnn": "num_classes * width",
    "models.svhn_vgg": "num_classes * width",
    "models.resnet20": "num_classes * width",
    "models.digits_cnn": "num_classes channels * width",
    "models.toy_mlp": "*",
    "models.mlp": "inputs outputs hidden standardise *",
    **{f"metrics.{name}": "logits *" for name in ("pool", "aleatoric_entropy", "mutual_information")},
    **{
        f"metrics.{name}": "probs labels *"
        for name in ("error_pct", "nll", "brier", "nll_one_vs_rest", "fit_temperature")
    },
    **{f"metrics.{name}": "probs labels bins *" for name in ("ece", "reliability")},
    **{f"metrics.{name}": "id_scores ood_scores *" for name in ("auroc", "aupr", "fpr_at_95_tpr")},
    "metrics.entropy": "probs *",
    "metrics.apply_temperature": "probs temperature *",
    "metrics.conformal_threshold": "probs labels level *",
    "metrics.pool_gaussians": "means variances *",
    "metrics.gaussian_nll": "mean variance targets *",
    "metrics.coverage": "mean variance targets level *",
}
RUN_FLAGS = "--out --set --publish --dry-run --devices --cluster --cluster-set"
FLAGS = {
    "rebuild": "--out --publish --time",
    "reproduce": RUN_FLAGS,
    "train": RUN_FLAGS,
    "store": "--set --prune --yes",
    "init": "DIR",
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def study(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("SUBENS_STORE", str(unpacked / "store"))
    return unpacked


def test_every_table_of_every_result_folder_opens(study):
    paths = [*Path("runs").glob("*/*/*.csv"), *Path("figures").glob("*/*/*.csv")]
    for path in paths:
        table = Study(path.parent.name, {"results": str(path.parent)}).table(path.stem)
        assert table.shape == pd.read_csv(path).shape, path
    assert len(paths) > 50


def test_a_folder_without_members_names_the_command_that_adds_them(
    study, tmp_path, monkeypatch, newly_trained, without_kernels
):
    for part in ("notebooks", "params/stored", "runs", "store"):
        shutil.copytree(study / part, tmp_path / part)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUBENS_STORE", str(tmp_path / "store"))
    parameters = {"results": "runs/stored/05_ood"}
    old = Study("05_ood", parameters)
    old_scores = old.table("metrics")
    command = "subens reproduce params/stored/05_ood.yaml"
    assert command in " ".join(repr(old).split()) and len(old.table("detection"))
    with pytest.raises(FileNotFoundError, match=command):
        old.outputs()

    subens(*command.split()[1:])
    outputs = Study("05_ood", parameters).outputs()
    row = old_scores.query("method == 'SE-3' and members == 2 and split == 'test'")
    assert metrics.nll(outputs.probs("SE-3", 2), outputs.labels()) == pytest.approx(row["nll"].item(), rel=1e-4)
    assert not newly_trained()


def test_every_parameter_file_is_read(study):
    from subens_lib.cli.running import read

    assert len(read([study / "params"], [])) == len(list(study.glob("params/*/*.yaml"))) > 50


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_store_gives_its_tables_with_no_training(study, tmp_path, monkeypatch, caplog, weights_only):
    caplog.set_level(logging.INFO, "subens")
    shutil.copytree(study / "store", tmp_path / "store", ignore=shutil.ignore_patterns("outputs" * weights_only))
    monkeypatch.setenv("SUBENS_STORE", str(tmp_path / "store"))
    subens("train", "params/stored", "--out", tmp_path)
    assert "Trained" not in caplog.text
    compared = sorted(study.glob("runs/stored/*/metrics.csv"))
    for path in compared:
        old, new = pd.read_csv(path), pd.read_csv(tmp_path / path.relative_to(study / "runs"))
        if "onward" in old:  # notebook 11's table also had rows for calibration and early exit, which its cells make
            old = old.query("onward == 1 and not calibrated")[old.columns.intersection(new.columns)]
        keys = ["method", "variant", "members", "split"]
        old, new = old.set_index(keys), new.set_index(keys)
        pd.testing.assert_frame_equal(
            new.loc[old.index, list(old)], old, rtol=1e-3, atol=1e-4, obj=str(path), check_dtype=False
        )
    assert len(compared) == 5


@pytest.mark.parametrize(
    ("name", "needs"), [("01_toy_regression", None), ("02_mnist", "MNIST"), ("04_cifar10", "cifar-10-batches-py")]
)
def test_the_paper_profiles_keys_are_unchanged(study, name, needs):
    from subens_lib.study import experiment, plan

    if needs:
        real_file(needs)
    own = experiment.from_file(ROOT / f"params/paper/{name}.yaml", {"members": 2, "seeds": 1}).configs[0]
    assert sorted(m.key for m in plan.Plan(own).members) == json.loads(Path("paper-keys.json").read_text())[name]


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_documented_call_takes_its_arguments(name):
    found = eval(name, {n: getattr(subens_lib, n) for n in subens_lib.__all__})
    parameters, (ordered, named) = inspect.signature(found).parameters, map(str.split, SIGNATURES[name].split("*"))
    assert list(parameters)[: len(ordered)] == ordered and set(named) <= set(parameters)
    inspect.signature(found).bind(*ordered, **dict.fromkeys(named))


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    words = re.findall(r"[\w-]+", re.sub(r"\x1b\[[\d;]*m", "", subens(command, "--help")))
    assert set(FLAGS[command].split()) <= set(words)


def test_the_readmes_program_runs(unpacked):
    (snippet,) = re.findall(r"```python\n(.*?)```", (unpacked / "README.md").read_text(), re.DOTALL)
    exec(snippet, names := {})
    ensemble = SubEnsemble.load("ensemble.safetensors", models.digits_cnn())
    assert metrics.error_pct(ensemble.predict(names["x"][1500:]).probs, names["y"][1500:]) < 15


@pytest.mark.parametrize("kind", [SideBranch, UpdatedView])
def test_an_ensemble_opens_though_its_network_is_cut_in_another_way(kind):
    path, net, x = ROOT / f"tests/format-1/{kind.__name__}.safetensors", kind().eval(), torch.randn(5, 4)
    ensemble, saved = SubEnsemble.load(path, net), load_file(path)
    own = {name.split(".", 2)[2]: tensor for name, tensor in saved.items() if name.startswith("heads.1.")}
    net.load_state_dict(own | {name[6:]: tensor for name, tensor in saved.items() if name.startswith("trunk.")})
    torch.testing.assert_close(ensemble(x)[1], net(x))
