"""JupyterLab on loopback, in a headless Chromium. It needs the extra `test`."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from subens_lib.study import folders

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_WATCH = """image => {
    window.redrawn = new Promise(done => document.addEventListener("keydown", () => {
        const began = performance.now();
        const painted = () => done(performance.now() - began);
        image.addEventListener("load", () => requestAnimationFrame(painted), {once: true});
        setTimeout(() => done(null), 30000);
    }, {once: true, capture: true}));
}"""


def chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


class Lab:
    def __init__(self, page: Any, address: str, token: str) -> None:
        self.page, self._address, self._token = page, address, token

    def open(self, notebook: str) -> None:
        self.page.goto(f"{self._address}lab/tree/notebooks/{notebook}.ipynb?reset&token={self._token}")
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )

    def run(self, notebook: str) -> Any:
        """Open a notebook, run all its cells, and give its panels."""
        self.open(notebook)
        page = self.page
        page.evaluate("async () => { await window.jupyterapp.commands.execute('notebook:run-all-cells') }")
        panels = page.locator(".jp-OutputArea-output > .widget-vbox")
        panels.first.locator("img").wait_for()
        return panels

    def press(self, panel: Any, slider: int, key: str) -> float:
        """Press a key on one of a panel's sliders. Gives the milliseconds until the new picture is painted."""
        panel.locator(".noUi-handle").nth(slider).focus()
        panel.locator("img").evaluate(_WATCH)
        self.page.keyboard.press(key)
        if (ms := self.page.evaluate("window.redrawn")) is None:
            raise TimeoutError(f"the picture did not change after {key} on slider {slider + 1}")
        return float(ms)


@contextmanager
def lab() -> Iterator[Lab]:
    """Serves a copy of the study, so that autosave changes nothing."""
    from playwright.sync_api import sync_playwright

    if chromium() is None:
        raise FileNotFoundError("this needs chromium on the PATH")
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        home, token = Path(name), secrets.token_hex()
        for part in ("notebooks", "figures"):
            shutil.copytree(folders.study() / part, home / "study" / part)
        for plugin, settings in _SETTINGS.items():
            file = home / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps(settings))
        environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            "JUPYTER_CONFIG_DIR": str(home / "config"),
            "JUPYTER_DATA_DIR": str(home / "data"),
            "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
            "JUPYTER_TOKEN": token,
        }
        flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser", "--log-level=CRITICAL"]
        offline = ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
        command = [sys.executable, "-m", "jupyterlab", *flags, *offline]
        with subprocess.Popen(command, cwd=home / "study", env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                address = _address(home / "runtime" / f"jpserver-{server.pid}.json")
                with sync_playwright() as playwright:
                    browser = playwright.chromium.launch(executable_path=chromium(), args=["--no-proxy-server"])
                    page = browser.new_page(viewport={"width": 1400, "height": 1000})
                    page.set_default_timeout(120_000)
                    page.on("dialog", lambda dialog: dialog.accept())
                    yield Lab(page, address, token)
            finally:
                server.terminate()


def _address(file: Path) -> str:
    for _ in range(600):
        time.sleep(0.2)
        if file.exists() and file.stat().st_size:
            time.sleep(1)  # the file is written just before the server listens
            return str(json.loads(file.read_bytes())["url"])
    raise TimeoutError("JupyterLab did not start")
