"""The commands `subens train`, `subens reproduce` and `subens rebuild`.

Imports that load torch are inside the functions, so that a bad option is refused at once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..study import experiment, folders, params
from ..study.experiment import Experiment
from ..support import checks
from . import executing

if TYPE_CHECKING:
    from ..runner import Run
    from ..study.workers import Worker


@dataclass(frozen=True)
class Destination:
    """The options `--out` and `--publish`."""

    out: Path | None
    publish: bool

    def out_for(self, file: Path, wanted: Experiment) -> Path:
        """The folder under which the results of a parameter file are written."""
        return (self.out or Path(wanted.settings.get("out") or folders.runs(file.parent))).resolve()

    def publish_in(self, file: Path) -> Path | None:
        """The folder of the study in which they are published, if they are."""
        root = folders.study(file.parent)
        if self.publish and folders.is_packaged(root):
            raise ValueError("--publish needs a study folder of your own: make one with `subens init DIR`")
        return root if self.publish else None

    def check(self, experiments: dict[Path, Experiment]) -> None:
        """Raise an error unless each file's results have a folder of their own, which can be written to."""
        from ..analysis import results

        writers: dict[Path, Path] = {}
        for file, wanted in experiments.items():
            folders_written = [wanted.folder_in(self.out_for(file, wanted))]
            if root := self.publish_in(file):
                folders_written.append(wanted.folder_in(root / "figures"))
            for folder in folders_written:
                if writers.setdefault(folder, file) != file:
                    raise ValueError(
                        f"{writers[folder]} and {file} would both write {folder}: give one another profile or name"
                    )
                results.check_can_write(folder)

    def deliver(self, file: Path, folder: Path) -> None:
        """Say that the results in `folder` are complete, and publish them if that was asked for."""
        from ..analysis import results

        print(f"Wrote {folder}", flush=True)
        if (root := self.publish_in(file)) and (folder / results.PROVENANCE).exists():
            print(f"Published {results.publish(folder, root)}", flush=True)


def read(paths: list[Path], overrides: list[str], at_any_depth: bool = False) -> dict[Path, Experiment]:
    """Read and check the parameter files at `paths`. A folder stands for its files and those of its subfolders."""
    changes = params.read_overrides(overrides)
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no parameter file or folder {path}")
        for file in _files_under(path, 32 if at_any_depth else 1) if path.is_dir() else [path]:
            found[file.resolve()] = file  # a file that is named twice runs once
    if not found:
        raise FileNotFoundError(f"there are no .yaml files in {', '.join(map(str, paths))}")
    return {file: experiment.from_file(file, changes) for file in found.values()}


def _files_under(folder: Path, depth: int) -> list[Path]:
    """The parameter files down to `depth` subfolders. Links are followed, unless they lead back up."""
    found = params.files_in(folder)
    for path in sorted(folder.glob("[!.]*")):
        if depth and path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            found += _files_under(path, depth - 1)
    return found


def choose_worker(devices: str | None, cluster: str | None, cluster_settings: list[str], out: Path | None) -> "Worker":
    """What trains the members, for the options `--devices`, `--cluster` and `--cluster-set`."""
    from ..study import workers

    if devices and cluster:
        raise ValueError("choose one of --devices and --cluster")
    if cluster:
        checks.one_of("--cluster", cluster, ("slurm", "local"))
        return workers.Cluster(cluster, cluster_settings, (out or folders.runs()) / "cluster")
    if cluster_settings:
        raise ValueError("--cluster-set needs --cluster")
    return workers.Devices([name.strip() for name in devices.split(",")]) if devices else workers.Cores()


def run(
    experiments: dict[Path, Experiment], destination: Destination, worker: "Worker", *, dry_run: bool, notebooks: bool
) -> None:
    """Check every experiment, print the estimate, train, and then run the notebooks if `notebooks` is true."""
    from ..runner import Run
    from ..study import estimate, networks
    from ..study.store import Store

    if not dry_run:
        destination.check(experiments)
    for wanted in experiments.values():
        for config in wanted.configs:
            networks.check(config)  # for every file, before the first one downloads its data
    estimate.print_downloads(list(experiments.values()))
    store = Store(folders.store())
    runs = {file: Run(wanted, store, destination.publish_in(file), worker) for file, wanted in experiments.items()}
    _print_estimate([one for one in runs.values() if one.plans], worker)
    if dry_run:
        return
    waiting = []
    for file, wanted in experiments.items():
        out = destination.out_for(file, wanted)
        folder = wanted.folder_in(out)
        if wanted.configs:
            runs[file].finish(out)
        if notebooks:
            location = {"results": str(folder)} if wanted.configs else {"out": str(out)}
            waiting.append(executing.NotebookRun(file, wanted.notebook, wanted.settings | location, folder))
        elif wanted.configs:
            destination.deliver(file, folder)
        else:
            print(f"{wanted.name} runs only as a notebook: use `subens reproduce`.")
    # The notebooks start only now, so that they can run side by side without disturbing the timings.
    for done in executing.execute_all(waiting):
        destination.deliver(done.file, done.folder)


def rebuild(experiments: dict[Path, Experiment], destination: Destination, retime: bool) -> None:
    """Write each experiment's results from what is published, and run its notebook on them."""
    from .. import runner

    destination.check(experiments)
    waiting = []
    for file, wanted in experiments.items():
        try:
            folder = runner.rebuild(wanted, folders.study(file.parent), destination.out_for(file, wanted), retime)
        except runner.NotPublishedError as reason:
            print(f"Left out {wanted.profile}/{wanted.name}: {reason}.", flush=True)
        else:
            waiting.append(executing.NotebookRun(file, wanted.notebook, {"results": str(folder)}, folder))
    if not waiting:
        raise ValueError("none of these files can be rebuilt from published members")
    for done in executing.execute_all(waiting):
        destination.deliver(done.file, done.folder)


def _print_estimate(runs: list["Run"], worker: "Worker") -> None:
    from ..study.estimate import Estimator

    estimator = Estimator(worker)
    for one in runs:
        print(f"{one.experiment.profile}/{one.experiment.name}: {estimator.add(one.lookups())}", flush=True)
    if estimator.total.to_train:
        processes = estimator.most_processes
        where = "one process" if processes == 1 else f"{processes} processes, as timed"
        print(f"In all, in {where} on {runs[0].plans[0].device}: {estimator.total.work_left}", flush=True)
