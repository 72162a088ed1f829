"""Real processes: killed, out of disk, side by side, and spread over devices and a cluster."""

import re
import signal
import subprocess
import sys
import time

import pytest
from conftest import write_params

# Checkpoints are written after every epoch, since these members train in less than the usual interval.
PROGRAM = "from subens_lib.study import store; store.CHECKPOINT_SECONDS = 0; from subens_lib.cli import main; main()"
# A shell's background job inherits an ignored SIGINT, which a terminal's job does not.
HEED_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
SETTINGS = {"cuts": "[SE-2, SE-3, DE]", "epochs": 12, "train_size": 260, "dropout_p": 0.2}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def start(folder, *options, before=""):
    params = folder / "tiny.yaml"
    command = [
        sys.executable,
        "-c",
        before + PROGRAM,
        "train",
        params if params.exists() else write_params(params, **SETTINGS),
    ]
    return subprocess.Popen([*command, "--out", folder / "out", *options], stderr=subprocess.PIPE, text=True)


def finish(process):
    log = process.communicate(timeout=300)[1]
    assert process.returncode == 0, log
    return log


def tables(folder):
    return {path.name: path.read_text() for path in folder.glob("out/t/tiny/*.csv")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBENS_STORE", str(folder / "store"))
        patch.setenv("OMP_NUM_THREADS", "1")
        finish(start(folder))
    assert "metrics.csv" in tables(folder)
    return tables(folder)


def test_a_killed_run_resumes_to_the_same_tables(tmp_path, unbroken):
    def count(kind):
        return len(list(tmp_path.glob(f"store/{kind}/*.safetensors")))

    log = ""
    # In the base network, in the Monte Carlo network, in a stack of heads, and in a convolutional head.
    for done, how in ((0, signal.SIGKILL), (3, signal.SIGINT), (4, signal.SIGKILL), (6, signal.SIGTERM)):
        process = start(tmp_path, before=HEED_SIGINT)
        while count("outputs") < 2 * done or not count("checkpoints"):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("store/weights/*.safetensors")}
        process.send_signal(how)
        log += process.communicate()[1]
        assert process.returncode != 0
    log += finish(start(tmp_path))
    assert tables(tmp_path) == unbroken
    assert "Resuming after epoch" in log and "Traceback" not in log
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())


def test_a_full_disk_is_reported_and_leaves_no_damage(tmp_path, unbroken):
    full = start(tmp_path, before="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); ")
    assert "could not write" in full.communicate()[1] and full.returncode == 1
    assert not list(tmp_path.glob("store/*/.*.partial"))
    finish(start(tmp_path))
    assert tables(tmp_path) == unbroken


def test_two_processes_train_each_member_once(tmp_path, unbroken):
    log = "".join(map(finish, [start(tmp_path), start(tmp_path)]))
    names = re.findall(r"Trained (.*) \(", log)
    assert len(names) == len(set(names)) == 8 and tables(tmp_path) == unbroken


@pytest.mark.parametrize("options", [["--devices", "cpu,cpu"], ["--cluster", "local"]], ids=" ".join)
def test_spread_runs_equal_a_local_one(tmp_path, unbroken, options):
    if "--cluster" in options:
        pytest.importorskip("submitit")
    finish(start(tmp_path, *options))
    assert tables(tmp_path) == unbroken
