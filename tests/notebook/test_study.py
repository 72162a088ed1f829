"""From a notebook's parameters to its results, and from its cells to saved figures and tables."""

import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torchvision
from conftest import subens, write_params
from IPython.core.interactiveshell import InteractiveShell

from subens_lib.notebook import Study, Table, read_parameters, training


def from_papermill(**parameters):
    """The globals of a notebook to which papermill has passed `parameters`."""
    cell = "# Parameters\n" + "".join(f"{key} = {value!r}\n" for key, value in parameters.items())
    return {"In": ["# Parameters: the notebook's own.\nresults = None", cell], **parameters}


def use(study):
    """Do what a notebook does, and return the files that are then in its folder."""
    study.save_table("sizes", lambda outputs: pd.DataFrame({"=cut": ["=DE"], "size": [outputs.members("DE")]}))
    study.explore(lambda ax, outputs: None, name="mine")
    return {path.name for path in study.results.folder.iterdir()}


@pytest.fixture
def trained():
    Path("notebooks").mkdir()
    return write_params(Path("params/t/mine.yaml"), cuts="[DE]", members=2, epochs=1)


def test_one_parameter_changes_its_profiles_file():
    view = Study("02_mnist", {"profile": "quick", "members": 2, "epochs": 1, "out": "out"}).views[0]
    assert (view.about["dataset"], view.about["members"], len(view.cuts)) == ("digits", 2, 5)
    with pytest.raises(ValueError, match="laptop, modern, paper, quick"):
        Study("02_mnist", {"profile": "huge"})
    with pytest.raises(ValueError, match="made with another members"):
        Study("02_mnist", {"results": str(view.results.folder), "members": 3})


def test_one_parameter_does_not_start_the_papers_days_of_training():
    assert training._default_profile("01_toy_regression") == "laptop"


OWN = "# Parameters: leave them at None.\nmembers = None\nepochs = None"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([OWN, "# Parameters of my plot\nwidth = 3\nshade = 1"], {}),
        ([OWN, "# Parameters: my plot\nwidth = 3"], {}),
        ([OWN, "pass", "# Parameters\nwidth = 3"], {}),
        ([OWN, "width = 3", "for members in (1, 2): pass"], {}),
        (["width = 3"], {}),
        ([OWN, OWN.replace("epochs = None", "epochs = 1\nepochs += 1")], {"epochs": 2}),
        ([OWN, "# Parameters: mine\nmembers = 2\nepochs = None", "members = 7"], {"members": 2}),
        ([OWN, "# Parameters\nwidth = 3\n"], {"width": 3}),
    ],
)
def test_only_the_parameters_cell_and_papermill_set_parameters(cells, expected):
    exec("\n".join(cells), namespace := {"In": ["", *cells]})
    assert read_parameters(namespace) == expected


def test_the_globals_of_a_script_set_no_parameter():
    assert read_parameters({"__name__": "__main__", "width": 3}) == {}


@pytest.mark.parametrize("out", ["runs", "figures"])
def test_only_papermill_saves_into_a_folder_of_results(trained, out):
    subens("train", trained, "--out", out)
    saved = {"sizes.csv", "figure-mine-mine.png", "figure-mine-mine.pdf"}
    assert not saved & use(Study("mine", {"results": f"{out}/t/mine"}))
    assert saved <= use(Study("mine", from_papermill(results=f"{out}/t/mine")))
    table = Study("mine", {"results": f"{out}/t/mine"}).table("sizes")
    assert table.to_numpy().tolist() == [["mine", "=DE", 2, "first 60 test images"]]


def test_papermill_leaves_published_results_alone(trained):
    subens("train", trained, "--publish")
    assert "sizes.csv" not in use(Study("mine", from_papermill(results="t")))


def test_new_results_remove_the_notebooks_tables_but_not_the_users(trained):
    subens("train", trained)
    use(Study("mine", from_papermill(results="runs/t/mine")))
    Path("runs/t/mine/my_notes.csv").write_text("a\n1\n")
    subens("train", trained, "--set", "members=3")
    assert {path.name for path in Path("runs/t/mine").glob("*.*")} == {"metrics.csv", "provenance.json", "my_notes.csv"}


@pytest.mark.parametrize("results", ["./myrun", "myrun"])
def test_a_folder_beside_the_notebook_is_not_taken_for_a_profile(trained, results):
    subens("train", trained, "--out", "elsewhere")
    shutil.copytree("elsewhere/t/mine", "myrun")
    assert Study("mine", {"results": results}).outputs().members("DE") == 2


def test_results_show_the_members_that_they_were_made_from(trained):
    """Members are published as they finish. The text and the figures of a notebook change only at a rebuild."""
    analysis = trained.with_stem("07_correlation")
    analysis.write_text("experiments: [mine]\n")
    subens("train", trained, analysis, "--publish")
    subens("train", trained, "--publish", "--set", "members=3", "--set", "cuts=SE-1,DE")
    outputs = Study("07_correlation", {"results": "t"}).outputs()
    assert (outputs.methods, outputs.members("DE")) == (["DE"], 2)


def test_results_never_borrow_members_of_another_run(trained):
    subens("train", trained, "--publish", "--out", "published")
    subens("train", trained, "--set", "epochs=2")
    shutil.rmtree("runs/t/mine/members")
    study = Study("mine", {"results": "runs/t/mine"})
    assert len(study.table("metrics")) and "subens reproduce params/t/mine.yaml" in " ".join(repr(study).split())
    with pytest.raises(FileNotFoundError, match="tables but no members"):
        study.outputs()


def test_a_download_and_the_training_are_announced_before_they_start(monkeypatch, tmp_path, capsys):
    said = []

    def no_network(*arguments, **options):
        said.append(capsys.readouterr().out)
        raise OSError("no network")

    monkeypatch.setenv("SUBENS_DATA", str(tmp_path / "empty"))
    monkeypatch.setattr(torchvision.datasets, "MNIST", no_network)
    with pytest.raises(FileNotFoundError, match="could not be downloaded"):
        Study("02_mnist", {"members": 2})
    assert "MNIST will be downloaded" in said[0] and "12 MB" in said[0]
    assert "up to 4 members to train. A whole network takes about" in said[0]


@pytest.mark.parametrize("wrong", [{"members": 0}, {"profile": "huge"}, {"results": "no/such/folder"}])
def test_a_wrong_parameter_is_one_line(wrong, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    with pytest.raises((ValueError, FileNotFoundError)) as caught:
        Study("02_mnist", wrong)
    shell = InteractiveShell.instance()
    shell.showtraceback((caught.type, caught.value, caught.tb))
    InteractiveShell.clear_instance()
    assert capsys.readouterr().out.strip() == f"{caught.typename}: {caught.value}"


def test_a_table_shows_words_and_keeps_its_numbers():
    frame = pd.DataFrame({"members": [5, 2], "error_pct": [5.126, 4], "low": [-1e-9, math.nan], "high": [1, math.nan]})
    table = Table(frame.assign(kept=0.5).set_axis(["<b>$5 to $10", "DE"]), "A <b>.", digits=1, formats={"kept": ".0%"})
    page = table._repr_html_().replace("\N{NO-BREAK SPACE}", " ")
    for part in ("A &lt;b&gt;.", "error (%)", ">5.13<", ">0.0 to 1.0<", ">50%<", "&lt;b&gt;$5 to $10", "\N{EN DASH}"):
        assert part in page
    assert table["error_pct"].tolist() == [5.126, 4] and type(table.head()) is pd.DataFrame
