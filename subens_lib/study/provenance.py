"""What a result was made with. No path of the machine is recorded, so that results can be published."""

import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from . import folders


@cache
def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    name = names[0] if names else platform.processor() or platform.machine()
    if device.type == "mps":
        return f"{name}, MPS"
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} thread(s)"


@cache
def commit() -> str | None:
    """The commit of the checkout that runs, marked if its library has been changed."""
    root = folders.installed()
    if not (root / ".git").exists():
        return None
    try:
        head, changes = (
            subprocess.run(["git", "-C", root, *command], capture_output=True, text=True, check=True).stdout.strip()
            for command in (["rev-parse", "--short=12", "HEAD"], ["status", "--porcelain", "subens_lib"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{head}-modified" if changes else head


def versions() -> dict[str, str]:
    packages = ("torch", "torchvision", "numpy", "pandas", "scikit-learn")
    found = {name: metadata.version(name) for name in packages}
    with suppress(metadata.PackageNotFoundError):  # a server that only trains has no need of it
        found["matplotlib"] = metadata.version("matplotlib")
    return {"python": platform.python_version(), **found}
