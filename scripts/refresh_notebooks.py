"""Run notebooks with their defaults and save them for committing: pictures, but no widget state or timestamps."""

import base64
import io
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
KEPT_METADATA = ("tags", "jupyter")
"""The second says whether a cell's code is folded."""


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    stored_pictures = {_pixels(data["image/png"]): data["image/png"] for data in _pictures(notebook)}
    NotebookClient(notebook, kernel_name="python3", resources={"metadata": {"path": path.parent}}).execute()
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {key: value for key, value in cell.metadata.items() if key in KEPT_METADATA and value}
        if cell.cell_type == "code":
            for output in cell.outputs:
                _remove_widget(output.get("data", {}))
            cell.outputs = [output for output in cell.outputs if not _is_progress_bar(output)]
    # Two machines may compress one picture differently. Keeping the stored bytes adds nothing to git's history.
    for data in _pictures(notebook):
        data["image/png"] = stored_pictures.get(_pixels(data["image/png"]), data["image/png"])
    nbformat.write(notebook, path)


def _pictures(notebook: nbformat.NotebookNode) -> list[dict[str, str]]:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [output["data"] for output in outputs if "image/png" in output.get("data", {})]


def _pixels(png: str) -> bytes:
    return Image.open(io.BytesIO(base64.b64decode(png))).tobytes()


def _remove_widget(data: dict[str, str]) -> None:
    """Keep a panel's picture and its caption. Drop its widget, and the hidden picture that stands in for the widget."""
    data.pop("application/vnd.jupyter.widget-view+json", None)
    if "subens-still" in data.get("text/html", ""):
        data["text/html"] = data["text/html"][data["text/html"].index('<div class="subens-caption">') :]


def _is_progress_bar(output: nbformat.NotebookNode) -> bool:
    text = output.get("data", {}).get("text/plain", "")
    return any(unit in text for unit in ("step/s]", "member/s]", "s/member]"))


if __name__ == "__main__":
    with TemporaryDirectory() as empty:
        os.environ["SUBENS_DATA"] = empty  # so that no image of a data set gets into a committed notebook
        for name in sys.argv[1:]:
            refresh(Path(name))
            print(f"Refreshed {name}")
