import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

from subens_lib.study import experiment, networks, params
from subens_lib.study.config import KEYS

CLEAN = "dataset: digits\nlr: 1e-3\ncuts: [1, DE]\nflip: no\n"


def read(text, *overrides):
    Path("a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    wanted = experiment.from_file(Path("a.yaml"), params.read_overrides(list(overrides)))
    networks.check(wanted.configs[0])
    return wanted


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        CLEAN.encode("utf-16"),
        "---\n" + CLEAN.replace(" [1, DE]", "\n- SE-1\n- 'DE'"),
    ],
)
def test_a_file_as_people_save_it(text):
    own = read(text).configs[0]
    assert (own.training.lr, own.cuts, own.training.flip) == (1e-3, ["SE-1", "DE"], False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("memebrs: 3", "unknown key 'memebrs'. Did you mean 'members'"),
        ("members: 0", "members must be from 1 to 1,000"),
        ("members: 5000000", "members must be from 1 to 1,000"),
        ("epochs: many", "epochs must be a whole number"),
        ("lr: 0", "lr must be above 0"),
        ("lr: nan", "lr must be a finite number"),
        ("dropout_p: 1", "dropout_p must be above 0 and below 1"),
        ("width: 1", "width must be above 1 and up to 8"),
        ("flip: perhaps", "flip must be true or false"),
        ("held_out_classes: [1, two]", "held_out_classes must be a whole number"),
        ("same_members: true", "unknown key 'same_members'"),
        ("recipe: fast", "recipe must be one of modern, paper"),
        ("cuts: [SE-7]", r"cuts: .* SE-4 \(conv2\), DE"),
        ("cuts:\n- SE-1\n-", "cuts has an empty item"),
        ("dataset: mnist", "twice"),
        ("profile: ../up", "profile must be a name"),
        ("cuts: &a [1]\nood: *a", "no YAML aliases"),
        ("#" * 100_000, "up to 64 KB"),
        ("cuts: [", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_key(line, cause):
    with pytest.raises((ValueError, TypeError), match=rf"a\.yaml: .*{cause}"):
        read(f"dataset: digits\n{line}\n")


def test_a_tilde_that_names_no_user_is_part_of_the_files_name():
    assert read("dataset: ~old.npz").configs[0].dataset == str(Path("~old.npz").resolve())


def test_set_overrides_and_text_stays_text():
    wanted = read(CLEAN, "cuts=2,3", "lr=None", "profile=007", "target=no")
    assert wanted.configs[0].cuts == ["SE-2", "SE-3"] and wanted.configs[0].training.lr == 1e-2
    assert (wanted.profile, wanted.settings["target"]) == ("007", "no")


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("params/*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_the_studys_own_files(path):
    wanted = experiment.from_file(path, {})
    assert wanted.profile == path.parent.name and (ROOT / "notebooks" / f"{path.stem}.ipynb").exists()
    for own in wanted.configs:
        networks.check(own)


def test_set_reaches_the_experiments_that_an_analysis_reads():
    wanted = experiment.from_file(ROOT / "params/paper/05_ood.yaml", params.read_overrides(["svhn_file=/a/b.npz"]))
    assert [own.files for own in wanted.configs] == [{"svhn": str(Path("/a/b.npz").resolve())}] * 3


def test_a_notebooks_own_keys_reach_no_other_notebook():
    overrides = params.read_overrides(["width=2"])
    better, ood = (
        experiment.from_file(ROOT / f"params/paper/{name}.yaml", overrides) for name in ("11_better", "05_ood")
    )
    assert {own.width for own in better.configs} == {2} and {own.width for own in ood.configs} == {None}
    assert better.needs_extra_members and not ood.needs_extra_members


def test_the_manual_is_that_of_the_declarations():
    written = subprocess.run(
        [sys.executable, ROOT / "scripts/list_parameters.py", "--print"], capture_output=True, text=True
    )
    assert written.stdout == (ROOT / "docs/parameters.md").read_text(), "run make docs"
    assert [key for key in KEYS if f"| `{key}` |" not in written.stdout] == []
