"""`subens train`, `subens reproduce` and `subens rebuild`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..study import folders, params
from ..support import checks
from . import executing

if TYPE_CHECKING:
    from ..pipeline.experiment import Experiment
    from ..pipeline.running import Run, Worker


@dataclass(frozen=True)
class Request:
    paths: list[Path]
    overrides: list[str]
    out: Path | None
    publish: bool

    def out_for(self, file: Path, experiment: "Experiment") -> Path:
        return (self.out or Path(experiment.settings.get("out") or folders.runs(file.parent))).resolve()

    def publish_in(self, file: Path) -> Path | None:
        root = folders.study(file.parent)
        if self.publish and folders.is_packaged(root):
            raise ValueError("--publish needs a study folder of your own: make one with `subens init DIR`")
        return root if self.publish else None


@dataclass(frozen=True)
class Where:
    devices: str | None
    cluster: str | None
    cluster_settings: list[str]


def read(paths: list[Path], overrides: list[str], at_any_depth: bool = False) -> dict[Path, "Experiment"]:
    """Every parameter file at `paths`, in them or in their subfolders, checked."""
    changes, found = params.read_overrides(overrides), []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no parameter file or folder {path}")
        found += _files_under(path, 32 if at_any_depth else 1) if path.is_dir() else [path]
    found = list({file.resolve(): file for file in found}.values())
    if not found:
        raise FileNotFoundError(f"there are no .yaml files in {', '.join(map(str, paths))}")
    for file in found:
        params.read(file)  # which refuses a bad one without waiting for torch to load

    from ..pipeline import experiment

    return {file: experiment.from_file(file, changes) for file in found}


def _files_under(folder: Path, depth: int) -> list[Path]:
    """Through links too, but not one that leads back up."""
    inner = [path for path in sorted(folder.glob("[!.]*")) if depth and path.is_dir()]
    inner = [path for path in inner if not folder.resolve().is_relative_to(path.resolve())]
    return params.files_in(folder) + [file for path in inner for file in _files_under(path, depth - 1)]


def _check_folders(request: Request, experiments: dict[Path, "Experiment"]) -> None:
    """Each file's results need a folder of their own, which can be written to."""
    from ..support import files

    writers: dict[Path, Path] = {}
    for file, experiment in experiments.items():
        root = request.publish_in(file)
        for parent in {request.out_for(file, experiment), *([root / "figures"] if root else [])}:
            folder = parent / experiment.profile / experiment.name
            if writers.setdefault(folder, file) != file:
                raise ValueError(
                    f"{writers[folder]} and {file} would both write {folder}: give one another profile or name"
                )
            files.check_writable(folder)


def run(request: Request, where: Where, *, dry_run: bool, notebooks: bool) -> None:
    experiments = read(request.paths, request.overrides)

    from ..pipeline.running import Run
    from ..study import estimate, networks
    from ..study.store import Store

    if not dry_run:
        _check_folders(request, experiments)
    configs = [config for experiment in experiments.values() for config in experiment.configs]
    for config in configs:
        networks.check(config)  # for every file, before the first one downloads its data
    for line in estimate.before_downloads(configs, any(one.notebook.needs_ood for one in experiments.values())):
        print(line, flush=True)
    store, work = Store(folders.store()), _worker(where, request.out or folders.runs())
    device = getattr(work, "own_device", None)
    runs = {file: Run(one, store, request.publish_in(file), device) for file, one in experiments.items()}
    _announce([one for one in runs.values() if one.plans])
    if dry_run:
        return
    waiting = []
    for file, experiment in experiments.items():
        out = request.out_for(file, experiment)
        folder = out / experiment.profile / experiment.name
        if experiment.configs:
            runs[file].finish(out, work)
        if notebooks:
            where_from = {"results": str(folder)} if experiment.configs else {"out": str(out)}
            waiting.append(executing.Run(file, experiment.shown_by, experiment.settings | where_from, folder))
        elif experiment.configs:
            _deliver(request, file, folder, runs[file])
        else:
            print(f"{experiment.name} runs only as a notebook: use `subens reproduce`.")
    # The notebooks wait until now so that they can run side by side, without upsetting the tables' timings.
    for done in executing.execute_all(waiting):
        _deliver(request, done.file, done.folder, runs[done.file])


def rebuild(request: Request, retime: bool = False) -> None:
    experiments, waiting = read(request.paths, []), []
    _check_folders(request, experiments)

    from ..pipeline import rebuilding

    for file, experiment in experiments.items():
        root = request.publish_in(file) or folders.study(file.parent)
        try:
            folder = rebuilding.rebuild(experiment, root, request.out_for(file, experiment), retime)
        except rebuilding.NotRebuildableError as reason:
            print(f"Left out {experiment.profile}/{experiment.name}: {reason}.", flush=True)
        else:
            waiting.append(executing.Run(file, experiment.shown_by, {"results": str(folder)}, folder))
    if not waiting:
        raise ValueError("none of these files can be rebuilt from published members")
    for done in executing.execute_all(waiting):
        _deliver(request, done.file, done.folder)


def _announce(runs: list["Run"]) -> None:
    from ..study.estimate import Estimator

    estimator = Estimator()
    for one in runs:
        print(f"{one.experiment.profile}/{one.experiment.name}: {estimator.add(one.stocks())}", flush=True)
    if estimator.total.seconds:
        print(f"In all, in one process on {runs[0].plans[0].device}: {estimator.total.work_left}", flush=True)


def _deliver(request: Request, file: Path, folder: Path, run: "Run | None" = None) -> None:
    from ..analysis import results

    print(f"Wrote {folder}", flush=True)
    if (root := request.publish_in(file)) and (folder / results.PROVENANCE).exists():
        print(f"Published {run.publish(folder) if run else results.publish(folder, root)}", flush=True)


def _worker(where: Where, out: Path) -> "Worker":
    from ..study import jobs, spread

    if where.devices and where.cluster:
        raise ValueError("choose one of --devices and --cluster")
    if where.cluster:
        checks.one_of("--cluster", where.cluster, ("slurm", "local"))
        return spread.Cluster(where.cluster, where.cluster_settings, out / "cluster")
    if where.cluster_settings:
        raise ValueError("--cluster-set needs --cluster")
    return spread.Devices([name.strip() for name in where.devices.split(",")]) if where.devices else jobs.work
