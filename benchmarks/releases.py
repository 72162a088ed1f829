"""The command `subens train`, against the same command at an earlier commit."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from subens_lib.study import folders

CIFAR_HEADS = ("cuts=SE-1", "epochs=2", "precision=bfloat16", "ood=null", "dropout_p=null", "dropconnect_p=null")


def heads(
    commit: str = "52cfc48", file: str = "params/paper/04_cifar10.yaml", settings: Sequence[str] = CIFAR_HEADS
) -> pd.DataFrame:
    """Seconds for the whole command to add four heads to a base network that is already in the store."""
    checkout = folders.installed()
    with TemporaryDirectory() as name:
        scratch = Path(name)

        def train(code: Path, store: str, members: int) -> float:
            overrides = [f"--set={setting}" for setting in (*settings, f"members={members}")]
            command = [sys.executable, "-m", "subens_lib", "train", str(checkout / file), *overrides]
            environment = os.environ | {"SUBENS_STORE": str(scratch / store), "SUBENS_DATA": str(folders.data())}
            began = time.perf_counter()
            # `python -m` finds the package in the working folder before it finds the installed one.
            subprocess.run([*command, "--out", str(scratch / f"{store}-out")], cwd=code, env=environment, check=True)
            return time.perf_counter() - began

        archive = scratch / "earlier.zip"
        subprocess.run(["git", "archive", "-o", archive, commit, "subens_lib", "notebooks"], cwd=checkout, check=True)
        shutil.unpack_archive(archive, scratch / "earlier")
        train(checkout, "now", members=1)
        shutil.copytree(scratch / "now", scratch / "then")
        then, now = train(scratch / "earlier", "then", members=5), train(checkout, "now", members=5)
    return pd.DataFrame([{"earlier_commit": commit, "earlier_s": then, "now_s": now, "speedup": then / now}])
