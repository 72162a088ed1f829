"""Run the same jobs in other processes: one per device of this machine, or on a Slurm cluster through submitit."""

import logging
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..support.runtime import pick_device
from . import folders, jobs
from .config import Config
from .member_files import MemberFiles
from .plan import Member, Plan
from .stock import Stock
from .store import Store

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

    def __call__(self, stock: Stock, members: Sequence[Member], publish: Path | None) -> None:
        job = replace(_job(stock, members, publish), threads=max(1, torch.get_num_threads() // len(self.names)))
        with ProcessPoolExecutor(len(self.names), multiprocessing.get_context("spawn")) as pool:
            futures = [pool.submit(replace(job, config=replace(job.config, device=name))) for name in self.names]
            for future in futures:
                future.result()


class Cluster:
    """One submitit job per group of members."""

    def __init__(self, kind: str, options: dict[str, Any], logs: Path) -> None:
        try:
            import submitit
        except ModuleNotFoundError as error:
            raise ValueError('--cluster needs submitit: run pip install ".[cluster]" in the checkout') from error
        logging.getLogger("submitit").propagate = False  # it prints its own messages
        try:
            self.executor = submitit.AutoExecutor(logs, cluster=kind, slurm_max_num_timeout=100)
            self.executor.update_parameters(**{"name": "subens", "timeout_min": 240, **options})
        except (NameError, RuntimeError, AssertionError) as error:
            raise ValueError(f"--cluster {kind}: {error}") from error

    def __call__(self, stock: Stock, members: Sequence[Member], publish: Path | None) -> None:
        from submitit.core.utils import UncompletedJobError

        submitted = self.executor.submit_array(
            [_job(stock, group, publish) for group in jobs.jobs(stock.plan, members)]
        )
        log.info("Submitted %d jobs. Their logs are in %s.", len(submitted), self.executor.folder)
        try:
            for job in submitted:
                job.result()
        except UncompletedJobError as error:
            raise ChildProcessError(f"a cluster job failed: {error}") from error
