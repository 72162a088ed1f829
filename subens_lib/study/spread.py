"""Run the same jobs in other processes: one per device of this machine, or on a Slurm cluster through submitit."""

import logging
import multiprocessing
import os
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from ..support.devices import pick_device
from . import folders, jobs
from .config import Config
from .member_files import MemberFiles
from .plan import Member, Plan
from .stock import Stock
from .store import Store

LOCAL_AT_ONCE = 4
"""At most. Each process holds its own copy of the data."""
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
    publish: Path | None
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
        jobs.work(Stock(plan, Store(self.store), published), members, self.publish)

    def checkpoint(self) -> Any:
        """submitit calls this when the job is pre-empted. Its progress is in the store, so it just runs again."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _job(stock: Stock, members: Sequence[Member], publish: Path | None) -> Job:
    plan, keys = stock.plan, frozenset(member.key for member in members)
    published = stock.published.folder if stock.published else None
    return Job(plan.config, plan.with_ood, keys, stock.store.root, folders.data(), published, publish)


class Devices:
    """One process per device. Each goes through all the members, and the store's locks share them out."""

    def __init__(self, names: list[str]) -> None:
        self.names = [str(pick_device(name)) for name in names]
        self.own_device = self.names[0]

    def __call__(self, stock: Stock, members: Sequence[Member], publish: Path | None) -> None:
        count = len(self.names)
        # With CUDA graphs a process takes up to 15 members at once, which would leave none for the others.
        shares = [members[i::count] if stock.plan.config.cuda_graphs else members for i in range(count)]
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            futures = []
            for name, share in zip(self.names, shares, strict=True):
                job = _job(stock, share, publish)
                threads = max(1, torch.get_num_threads() // count)
                futures.append(pool.submit(replace(job, config=replace(job.config, device=name), threads=threads)))
            for future in futures:
                future.result()


class Cluster:
    """One submitit job per group of members."""

    own_device = "cpu"
    """The machine that submits the jobs may lack their GPU."""

    def __init__(self, kind: str, settings: list[str], logs: Path) -> None:
        try:
            import submitit
        except ModuleNotFoundError as error:
            raise ValueError('--cluster needs submitit: run pip install ".[cluster]" in the checkout') from error
        logging.getLogger("submitit").propagate = False  # it prints its own messages
        self.kind, self.options = kind, _submitit_options(settings)
        try:
            self.executor = submitit.AutoExecutor(logs, cluster=kind, slurm_max_num_timeout=100)
            self.executor.update_parameters(**{"name": "subens", "timeout_min": 240, **self.options})
        except (NameError, RuntimeError, AssertionError) as error:
            raise ValueError(f"--cluster {kind}: {error}") from error
        if kind == "local" and "gpus_per_node" not in self.options:
            log.warning("--cluster local hides the GPUs from its jobs. To use them, pass --devices in its place.")

    def __call__(self, stock: Stock, members: Sequence[Member], publish: Path | None) -> None:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        if (stock.plan.config.device or "").startswith("cuda"):
            self._ask_for_what_a_gpu_needs()
        waiting = [_job(stock, group, publish) for group in jobs.jobs(stock.plan, members)]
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
            log.warning("Cancelled the jobs. The same command resumes them.")
            raise

    def _ask_for_what_a_gpu_needs(self) -> None:
        """Slurm's own defaults are no GPU, one CPU and little memory. What the user has asked for stands."""
        given = f"{self.options}".replace("per_gpu", "").replace("per_cpu", "")
        usual = {"gpus_per_node": (1, "gpus|gres"), "cpus_per_task": (4, "cpus"), "mem_gb": (16, r"['_]mem")}
        if self.kind == "slurm":
            self.executor.update_parameters(
                **{key: value for key, (value, words) in usual.items() if not re.search(words, given)}
            )


def _submitit_options(settings: list[str]) -> dict[str, Any]:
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
            with suppress(yaml.YAMLError):  # as for a line of shell that starts with a test
                value = yaml.load(text, yaml.BaseLoader)
        if key.endswith(("setup", "teardown", "srun_args")):
            value = [*options.get(key, []), *(value if isinstance(value, list) else [text])]
        options[key] = value
    return options
