"""`subens train` and `subens reproduce`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .. import checks
from ..study import config, folders, params, results
from . import executing

if TYPE_CHECKING:
    from ..study.experiment import Worker


@dataclass(frozen=True)
class Request:
    paths: list[Path]
    overrides: list[str]
    out: Path | None
    publish: bool


@dataclass(frozen=True)
class Where:
    devices: str | None
    cluster: str | None
    cluster_settings: list[str]


def read(paths: list[Path], overrides: list[str]) -> dict[Path, config.Experiment]:
    """Every parameter file at or in `paths`, checked."""
    changes, found = params.read_overrides(overrides), []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no parameter file or folder {path}")
        inside = [path, *sorted(folder for folder in path.glob("[!.]*") if folder.is_dir())]
        found += [file for folder in inside for file in config.parameter_files(folder)] if path.is_dir() else [path]
    if not found:
        raise FileNotFoundError(f"there are no .yaml files in {', '.join(map(str, paths))}")
    return {file: config.from_file(file, changes) for file in found}


def run(request: Request, where: Where, *, dry_run: bool, notebooks: bool) -> None:
    experiments = read(request.paths, request.overrides)
    for file in experiments:
        root = folders.study(file.parent)
        if notebooks and not executing.notebook(file).is_file():
            names = ", ".join(sorted(path.stem for path in root.glob("notebooks/*.ipynb")))
            raise FileNotFoundError(f"{file} runs the notebook of its name, but {root / 'notebooks'} has only: {names}")
        if request.publish and folders.is_packaged(root):
            raise ValueError("--publish needs a study folder of your own: make one with `subens init DIR`")

    # Bad files have been refused by now, without waiting for torch to load.
    from ..study import estimate, experiment, plan
    from ..study.store import Store

    for one in (one for wanted in experiments.values() for one in wanted.configs):
        plan.check_cuts(one)
    store, work = Store(folders.store()), _worker(where, request.out or folders.runs())
    plans = {file: experiment.plans(wanted) for file, wanted in experiments.items()}
    estimator = estimate.Estimator(store)
    for file, wanted in experiments.items():
        if plans[file]:
            print(f"{wanted.profile}/{wanted.name}: {estimator.add(plans[file])}", flush=True)
    if estimator.total.seconds:
        device = next(own[0].device for own in plans.values() if own)
        print(f"In all, in one process on {device}: {estimator.total.work_left}", flush=True)
    if dry_run:
        return

    def finish(file: Path, folder: Path) -> None:
        print(f"Wrote {folder}", flush=True)
        if plans[file] and request.publish:
            print(f"Published {results.publish(folder, folders.study(file.parent))}", flush=True)

    waiting = []
    for file, wanted in experiments.items():
        out = (request.out or Path(wanted.settings.get("out") or folders.runs(file.parent))).resolve()
        folder = out / wanted.profile / wanted.name
        if plans[file]:
            experiment.run(wanted, plans[file], store, out, work)
        if notebooks:
            where_from = {"results": str(folder)} if plans[file] else {"out": str(out)}
            waiting.append(executing.Run(file, wanted.settings | where_from, folder))
        elif plans[file]:
            finish(file, folder)
        else:
            print(f"{wanted.name} runs only as a notebook: use `subens reproduce`.")
    # The notebooks wait until now so that they can run side by side, without upsetting the tables' timings.
    for done in executing.execute_all(waiting):
        finish(done.file, done.folder)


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
