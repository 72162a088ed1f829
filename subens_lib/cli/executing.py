"""Runs the notebooks of parameter files with papermill."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ..study import folders, params

SCORECARD = "99_does_it_hold"
AT_ONCE = 4
"""The most notebooks that run at once. Each kernel takes up to a gigabyte."""


class NotebookRun(NamedTuple):
    """A parameter file, the name of its notebook, the parameters to pass, and the folder for the executed copy."""

    file: Path
    notebook: str
    settings: params.Settings
    folder: Path


def _source(run: NotebookRun) -> Path:
    """The study's own copy of the notebook, or else the one that came with the package."""
    notebook = Path("notebooks", f"{run.notebook}.ipynb")
    own = folders.study(run.file.parent) / notebook
    return own if own.is_file() else folders.installed() / notebook


def execute_all(runs: Sequence[NotebookRun]) -> Iterator[NotebookRun]:
    """Yield each run when its notebook has finished. The scorecard goes last, because it reads the others' tables."""
    yield from _side_by_side([run for run in runs if run.notebook != SCORECARD])
    yield from _side_by_side([run for run in runs if run.notebook == SCORECARD])


def _side_by_side(runs: Sequence[NotebookRun]) -> Iterator[NotebookRun]:
    """If a notebook fails, those that have not started are dropped."""
    # The keys have been checked, so papermill's warnings about those that a notebook does not list are noise.
    # Its errors are also raised, so they would be shown twice.
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    # The kernel `python3` starts the first `python` on the path, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    cores = os.cpu_count() or 1
    if (at_once := min(len(runs), cores, AT_ONCE)) < 2:
        yield from map(_execute, runs)  # in this thread, where Ctrl-C stops the kernel
        return
    os.environ.setdefault("OMP_NUM_THREADS", str(cores // at_once))
    with ThreadPoolExecutor(at_once) as pool:
        yield from pool.map(_execute, runs)


def _execute(run: NotebookRun) -> NotebookRun:
    import papermill
    from traitlets.config import Config

    from ..analysis import results

    def literal(path: Path) -> str:
        return str(path).replace("{", "{{").replace("}", "}}")  # papermill fills parameters into paths

    source = _source(run)
    executed = run.folder / f"{run.file.stem}.ipynb"
    # A notebook looks for published members in the study that its kernel starts in, which must be the file's study.
    study = folders.study(run.file.parent)
    resources = {"metadata": {"path": None if study == folders.study() else str(study)}}
    kernel = Config(KernelManager={"transport_encryption": "auto"})  # without it, every kernel prints a warning
    options = {"kernel_name": "python3", "progress_bar": False, "config": kernel, "resources": resources}
    # A kernel can log its own orderly shutdown as an error. The errors of cells come through papermill all the same.
    options["extra_arguments"] = ["--log-level=CRITICAL"]
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, "executed.ipynb")
        try:
            papermill.execute_notebook(literal(source), draft, run.settings, **options)
        except papermill.PapermillExecutionError as error:
            raise ChildProcessError(
                f"{source} failed in cell [{error.exec_count}]:\n\n{error.source}\n\n"
                f"{error.ename}: {error.evalue}\nThe traceback is in {executed}"
            ) from error
        except RuntimeError as error:  # this is how a dead kernel is reported, at its start or in a cell
            raise ChildProcessError(
                f"the kernel of {source} stopped ({error}). If memory ran out, run one parameter file at a time. "
                "The trained members are stored"
            ) from error
        finally:
            if draft.exists():
                results.add(run.folder, {executed.name: draft.read_bytes()})
    return run
