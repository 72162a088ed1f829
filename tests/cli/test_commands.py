import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
import torch
from conftest import ROOT, subens, write_params
from tqdm.notebook import tqdm_notebook

from subens_lib.cli import main
from subens_lib.plots.plot import Plot
from subens_lib.study import estimate, jobs, store
from subens_lib.study.estimate import Estimator

COLUMNS = "dataset profile recipe method variant members seed split error_pct nll nll_one_vs_rest ece brier flops"


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def test_the_quick_profile_trains_and_runs_every_notebook(tmp_path, without_kernels, monkeypatch):
    monkeypatch.setattr(Plot, "save", lambda _, folder, name: (folder / f"figure-{name}.png").touch())
    subens("reproduce", "--out", "out", "--set", "members=2", "--set", "seeds=1")
    folders = {path.name: path for path in (tmp_path / "out/quick").iterdir()}
    assert set(folders) == {path.stem for path in ROOT.glob("notebooks/*.ipynb")}
    for name, folder in folders.items():
        assert name == "10_your_own" or {".png", ".csv", ".json"} <= {path.suffix for path in folder.iterdir()}
    table = pd.read_csv(folders["02_mnist"] / "metrics.csv")
    assert set(COLUMNS.split()) <= set(table) and set(table["dataset"]) == {"digits"}
    assert table["error_pct"].max() < 10


def test_papermill_alone_trains_and_refuses_a_misspelt_key(tmp_path):
    file = write_params(tmp_path / "mine.yaml", lr="1e-2", members=1, cuts="[DE]")
    command = ["-m", "papermill", ROOT / "notebooks/02_mnist.ipynb", "done.ipynb", "-f", file, "-p", "out", "runs"]
    assert (done := python(*command)).returncode == 0, done.stderr
    assert set(pd.read_csv("runs/t/02_mnist/metrics.csv")["method"]) == {"DE"}
    refused = python(*command, "-p", "memebrs", 2)
    assert refused.returncode != 0 and "Did you mean 'members'" in refused.stderr


def test_your_own_takes_a_csv_and_its_names_stay_text(tmp_path):
    target, data = '{y} "1e3" \\n', tmp_path / "it's {mine}.csv"
    pd.DataFrame({target: [1000 + 0.5 * i for i in range(100)], "x": range(100)}).to_csv(data, index=False)
    subens(
        "reproduce",
        ROOT / "params/quick/10_your_own.yaml",
        "--out",
        "{out}",
        "--set",
        f"data={data}",
        "--set",
        f"target={target}",
    )
    cells = nbformat.read("{out}/quick/10_your_own/10_your_own.ipynb", 4).cells
    printed = "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))
    assert f"Target: {target}\nInputs: x\nTask: regression\n" in printed


@pytest.mark.parametrize("count", [1, 2])
def test_a_failing_notebook_gives_its_cell_and_a_non_zero_exit(tmp_path, monkeypatch, count):
    (tmp_path / "notebooks").mkdir()
    metadata = nbformat.read(ROOT / "notebooks/02_mnist.ipynb", 4).metadata
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1 / 0")], metadata=metadata)
    for name in ("mine", "other")[:count]:
        nbformat.write(notebook, f"notebooks/{name}.ipynb")
        write_params(tmp_path / f"params/t/{name}.yaml", members=1)
    monkeypatch.setattr(sys, "argv", ["subens", "reproduce", "params/t"])
    with pytest.raises(SystemExit, match=r"(?s)error: .*1 / 0.*ZeroDivisionError"):
        main()


def test_a_dead_kernel_is_one_line_and_an_edited_notebook_is_kept(tmp_path, monkeypatch, caplog):
    (tmp_path / "notebooks").mkdir()
    metadata = nbformat.read(ROOT / "notebooks/02_mnist.ipynb", 4).metadata
    cell = nbformat.v4.new_code_cell("import os; os._exit(1)")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=metadata), "notebooks/mine.ipynb")
    (folder := tmp_path / "runs/t/mine").mkdir(parents=True)
    (folder / "mine.ipynb").write_text("my own cells")
    monkeypatch.setattr(sys, "argv", ["subens", "reproduce", str(write_params(tmp_path / "mine.yaml", members=1))])
    with pytest.raises(SystemExit, match=r"\Aerror: the kernel of .*mine.ipynb stopped.*memory.*\Z"):
        main()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    assert (folder / "earlier-1/mine.ipynb").read_text() == "my own cells"


def test_a_bad_file_stops_the_good_ones_before_any_training(tmp_path):
    write_params(tmp_path / "p/a.yaml"), write_params(tmp_path / "p/b.yaml", cuts="[SE-9]")
    with pytest.raises(ValueError, match=r"b\.yaml: cuts"):
        subens("train", "p")
    assert not (tmp_path / "store").exists()


def test_dry_run_list_and_prune(tmp_path):
    file = write_params(tmp_path / "p/tiny.yaml")
    assert "0 members stored, 5 to train; about" in subens("train", file, "--dry-run")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p"]
    subens("train", write_params(file, members=4))
    write_params(file)
    assert "5 members stored, 0 to train" in subens("train", file, "--dry-run")
    assert "7 members in" in subens("store")
    assert "Removed 2 members" in subens("store", file, "--prune", "--yes")
    assert "5 members stored, 0 to train" in subens("train", file, "--dry-run")


def test_the_estimate_leaves_out_the_epochs_that_a_checkpoint_holds(tmp_path, monkeypatch):
    save = store.Checkpoint.after_epoch

    def stop_after_three(checkpoint, model, optimiser, finished):
        save(checkpoint, model, optimiser, finished)
        if finished == 3:
            raise InterruptedError

    monkeypatch.setattr(store, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(store.Checkpoint, "after_epoch", stop_after_three)
    monkeypatch.setattr(Estimator, "_step_seconds", lambda *_: 60)
    file = write_params(tmp_path / "p/tiny.yaml", members=1, epochs=5, train_size=128)  # four steps in an epoch
    assert "1 to train; about 20 minutes" in subens("train", file, "--dry-run")
    with pytest.raises(InterruptedError):
        subens("train", file)
    assert "1 to train; about 8 minutes" in subens("train", file, "--dry-run")


def test_the_estimate_shares_the_jobs_between_devices_and_ignores_a_slow_trial(tmp_path, monkeypatch):
    """A trial has four steps, as an epoch has here. The fastest one takes a minute, with one of the two threads."""
    clock, threads = SimpleNamespace(now=0, perf_counter=lambda: clock.now), [2]
    slowdowns = itertools.cycle([3, 1, 40])

    def train(*_):
        clock.now += 60 * next(slowdowns) / threads[-1]

    monkeypatch.setattr(estimate, "time", clock)
    monkeypatch.setattr(jobs.Trainer, "train", train)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    file = write_params(tmp_path / "p/tiny.yaml", cuts="DE", members=4, epochs=10, train_size=128)
    assert "4 to train; about 20 minutes" in subens("train", file, "--dry-run", "--devices=cpu,cpu")
    assert "1 to train; about 10 minutes" in subens("train", file, "--dry-run", "--devices=cpu,cpu", "--set=members=1")
    assert "1 to train; about 5 minutes" in subens("train", file, "--dry-run", "--set=members=1")


def test_finished_training_leaves_no_progress_bar_in_jupyter(tmp_path, monkeypatch):
    bars = []

    def jupyter_bar(**options):
        bars.append(tqdm_notebook(display=False, **options))
        return bars[-1]

    monkeypatch.setattr(jobs, "tqdm", jupyter_bar)
    subens("train", write_params(tmp_path / "p/tiny.yaml"))
    assert [(bar.n, bar.total) for bar in bars] == [(3, 3), (2, 2)]  # the whole networks, and then the heads
    assert all(bar.container.layout.visibility == "hidden" for bar in bars)


def test_init_copies_the_study_and_only_publish_writes_to_figures(tmp_path):
    subens("init", "mine")
    assert (tmp_path / "mine/docs/api.md").exists()
    with pytest.raises(FileExistsError):
        subens("init", "mine")
    file, published = write_params(tmp_path / "mine/params/t/02_mnist.yaml"), tmp_path / "mine/figures/t/02_mnist"
    subens("train", file)
    assert (tmp_path / "mine/runs/t/02_mnist/metrics.csv").exists() and not published.exists()
    subens("train", file, "--publish")
    provenance = (published / "provenance.json").read_text()
    assert (
        json.loads(provenance)["experiments"]["02_mnist"]["sizes"]["train"] == 130 and str(tmp_path) not in provenance
    )


def test_training_imports_no_jupyter_and_help_no_torch(tmp_path):
    def without(modules, *arguments):
        program = f"import sys; sys.modules.update(dict.fromkeys({modules})); from subens_lib.cli import main; main()"
        done = python("-c", program, *arguments)
        assert done.returncode == 0, done.stderr

    without(["torch", "pandas"], "--help")
    absent = ["IPython", "ipywidgets", "papermill", "matplotlib"]
    without(absent, "train", write_params(tmp_path / "09_cost.yaml", members=2))
