"""The `subens` command. Heavy imports wait until a command runs, so that `--help` answers at once."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..study import folders

app = typer.Typer(
    help="The study of Deep Sub-Ensembles.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

_FILES = "Parameter files, or folders of them."
Out = Annotated[Path | None, Option(help="Where results go.", show_default="runs/ in the study")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a parameter. May be repeated.")]
Publish = Annotated[bool, Option("--publish", help="Also put the results and members in figures/PROFILE/NAME/.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only estimate the work that remains, its time and its disk.")]
Devices = Annotated[str | None, Option(metavar="cuda:0,cuda:1", help="Train in one process per device.")]
Cluster = Annotated[str | None, Option(metavar="slurm|local", help="Train in jobs, through submitit.")]
ClusterSet = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A submitit setting: gpus_per_node=1.")]


@app.command()
def reproduce(
    params: Annotated[list[Path] | None, Argument(help=_FILES, show_default="the quick profile")] = None,
    out: Out = None,
    overrides: Set = None,
    publish: Publish = False,
    dry_run: DryRun = False,
    devices: Devices = None,
    cluster: Cluster = None,
    cluster_set: ClusterSet = None,
) -> None:
    """Train the missing members, and run each file's notebook to write its tables and figures."""
    from . import running

    experiments = running.read(params or [folders.study() / "params" / "quick"], overrides or [])
    worker = running.choose_worker(devices, cluster, cluster_set or [], out)
    running.run(experiments, running.Destination(out, publish), worker, dry_run=dry_run, notebooks=True)


@app.command()
def train(
    params: Annotated[list[Path], Argument(help=_FILES)],
    out: Out = None,
    overrides: Set = None,
    publish: Publish = False,
    dry_run: DryRun = False,
    devices: Devices = None,
    cluster: Cluster = None,
    cluster_set: ClusterSet = None,
) -> None:
    """Train the missing members, and write their outputs and metrics.csv. This needs no Jupyter."""
    from . import running

    experiments = running.read(params, overrides or [])
    worker = running.choose_worker(devices, cluster, cluster_set or [], out)
    running.run(experiments, running.Destination(out, publish), worker, dry_run=dry_run, notebooks=False)


@app.command()
def rebuild(
    params: Annotated[list[Path] | None, Argument(help=_FILES, show_default="the paper profile")] = None,
    out: Out = None,
    publish: Publish = False,
    retime: Annotated[bool, Option("--time", help="Measure the timings here, in place of the published ones.")] = False,
) -> None:
    """Run the notebooks on the published members. This needs no data and trains nothing."""
    from . import running

    experiments = running.read(params or [folders.study() / "params" / "paper"], [])
    running.rebuild(experiments, running.Destination(out, publish), retime)


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="Where to put the copy.")]) -> None:
    """Copy the notebooks, the parameter files, the docs and the published results into a folder of your own."""
    parts = ["notebooks", "params", "figures"]
    if taken := [part for part in parts if (folder / part).exists()]:
        raise FileExistsError(f"{folder} already has {', '.join(taken)}, and init overwrites nothing")
    if not (folder / "docs").exists():  # the notebooks link to the docs, but a folder of the user's own comes first
        parts.append("docs")
    for part in parts:
        shutil.copytree(folders.installed() / part, folder / part, ignore=shutil.ignore_patterns(".*"))
    typer.echo(f"The study is in {folder}. There, run `jupyter lab` or `subens reproduce`.")


@app.command()
def store(
    params: Annotated[list[Path] | None, Argument(help=_FILES, show_default="all under params/")] = None,
    overrides: Set = None,
    prune: Annotated[bool, Option("--prune", help="Remove the members that those files have stopped using.")] = False,
    remove: Annotated[list[str] | None, Option(metavar="KEY", help="Remove this member. May be repeated.")] = None,
    yes: Annotated[bool, Option("--yes", help="Prune without asking.")] = False,
) -> None:
    """List the stored members, or remove some of them."""
    from . import storing

    if remove:
        storing.remove(remove)
    elif prune:
        storing.prune(params or [folders.study() / "params"], overrides or [], yes)
    else:
        storing.show()


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("subens").setLevel(logging.INFO)
    try:
        app(prog_name="subens")
    except (ValueError, TypeError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
