"""GPUs that do not work, and clusters that refuse. All of them are mocks."""

import errno
import fcntl
import logging
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import run, subens, write_params
from torch import nn

from benchmarks import training
from subens_lib import Recipe, SubEnsemble, load_outputs, models
from subens_lib.study import jobs, workers
from subens_lib.study.store import Store
from subens_lib.support import devices, runtime


@pytest.fixture
def gpus(monkeypatch):
    """Four working GPUs, as far as choosing one goes. Gives those that have been tried."""
    tried = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(devices.torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_try_out", lambda net, example, device: tried.append(str(device)))
    return tried


def test_a_gpu_that_is_counted_but_cannot_start(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert len(run(tmp_path, device=None, members=2)) and "Using the CPU" in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA's kernels fail")
def test_a_gpu_whose_kernels_fail(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.pick_device() == devices.CPU and "cuda cannot run" in caplog.text


def test_a_device_that_lacks_one_of_the_networks_operations(net, digits, monkeypatch, caplog):
    def lacks_pooling(net, example, device):
        if any(isinstance(layer, nn.AdaptiveAvgPool2d) for layer in net.modules()):
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_try_out", lacks_pooling)
    assert devices.pick_device().type == "mps"
    assert len(SubEnsemble(net, 1, 2, digits[0]).fit(*digits[:2], recipe=Recipe(1)).history) == 2
    assert "mps cannot run this network (Adaptive pool" in caplog.text


def test_mps_keeps_the_contiguous_layout(net):
    x = torch.rand(2, 1, 8, 8)
    assert runtime.prefer_channels_last(net, x, torch.device("mps")) == torch.contiguous_format
    assert runtime.prefer_channels_last(net, x) == torch.channels_last


def test_a_float64_example_is_cast_before_it_moves(monkeypatch):
    to = torch.Tensor.to

    def lacks_float64(self, *args, **kwargs):
        assert self.dtype != torch.float64 or not isinstance(args[0], torch.device)
        return to(self, *args, **kwargs)

    monkeypatch.setattr(torch.Tensor, "to", lacks_float64)
    x = torch.rand(4, 3).double()
    assert SubEnsemble(models.mlp(3, 2), 1, 1, x).predict(x).probs.dtype == torch.float32


def test_only_the_named_gpus_are_touched(tmp_path, gpus, monkeypatch):
    monkeypatch.setattr("subens_lib.cli.running._print_estimate", lambda *_: None)
    subens("train", write_params(tmp_path / "t/mine.yaml", device="null"), "--devices", "cuda:2,cuda:3", "--dry-run")
    assert set(gpus) == {"cuda:2", "cuda:3"}


def test_cuda_graphs_share_the_members_out(tmp_path, monkeypatch):
    shares, call = [], workers.Job.__call__
    monkeypatch.setattr(workers, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(workers.Job, "__call__", lambda job: shares.append(len(job.keys)) or call(job))
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    subens(
        "train", write_params(tmp_path / "t/mine.yaml", cuts="DE", members=4, cuda_graphs=True), "--devices", "cpu,cpu"
    )
    assert shares[:2] == [2, 2]


@pytest.mark.parametrize(
    ("long_from", "gib", "members", "where"),
    [
        (workers.LONG_RUN_FLOPS, 64, 8, "one process"),
        (0, 64, 8, "4 processes"),  # one for each core
        (0, 64, 3, "3 processes"),  # one for each member
        (0, 9, 8, "2 processes"),  # as many as fit into half of the memory
        (0, 1, 8, "one process"),
    ],
)
def test_a_long_run_on_the_cpu_gets_several_processes(tmp_path, monkeypatch, long_from, gib, members, where):
    monkeypatch.setattr(workers, "LONG_RUN_FLOPS", long_from)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(workers, "_memory_bytes", lambda: gib * 2**30)
    file = write_params(tmp_path / "t/mine.yaml", cuts="DE", members=members)
    assert f"In all, in {where}" in subens("train", file, "--dry-run")


def test_one_process_finishes_the_run_if_the_others_are_killed(tmp_path, monkeypatch, caplog):
    def killed(*_):
        raise BrokenProcessPool

    monkeypatch.setattr(workers.Cores, "processes", lambda *_: 2)
    monkeypatch.setattr(workers, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor())
    monkeypatch.setattr(workers.Job, "__call__", killed)
    caplog.set_level(logging.INFO, "subens")
    file = write_params(tmp_path / "t/mine.yaml", cuts="DE", members=2)
    with pytest.raises(ChildProcessError, match="use fewer devices"):
        subens("train", file, "--out", "out", "--devices=cpu,cpu")
    subens("train", file, "--out", "out")
    assert "One process will do the rest" in caplog.text and load_outputs("mine", "out/t").members("DE") == 2


def test_features_for_scoring_count_towards_the_limit(tmp_path, monkeypatch):
    held, score = [], jobs._JobRunner._score

    def watched(self, member, names):
        score(self, member, names)
        held.append(sum(features.nbytes for features in self.features.values()))

    monkeypatch.setattr(jobs._JobRunner, "_score", watched)
    row = 16 * 4 * 4 * 4  # bytes at the cut
    tight = run(tmp_path / "tight", cuts="SE-3", feature_gib=(130 + 60) * row / 2**30)
    assert max(held) == 60 * row
    assert run(tmp_path / "roomy", cuts="SE-3").equals(tight) and max(held) == 120 * row


def test_the_cuda_benchmark_fails_if_the_capture_does(monkeypatch):
    monkeypatch.setattr(training.graphs, "train_together", lambda *_: False)
    with pytest.raises(ValueError, match="could not be captured"):
        training.cuda_graphs("cpu", members=1, steps=1)


def test_without_flock_a_left_marker_is_an_error_and_no_wait(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    store = Store(tmp_path / "store")
    store.create()
    (store.root / "locks/a.lock").write_text("4242\nanother-host\n")
    with pytest.raises(OSError, match=r"flock|not implemented"), store.hold("a", wait=True):
        pass


def test_a_file_system_with_no_locks_is_named_with_the_remedy(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.raises(OSError, match=r"cannot be locked \(No locks available\): put SUBENS_STORE on"):
        run(tmp_path)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Programs that stand in for Slurm's. Gives a function that submits a run to them."""
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")

    def submit(sbatch, *options):
        for name, body in {
            "sbatch": f'cp "$1" script; {sbatch}',
            "srun": "",
            "sacct": "",
            "scancel": 'echo "$@" >> cancelled',
        }.items():
            Path(name).write_text(f"#!/bin/sh\n{body}\n")
            Path(name).chmod(0o755)
        subens("train", write_params(tmp_path / "t/mine.yaml"), "--cluster", "slurm", *options)

    return submit


def test_slurm_refuses_in_one_line_and_got_what_a_gpu_job_needs(slurm):
    settings = [
        "slurm_setup=module load cuda",
        "slurm_setup=[echo a, echo b]",
        "slurm_use_srun=false",
        "cpus_per_task=2",
    ]
    with pytest.raises(ChildProcessError, match=r"\A[^\n]*invalid partition[^\n]*\Z"):
        slurm(
            "echo 'error: invalid partition\nfailed' >&2; exit 1",
            "--set=device=cuda",
            *(f"--cluster-set={s}" for s in settings),
        )
    script = Path("script").read_text()
    for wanted in ("--gpus-per-node=1", "--cpus-per-task=2", "--mem=16GB", "\nmodule load cuda\necho a\necho b\n"):
        assert wanted in script
    assert "srun" not in script.splitlines()[-1].split()


def test_ctrl_c_cancels_the_jobs(slurm, monkeypatch):
    import submitit

    def interrupted(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(submitit.Job, "result", interrupted)
    slurm("echo Submitted batch job 77")
    assert "77" in Path("cancelled").read_text()


def test_a_local_cluster_runs_a_few_at_a_time(tmp_path, monkeypatch, caplog):
    submitit, sizes = pytest.importorskip("submitit"), []

    def submit(self, waiting):
        sizes.append(len(waiting))
        return [SimpleNamespace(result=job) for job in waiting]

    monkeypatch.setattr(submitit.AutoExecutor, "submit_array", submit)
    subens("train", write_params(tmp_path / "t/mine.yaml", cuts="DE", members=6, epochs=1), "--cluster", "local")
    assert sum(sizes) == 6 and max(sizes) <= workers.LOCAL_AT_ONCE and "hides the GPUs" in caplog.text
