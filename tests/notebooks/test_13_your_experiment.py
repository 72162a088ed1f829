from pathlib import Path

import pytest
import torch
from conftest import TINY, subens, write_params
from notebook_tools import check_published, execute, known_results, sources, sweep

from subens_lib.study import folders

NAME = "13_your_experiment"
TINY_FILE = "".join(f"{key}: {value}\n" for key, value in (TINY | {"cuts": "[SE-1, SE-2]", "device": "cpu"}).items())
LEARNS_NOTHING = """\
class Mine:
    def start(self, head, base):
        for weights in head.parameters():
            weights.zero_()

    def loss(self, outputs, targets):
        return 0 * outputs.sum()
"""


@pytest.fixture(autouse=True)
def own_study():
    """With this folder, the working folder is a study, so nothing can be written to the checkout."""
    Path("notebooks").mkdir()


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def train_my_method(page):
    """Turn the switch on, and run its cell."""
    (cell,) = (source for source in sources(NAME) if "TRAIN_MY_METHOD = False" in source)
    page.names["MY_PARAMETERS"] = TINY_FILE
    page.run(cell.replace("TRAIN_MY_METHOD = False", "TRAIN_MY_METHOD = True"))
    return page.names.get("mine")


@pytest.fixture
def known():
    # Member 1 is wrong about 10 of the 40 images, and SE-1's heads copy it. DE's other two members outvote it.
    first = torch.tensor([[2.0, 0.0]] * 30 + [[0.0, 2.0]] * 10)
    right = torch.tensor([[2.0, 0.0]] * 40)
    logits = {"SE-1": {"test": torch.stack([first] * 3)}, "DE": {"test": torch.stack([first, right, right])}}
    return known_results(NAME, logits, {"test": torch.zeros(40, dtype=torch.long)})


def test_the_published_page_writes_nothing_and_compares_at_the_same_cut():
    page = check_published(NAME)
    assert not files()
    outputs = page.names["study"].outputs()
    table = page.names["against_plain"](outputs)
    assert table.loc["nll", "against"].to_dict() == {f"{cut} Smooth": cut for cut in ("SE-2", "SE-3", "DE")}
    assert table.loc["nll", "reading"].tolist() == ["cannot tell", "worse", "cannot tell from a short run"]


def test_known_members_without_a_method_under_papermill_with_the_switch_left_on(known):
    page = execute(NAME, as_papermill=True, results=known)
    errors = page.saved_tables["differences"].query("score == 'error_pct' and members == 3")
    errors = errors.set_index(["method", "against"])["difference"]
    assert [errors["SE-1", "M = 1"], errors["DE", "M = 1"], errors["SE-1", "DE"]] == [0, -25, 25]
    assert page.names["against_plain"](page.names["study"].outputs()).empty
    assert len(list(Path(known).glob("figure-*.png"))) == 3 and Path(known, "differences.csv").exists()

    before = files()
    assert train_my_method(page) is None
    assert files() == before


def test_a_reader_tries_a_method_edits_it_and_loses_no_file(known, newly_trained, capsys):
    for path in map(Path, ["params/mine/try_1.yml", "params/mine/try_2.py", "runs/mine/try_3/metrics.csv"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("# the reader's own\n")
    page = execute(NAME, results=known)
    before = files()

    first = train_my_method(page)
    assert first.results.folder == Path("runs/mine/try_4").resolve()
    assert "weights.copy_" in Path("params/mine/try_4.py").read_text()
    assert first.outputs().cuts == ["SE-1", "SE-1 Mine", "SE-2", "SE-2 Mine"]
    assert first.outputs().logits("SE-2 Mine")[1:].any() and len(newly_trained()) == 9
    assert before.items() <= files().items()
    before = {path: content for path, content in files().items() if not path.startswith("store")}

    page.run(LEARNS_NOTHING)
    second = train_my_method(page)
    assert Path("params/mine/try_5.py").read_text() == LEARNS_NOTHING
    assert not second.outputs().logits("SE-2 Mine")[1:].any() and len(newly_trained()) == 4
    assert before.items() <= files().items()

    # The last line that was printed shows the try in every figure.
    line = capsys.readouterr().out.splitlines()[-1]
    page.run(f"{sources(NAME)[0]}\n{line}")
    for source in sources(NAME)[1:]:
        page.run(source)
    table = page.names["against_plain"](page.names["study"].outputs())
    assert table.loc["nll", "against"].to_dict() == {"SE-1 Mine": "SE-1", "SE-2 Mine": "SE-2"}
    assert page.names["study"].results.folder == second.results.folder and not newly_trained()


def test_nothing_is_written_for_a_broken_method_or_into_the_installed_package(known, monkeypatch):
    page = execute(NAME, results=known)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="subens init"):
        patch.setattr(folders, "is_packaged", lambda root: True)
        train_my_method(page)
    page.names["In"].append("class Mine\n    pass")
    with pytest.raises(SyntaxError):
        train_my_method(page)
    assert not Path("params").exists()


@pytest.mark.parametrize("shape", [{"members": 1}, {"members": 2, "seeds": 2, "dropout_p": 0.2, "hold_out": False}])
def test_a_parameter_file_with_a_name_of_its_own(shape):
    subens("train", write_params(Path("params/t/idea.yaml"), cuts="[conv3]", epochs=1, **shape))
    page = execute(NAME, results="runs/t/idea")
    assert len(page.saved_tables["differences"].query("members == 2")) == (6 if shape["members"] == 2 else 0)
    sweep(page.panels[-1])
