"""Running parameter files' notebooks with papermill."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..study import folders, params

SCORECARD = "99_does_it_hold"
AT_ONCE = 4
"""At most. Each kernel takes up to a gigabyte."""


class Run(NamedTuple):
    file: Path
    notebook: str
    settings: params.Settings
    folder: Path


def _source(run: Run) -> Path:
    """The study's own copy, or else the one that came with the package."""
    own, installed = (
        root / "notebooks" / f"{run.notebook}.ipynb" for root in (folders.study(run.file.parent), folders.installed())
    )
    return own if own.is_file() else installed


def execute_all(runs: Sequence[Run]) -> Iterator[Run]:
    """Each run, once its notebook has finished. The scorecard goes last, because it reads the others' tables."""
    yield from _side_by_side([run for run in runs if run.notebook != SCORECARD])
    yield from _side_by_side([run for run in runs if run.notebook == SCORECARD])


def _side_by_side(runs: Sequence[Run]) -> Iterator[Run]:
    """Runs that are still waiting at a failure are dropped."""
    # The keys have been checked, so papermill's warnings about those that a notebook does not list are noise.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    # The kernel `python3` starts the first `python` on the path, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    cores = os.cpu_count() or 1
    if (at_once := min(len(runs), cores, AT_ONCE)) < 2:
        yield from map(_execute, runs)  # in this thread, where Ctrl-C stops the kernel
        return
    os.environ.setdefault("OMP_NUM_THREADS", str(cores // at_once))
    with ThreadPoolExecutor(at_once) as pool:
        yield from pool.map(_execute, runs)


def _execute(run: Run) -> Run:
    import papermill
    from traitlets.config import Config

    def literal(path: Path) -> str:
        return str(path).replace("{", "{{").replace("}", "}}")  # papermill fills parameters into paths

    run.folder.mkdir(parents=True, exist_ok=True)
    source, executed = _source(run), run.folder / f"{run.file.stem}.ipynb"
    kernel = Config(KernelManager={"transport_encryption": "auto"})  # without it, every kernel prints a warning
    try:
        papermill.execute_notebook(
            literal(source), literal(executed), run.settings, kernel_name="python3", progress_bar=False, config=kernel
        )
    except papermill.PapermillExecutionError as error:
        raise ChildProcessError(
            f"{source} failed in cell [{error.exec_count}]:\n\n{error.source}\n\n"
            f"{error.ename}: {error.evalue}\nThe traceback is in {executed}"
        ) from error
    return run
