"""Real processes: killed, out of disk, side by side, and spread over devices and a cluster."""

import multiprocessing
import os
import re
import resource
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import pytest
import torch
from conftest import subens, write_params

from subens_lib import load_outputs
from subens_lib.cli import main
from subens_lib.study import store

# Forked from one server that has loaded the libraries, a process starts in a moment.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch._dynamo", "subens_lib.runner", "sklearn.datasets"])
SETTINGS = {"cuts": "[SE-2, SE-3]", "epochs": 12, "train_size": 260, "dropout_p": 0.2}
OWN = {"dataset": "mine:data", "network": "mine:network", "methods": "[mine:Warm]"}
MINE = """
import torch
from subens_lib import models
from subens_lib.study.datasets import digits as data

def network(x, outputs):
    return models.digits_cnn(outputs)

class Warm:
    def start(self, head, base):
        for name, weights in head.named_parameters():
            weights.copy_(base.state_dict()[name] + 0.1 * torch.randn_like(weights))
"""


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The number of threads changes the rounding."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(threads)


def arguments(folder):
    """A researcher's own data set, network and method are in every run."""
    if not (params := folder / "tiny.yaml").exists():
        (folder / "mine.py").write_text(MINE)
        write_params(params, **SETTINGS, **OWN)
    return ["train", params, "--out", folder / "out"]


def command(folder, log, file_size):
    os.environ["SUBENS_STORE"], sys.argv[1:] = str(folder / "store"), map(str, arguments(folder))
    sys.stderr = log.open("w", buffering=1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a shell's background job would ignore
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    torch.set_num_threads(1)
    store.CHECKPOINT_SECONDS = 0  # these members train in less than the usual interval
    main()


class Command:
    """`subens train` in a process of its own."""

    def __init__(self, folder, file_size=2**40):
        arguments(folder)
        self.log = folder / f"{uuid.uuid4()}.log"
        self.process = PROCESSES.Process(target=command, args=(folder, self.log, file_size))
        self.process.start()

    def wait(self, *codes):
        self.process.join(300)
        assert self.process.exitcode in codes, self.log.read_text()
        return self.log.read_text()


def tables(folder):
    return {path.name: path.read_text() for path in folder.glob("out/t/tiny/*.csv")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBENS_STORE", str(folder / "store"))
        subens(*arguments(folder))
    assert "metrics.csv" in tables(folder)
    return folder


def test_a_killed_run_resumes_to_the_same_tables(tmp_path, unbroken):
    def count(kind):
        return len(list(tmp_path.glob(f"store/{kind}/*.safetensors")))

    log = ""
    # In the base network, in the Monte Carlo network, in a stack of heads, and in a researcher's convolutional head.
    for done, how in ((0, signal.SIGKILL), (1, signal.SIGINT), (2, signal.SIGKILL), (8, signal.SIGTERM)):
        running = Command(tmp_path)
        while count("outputs") < 2 * done or not count("checkpoints"):
            assert running.process.is_alive(), running.log.read_text()
            time.sleep(0.002)
        finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("store/weights/*.safetensors")}
        os.kill(running.process.pid, how)
        log += running.wait(-how, 128 + how)
    subens(*arguments(tmp_path))
    assert tables(tmp_path) == tables(unbroken)
    assert "Resuming after epoch" in log and "Traceback" not in log
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())


def test_a_full_disk_is_reported_and_leaves_no_damage(tmp_path, unbroken):
    assert "could not write" in Command(tmp_path, file_size=20_000).wait(1)
    assert not list(tmp_path.glob("store/*/.*.partial"))
    subens(*arguments(tmp_path))
    assert tables(tmp_path) == tables(unbroken)


def test_two_processes_train_each_member_once(tmp_path, unbroken):
    log = "".join(running.wait(0) for running in [Command(tmp_path), Command(tmp_path)])
    names = re.findall(r"Trained (.*) \(", log)
    assert len(names) == len(set(names)) == 10 and tables(tmp_path) == tables(unbroken)


@pytest.mark.parametrize("options", [["--devices", "cpu,cpu"], ["--cluster", "local"]], ids=" ".join)
def test_spread_runs_equal_a_local_one(tmp_path, unbroken, options):
    if "--cluster" in options:
        pytest.importorskip("submitit")
    subens(*arguments(tmp_path), *options, "--set=members=2", "--set=cuts=SE-3", "--set=dropout_p=")
    spread, local = (load_outputs("tiny", folder / "out/t") for folder in (tmp_path, unbroken))
    assert spread.methods == ["SE-3", "SE-3 Warm"]
    assert all(torch.equal(spread.logits(method), local.logits(method)[:2]) for method in spread.methods)


def test_killing_the_command_stops_the_processes_that_it_started(tmp_path):
    file = write_params(tmp_path / "endless.yaml", cuts="DE", epochs=100_000)
    program = f"""
from subens_lib.cli import main
from subens_lib.study import workers
workers.Cores.processes = lambda *_: 2
import sys; sys.argv[1:] = ["train", {str(file)!r}]; main()
"""
    # Every process inherits the pipe, so it closes only when all of them have ended.
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, start_new_session=True) as started:
        try:
            while len(list(tmp_path.glob("store/**/*.lock"))) < 2:
                assert started.poll() is None
                time.sleep(0.1)
            started.kill()
            assert b"in 2 processes" in started.communicate(timeout=60)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)
