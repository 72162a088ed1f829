"""Where members train: in this process, in a process for each core or device, or on a Slurm cluster."""

import ctypes
import logging
import multiprocessing
import os
import platform
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from ..support.devices import pick_device
from . import folders, jobs
from .config import Config
from .lookup import MemberLookup
from .member_files import MemberFiles
from .plan import Member, Plan
from .store import Store

LOCAL_AT_ONCE = 4
"""The most processes that `--cluster local` runs at once. Each holds its own copy of the data."""
LONG_RUN_FLOPS = 1e13
"""Below this many FLOPs in the members' forward passes, starting more processes would cost more than it saves."""
PROCESS_BYTES = 2**31
"""The memory that a process needs for PyTorch and for its batches. Its data and its cached features need more."""
log = logging.getLogger("subens")


@dataclass(frozen=True)
class Job:
    """All that another process needs in order to finish some members."""

    config: Config
    with_ood: bool
    keys: frozenset[str]
    store: Path
    data: Path
    published: Path | None
    publish_to: Path | None
    threads: int | None = None

    def __call__(self) -> None:
        logging.basicConfig(format="%(message)s")
        log.setLevel(logging.INFO)
        os.environ["SUBENS_DATA"] = str(self.data)
        if self.threads:
            torch.set_num_threads(self.threads)
        plan = Plan(self.config, self.with_ood)
        if plan.device.type == "cuda" and plan.device.index is not None:
            torch.cuda.set_device(plan.device)  # or a graph's capture would start on GPU 0
        members = [member for member in plan.members if member.key in self.keys]
        if len(members) < len(self.keys):
            raise ValueError("this machine reads other data, or runs other code, than the one that sent the job")
        published = MemberFiles(self.published) if self.published else None
        jobs.finish_members(MemberLookup(plan, Store(self.store), published, self.publish_to), members)

    def checkpoint(self) -> Any:
        """submitit calls this when the job is pre-empted. Its progress is in the store, so it just runs again."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _make_job(lookup: MemberLookup, members: Sequence[Member]) -> Job:
    plan = lookup.plan
    keys = frozenset(member.key for member in members)
    published = lookup.published.folder if lookup.published else None
    return Job(plan.config, plan.with_ood, keys, lookup.store.root, folders.data(), published, lookup.publish_to)


class Worker:
    """Trains members in this process. Its subclasses have other processes do so."""

    local_device: str | None = None
    """The device that this process uses, if not the one that the parameters name."""

    def processes(self, plan: Plan, members: Sequence[Member]) -> int:
        """How many processes of this machine will train `members` side by side."""
        return 1

    def finish(self, lookup: MemberLookup, members: Sequence[Member]) -> None:
        """Train and score `members`, and return when all of them are in the store."""
        jobs.finish_members(lookup, members)


class Cores(Worker):
    """Starts a process for each core if a run on the CPU is long. That is faster than one process with many threads."""

    def processes(self, plan: Plan, members: Sequence[Member]) -> int:
        examples = plan.recipe.epochs * len(plan.data.train)
        head_flops = sum(member.parts.costs[1] for member in members)
        if plan.device.type != "cpu" or examples * head_flops < LONG_RUN_FLOPS:
            return 1
        # Each process holds its own data and features. Together they may fill half of the machine's memory.
        data_bytes = sum(split.x.nbytes for split in (plan.data.train, *plan.data.sets.values()))
        feature_bytes = plan.config.feature_gib * 2**30 if any(member.base for member in members) else 0
        fit_in_memory = int(_memory_bytes() / 2 / (PROCESS_BYTES + data_bytes + feature_bytes))
        return max(1, min(torch.get_num_threads(), fit_in_memory, len(jobs.group_into_jobs(plan, members))))

    def finish(self, lookup: MemberLookup, members: Sequence[Member]) -> None:
        if (count := self.processes(lookup.plan, members)) > 1:
            try:
                return Devices(["cpu"] * count).finish(lookup, members)
            except ChildProcessError:  # a container may allow less memory than its machine has
                log.info("A training process was killed, perhaps for lack of memory. One process will do the rest.")
        return super().finish(lookup, members)


class Devices(Worker):
    """Starts one process for each device. Each goes through all the members, and the store's locks share them out."""

    def __init__(self, names: list[str]) -> None:
        self.names = [str(pick_device(name)) for name in names]
        self.local_device = self.names[0]

    def processes(self, plan: Plan, members: Sequence[Member]) -> int:
        return len(self.names)

    def finish(self, lookup: MemberLookup, members: Sequence[Member]) -> None:
        count = len(self.names)
        # With CUDA graphs a process takes up to 15 members at once, which would leave none for the others.
        shares = [members[i::count] if lookup.plan.config.cuda_graphs else members for i in range(count)]
        threads = threads_for_each(count)
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_process) as pool:
            futures = []
            for name, share in zip(self.names, shares, strict=True):
                job = _make_job(lookup, share)
                futures.append(pool.submit(replace(job, config=replace(job.config, device=name), threads=threads)))
            try:
                for future in futures:
                    future.result()
            except BrokenProcessPool as error:
                raise ChildProcessError(
                    "a training process was killed. If memory ran out, use fewer devices"
                ) from error


def threads_for_each(processes: int) -> int:
    """The share of this process's threads that each of several processes gets."""
    return max(1, torch.get_num_threads() // processes)


def _memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _start_process() -> None:
    """Make this training process stop if the command that started it is killed, and make it keep its freed memory."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    if platform.libc_ver()[0] == "glibc":
        # The next training step can reuse that memory, which is faster than asking Linux for it again.
        ctypes.CDLL(None).mallopt(-1, 2**30)  # M_TRIM_THRESHOLD: keep up to 1 GiB that is not in use
        ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD: reuse the memory of any tensor under 32 MiB


class Cluster(Worker):
    """Submits one submitit job for each group of members that train together, and waits for them."""

    local_device = "cpu"  # the machine that submits the jobs may lack their GPU

    def __init__(self, kind: str, settings: list[str], logs: Path) -> None:
        try:
            import submitit
        except ModuleNotFoundError as error:
            raise ValueError('--cluster needs submitit: run pip install ".[cluster]" in the checkout') from error
        logging.getLogger("submitit").propagate = False  # it prints its own messages
        self.kind = kind
        self.options = _submitit_options(settings)
        try:
            self.executor = submitit.AutoExecutor(logs, cluster=kind, slurm_max_num_timeout=100)
            self.executor.update_parameters(**{"name": "subens", "timeout_min": 240, **self.options})
        except (NameError, RuntimeError, AssertionError) as error:
            raise ValueError(f"--cluster {kind}: {error}") from error
        if kind == "local" and "gpus_per_node" not in self.options:
            log.info("--cluster local hides the GPUs from its jobs. To use them, pass --devices in its place.")

    def finish(self, lookup: MemberLookup, members: Sequence[Member]) -> None:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        if self.kind == "slurm" and (lookup.plan.config.device or "").startswith("cuda"):
            self._request_gpu_resources()
        waiting = [_make_job(lookup, group) for group in jobs.group_into_jobs(lookup.plan, members)]
        at_once = min(LOCAL_AT_ONCE, os.cpu_count() or 1) if self.kind == "local" else len(waiting)
        submitted = []
        try:
            for start in range(0, len(waiting), at_once):
                try:
                    submitted = self.executor.submit_array(waiting[start : start + at_once])
                except FailedJobError as error:
                    raise ChildProcessError(f"the cluster refused the jobs: {' '.join(str(error).split())}") from error
                log.info("Submitted %d jobs. Their logs are in %s.", len(submitted), self.executor.folder)
                for job in submitted:
                    job.result()
        except UncompletedJobError as error:
            raise ChildProcessError(f"a cluster job failed: {error}") from error
        except KeyboardInterrupt:
            for job in submitted:
                job.cancel(check=False)
            log.info("Cancelled the jobs. The same command resumes them.")
            raise

    def _request_gpu_resources(self) -> None:
        """Slurm's own defaults are no GPU, one CPU and little memory. The user's own settings take priority."""
        given = f"{self.options}".replace("per_gpu", "").replace("per_cpu", "")
        defaults = [("gpus_per_node", 1, "gpus|gres"), ("cpus_per_task", 4, "cpus"), ("mem_gb", 16, r"['_]mem")]
        for key, value, users_spelling in defaults:
            if not re.search(users_spelling, given):
                self.executor.update_parameters(**{key: value})


def _submitit_options(settings: list[str]) -> dict[str, Any]:
    """Read the KEY=VALUE pairs of `--cluster-set`. Settings that hold shell lines or arguments may be repeated."""
    options: dict[str, Any] = {}
    for key, is_pair, text in (setting.partition("=") for setting in settings):
        if not is_pair:
            raise ValueError(f"--cluster-set: write KEY=VALUE, not {key!r}")
        value: Any = text
        if re.fullmatch(r"\d+(\.\d+)?", text):
            value = float(text) if "." in text else int(text)
        elif text.lower() in ("true", "false"):
            value = text.lower() == "true"
        elif text.startswith(("[", "{")):
            with suppress(yaml.YAMLError):  # a line of shell can start with "[" too
                value = yaml.load(text, yaml.BaseLoader)
        if key.endswith(("setup", "teardown", "srun_args")):
            value = [*options.get(key, []), *(value if isinstance(value, list) else [text])]
        options[key] = value
    return options
