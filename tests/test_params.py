from pathlib import Path

import pytest
from conftest import ROOT

from subens_lib.study import config, params, plan

CLEAN = "dataset: digits\nlr: 1e-3\ncuts: [1, DE]\nflip: no\n"


def read(text, *overrides):
    Path("a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    wanted = config.from_file(Path("a.yaml"), params.read_overrides(list(overrides)))
    plan.check_cuts(wanted.configs[0])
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
    assert (own.recipe.lr, own.cuts, own.recipe.flip) == (1e-3, ["SE-1", "DE"], False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("memebrs: 3", "unknown key 'memebrs'. Did you mean 'members'"),
        ("members: 0", "members must be from 1 to 1,000"),
        ("members: 5000000", "members must be from 1 to 1,000"),
        ("epochs: many", "epochs must be a whole number"),
        ("recipe: fast", "recipe must be one of modern, paper"),
        ("cuts: [SE-7]", r"cuts: .* SE-4 \(conv2\), DE"),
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


def test_set_overrides_and_text_stays_text():
    wanted = read(CLEAN, "cuts=2,3", "lr=None", "profile=007", "target=no")
    assert wanted.configs[0].cuts == ["SE-2", "SE-3"] and wanted.configs[0].recipe.lr == 1e-2
    assert (wanted.profile, wanted.settings["target"]) == ("007", "no")


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("params/*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_the_studys_own_files(path):
    wanted = config.from_file(path, {})
    assert wanted.profile == path.parent.name and (ROOT / "notebooks" / f"{path.stem}.ipynb").exists()
    for own in wanted.configs:
        plan.check_cuts(own)


def test_set_reaches_the_experiments_that_an_analysis_reads():
    wanted = config.from_file(ROOT / "params/paper/05_ood.yaml", params.read_overrides(["svhn_file=/a/b.npz"]))
    assert [own.files for own in wanted.configs] == [{"svhn": str(Path("/a/b.npz").resolve())}] * 3


def test_every_key_is_documented():
    manual = (ROOT / "docs/parameters.md").read_text()
    assert [key for key in params.KEYS if f"`{key}`" not in manual] == []
