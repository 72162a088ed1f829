"""`subens train`, `subens reproduce` and `subens rebuild`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..analysis import results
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


def read(paths: list[Path], overrides: list[str]) -> dict[Path, "Experiment"]:
    """Every parameter file at or in `paths`, checked."""
    changes, found = params.read_overrides(overrides), []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no parameter file or folder {path}")
        inside = [path, *sorted(folder for folder in path.glob("[!.]*") if folder.is_dir())]
        found += [file for folder in inside for file in params.files_in(folder)] if path.is_dir() else [path]
    if not found:
        raise FileNotFoundError(f"there are no .yaml files in {', '.join(map(str, paths))}")
    for file in found:
        params.read(file)  # which refuses a bad one without waiting for torch to load

    from ..pipeline import experiment

    return {file: experiment.from_file(file, changes) for file in found}


def run(request: Request, where: Where, *, dry_run: bool, notebooks: bool) -> None:
    experiments = read(request.paths, request.overrides)

    from ..pipeline.running import Run
    from ..study import networks
    from ..study.store import Store

    for config in (config for experiment in experiments.values() for config in experiment.configs):
        networks.check(config)  # for every file, before the first one downloads its data
    store, work = Store(folders.store()), _worker(where, request.out or folders.runs())
    runs = {file: Run(experiment, store, request.publish_in(file)) for file, experiment in experiments.items()}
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
            _deliver(request, file, folder)
        else:
            print(f"{experiment.name} runs only as a notebook: use `subens reproduce`.")
    # The notebooks wait until now so that they can run side by side, without upsetting the tables' timings.
    for done in executing.execute_all(waiting):
        _deliver(request, done.file, done.folder)


def rebuild(request: Request) -> None:
    experiments, waiting = read(request.paths, []), []

    from ..pipeline import rebuilding

    for file, experiment in experiments.items():
        root = request.publish_in(file) or folders.study(file.parent)
        try:
            folder = rebuilding.rebuild(experiment, root, request.out_for(file, experiment))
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


def _deliver(request: Request, file: Path, folder: Path) -> None:
    print(f"Wrote {folder}", flush=True)
    if (root := request.publish_in(file)) and (folder / results.PROVENANCE).exists():
        print(f"Published {results.publish(folder, root)}", flush=True)


def _worker(where: Where, out: Path) -> "Worker":
    from ..study import jobs, spread

    if where.devices and where.cluster:
        raise ValueError("choose one of --devices and --cluster")
    if where.cluster:
        checks.one_of("--cluster", where.cluster, ("slurm", "local"))
        pairs = (setting.partition("=") for setting in where.cluster_settings)
        options = {key: int(value) if value.isdecimal() else value for key, _, value in pairs}
        return spread.Cluster(where.cluster, options, out / "cluster")
    if where.cluster_settings:
        raise ValueError("--cluster-set needs --cluster")
    return spread.Devices([name.strip() for name in where.devices.split(",")]) if where.devices else jobs.work
