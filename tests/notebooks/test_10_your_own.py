import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import real_file
from notebook_tools import Page, check_published, sources, sweep
from PIL import Image
from scipy import stats

NAME = "10_your_own"
LEAK_CHECK, SAVING = "def error_removed", "def new_folder"


@pytest.fixture(autouse=True)
def own_study():
    """The default folder for results lies beside the nearest `notebooks/`."""
    Path("notebooks").mkdir()


def cell_with(text):
    (cell,) = (cell for cell in sources(NAME) if text in cell)
    return cell


def run(until=SAVING, drop=(), csv_options=(), **parameters):
    """Run the notebook as far as the cell that holds `until`, with the edits that a reader would make."""
    cells = sources(NAME)[: sources(NAME).index(cell_with(until)) + 1]
    cells[0] += "".join(f"\n{key} = {value!r}" for key, value in ({"epochs": 2} | parameters).items())
    page = Page({"In": [], "__name__": "__main__"}, [])
    for cell in cells:
        cell = cell.replace("drop = []", f"drop = {list(drop)}")
        page.run(cell.replace("csv_options = {}", f"csv_options = {dict(csv_options)}"))
    return page


def predict(folder, data, capsys):
    """Run the saved program in this process, and return the lines that it prints."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["predict.py", str(data)])
        runpy.run_path(str(Path(folder, "predict.py")))
    return capsys.readouterr().out.splitlines()


def patients(path="patients.csv", **columns):
    """A table in which `age` says something about `ill`, and `noise` says nothing."""
    random = np.random.default_rng(0)
    age = random.normal(size=200)
    ill = age + random.normal(size=200) > 0
    extra = {name: make(ill) for name, make in columns.items()}
    frame = pd.DataFrame({"age": age, "noise": random.normal(size=200), **extra, "ill": np.where(ill, "yes", "no")})
    frame.to_csv(path, index=False)
    return path


def test_the_example_from_its_table_to_a_program_that_can_be_moved(capsys, tmp_path, monkeypatch):
    names = check_published(NAME).names
    printed = capsys.readouterr().out
    assert "Target: tumour\nInputs: mean radius, mean texture" in printed and "No column gives" in printed
    assert f"Saved in {Path('runs/your_own/ensemble-1')}:" in printed and not re.search(r"[\s'\"]/\w", printed)
    assert names["printed"] == names["ensemble"].predict(names["dataset"]).labels

    test, truth = names["test"], names["truth"]
    nlls = [-names[model].predict(test).probs[range(len(test)), truth].log() for model in ("ensemble", "alone")]
    paired = stats.ttest_rel(*nlls).confidence_interval()
    assert (names["low"], names["high"]) == pytest.approx(tuple(paired), abs=1e-5)
    assert names["low"] < 0 < names["high"] and "cannot tell" in names["reading"]
    assert torch.equal(names["ensemble"](test.x)[0], names["alone"](test.x)[0])

    moved = Path("runs/your_own/ensemble-1").rename(tmp_path / "moved")
    monkeypatch.chdir(moved)
    assert predict(".", "tumours.csv", capsys) == names["printed"]


def test_saving_overwrites_nothing(capsys):
    Path("mine/ensemble-1").mkdir(parents=True)
    for name in ("predict.py", "ensemble.safetensors", "tumours.csv", "ensemble-1/predict.py", "ensemble-2"):
        Path("mine", name).write_text("my own")

    def files():
        return {path: path.read_bytes() for path in Path("mine").rglob("*") if path.is_file()}

    own = files()
    page = run(ship_to="mine", budget=1)
    assert page.names["advice"].members == 1 and page.names["reading"] == "The advice was one network."
    for panel in page.panels:
        sweep(panel)
    first = files()
    page.run(cell_with(SAVING))
    run(ship_to="mine", budget=1, data=patients())
    assert own.items() < first.items() < files().items()
    assert len(predict("mine/ensemble-4", "mine/ensemble-3/tumours.csv", capsys)) == 569
    assert len(predict("mine/ensemble-5", "patients.csv", capsys)) == 200
    assert not list(Path("mine/ensemble-5").glob("*.csv"))


@pytest.mark.parametrize(
    "leak",
    [
        lambda ill: np.where(ill, "surgery", "none given"),
        lambda ill: np.where(ill, np.arange(200.0), np.nan),
        lambda ill: np.where(ill, 5, np.arange(200) % 2 * 10),
    ],
    ids=["text", "empty cells", "not monotonic"],
)
def test_a_column_that_gives_the_target_away_is_named_and_can_be_dropped(leak, capsys):
    data = patients(treatment=leak)
    run(LEAK_CHECK, data=data)
    printed = capsys.readouterr().out
    assert "Target: ill\nInputs: age, noise, treatment\n" in printed
    assert re.findall(r"WARNING: the column '(\w+)' alone gives the target away", printed) == ["treatment"]
    assert run(LEAK_CHECK, data=data, drop=["treatment"]).names["train"].columns == ["age", "noise"]
    printed = capsys.readouterr().out
    assert "Inputs: age, noise\n" in printed and "WARNING" not in printed


def test_copies_of_a_row_stay_in_one_set():
    pd.concat([pd.read_csv(patients())] * 3).to_csv("thrice.csv", index=False)
    names = run(LEAK_CHECK, data="thrice.csv").names
    ages = [set(names[part].frame["age"]) for part in ("train", "validation", "test")]
    assert list(map(len, ages)) == [120, 40, 40] and len(set.union(*ages)) == 200


def test_a_leak_in_regression_is_found_and_a_rare_class_is_not_taken_for_one(capsys):
    price, noise = np.random.default_rng(0).uniform(size=(2, 500))
    pd.DataFrame({"tax": price / 5, "noise": noise, "price": price}).to_csv("prices.csv", index=False)
    removed = run(LEAK_CHECK, data="prices.csv").names["removed"]
    assert removed["tax"] > 0.99 and removed["noise"] < 0.1 and "'tax' alone" in capsys.readouterr().out
    pd.DataFrame({"noise": noise, "rare": price < 0.02}).to_csv("rare.csv", index=False)
    assert run(LEAK_CHECK, data="rare.csv").names["removed"].max() < 0.1


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"data": "patinets.csv"}, "patinets.csv does not exist"),
        ({"target": "il"}, "no column 'il'"),
        ({"drop": ["nois"]}, "Cannot drop 'nois'"),
        ({"csv_options": {"nrows": 12}}, "at least 20 examples"),
        ({"budget": 0.5}, "over the budget"),
    ],
)
def test_a_mistake_gives_one_line(mistake, cause):
    with pytest.raises((ValueError, OSError)) as caught:
        run(**{"data": patients()} | mistake)
    (line,) = caught.value._render_traceback_()
    assert cause in line and "\n" not in line


def test_regression_on_a_file_with_odd_names_a_title_and_a_dropped_column(capsys):
    target, data = '{y} "1e3" \\n', Path("it's {mine}.csv")
    frame = pd.DataFrame({target: [i % 10 for i in range(100)], "x": range(100), "id": range(100)})
    data.write_text("A title\n" + frame.to_csv(index=False))
    edits = {"drop": ["id"], "csv_options": {"skiprows": 1}}
    page = run(data=str(data), target=target, task="regression", out="{out}", budget=1.1, epochs=3, **edits)
    assert (
        f"Target: {target}\nInputs: x\nLeft out: id\nTask: regression\n60 training examples" in capsys.readouterr().out
    )
    names = page.names
    assert names["recipe"].epochs == 3 and names["ensemble"].flops <= 1.1 * names["one_network"]
    errors = names["ensemble"].predict(names["test"]).mean - names["truth"]
    assert names["mean_scores"](names["ensemble"])["RMSE"] == pytest.approx(errors.square().mean().sqrt().item())

    Path("new.csv").write_text("A title\nx\n0\n1\n")
    found = [float(line) for line in predict("{out}/your_own/ensemble-1", "new.csv", capsys)]
    assert found == pytest.approx(names["ensemble"].predict(names["dataset"][:2]).mean.tolist(), abs=1e-4)


@pytest.mark.parametrize(("name", "target"), [("penguins", "species"), ("mpg", "mpg")])
def test_an_untidy_table(name, target, capsys):
    data = real_file(f"tables/{name}.csv")
    page = run(data=str(data), target=target, ship_to="shipped", budget=1.1, epochs=20)
    doubtful = next(table for table in page.shown if isinstance(table, pd.DataFrame) and table.index.name == "line")
    frame = pd.read_csv(data)
    assert list(frame[target][doubtful.index - 2]) == list(doubtful["truth"])
    found = pd.Series(predict("shipped/ensemble-1", data, capsys)).astype(frame[target].dtype)
    assert (found.corr(frame[target]) if name == "mpg" else (found == frame[target]).mean()) > 0.9


@pytest.mark.parametrize(
    ("sign", "mistakes", "reading"),
    [(-1, 5, "The ensemble is better"), (1, 5, "One network is better"), (1, 4, "too few mistakes")],
)
def test_the_verdict_follows_the_paired_differences(sign, mistakes, reading):
    # The NLLs vary so much between examples that only a paired interval can find a difference of 0.1.
    one_network = pd.DataFrame({"NLL": np.arange(20.0), "error (%)": 100.0 * (np.arange(20) < mistakes)})
    page = run("read_parameters(")
    page.names |= {"alone": one_network, "scores": lambda model: model, "classes": ["no", "yes"]}
    page.names["ensemble"] = one_network.assign(NLL=one_network["NLL"] + sign * np.array([0.05, 0.15] * 10))
    page.names |= {"advice": SimpleNamespace(members=2), "best": {"method": "DE"}}
    page.run(cell_with("def by_example"))
    headline = page.panels[0].plot().move()
    assert f"The mean difference is {sign * 0.1:+.3f}" in headline and reading in headline


def test_a_folder_of_images(capsys):
    for name, brightest in {"dark": 60, "light": 255}.items():
        Path("photos", name).mkdir(parents=True)
        for number, pixels in enumerate(np.random.default_rng(0).integers(brightest, size=(15, 8, 8, 3), dtype="u1")):
            Image.fromarray(pixels).save(f"photos/{name}/{number}.png")
    page = run(data="photos", budget=1, epochs=80)  # batch norm's statistics need that many steps
    assert "Task: classification, with the classes dark, light" in capsys.readouterr().out
    answers = page.names["answers"]
    assert [path.parent.name for path in answers.index] == list(answers["truth"])
    assert predict("runs/your_own/ensemble-1", "photos", capsys) == ["dark"] * 15 + ["light"] * 15
