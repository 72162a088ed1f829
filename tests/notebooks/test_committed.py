"""The notebooks as they are committed, which is how a reader sees them on GitHub."""

import json
import re

import pytest
from conftest import ROOT

each_notebook = pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)


@each_notebook
def test_committed_notebooks_show_pictures_and_hold_no_state(path):
    text = path.read_text()
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert cells[0]["metadata"]["tags"] == ["parameters"] and all(cell["execution_count"] for cell in cells)
    assert any("nbval-check-output" in cell["metadata"].get("tags", []) for cell in cells)
    for cell in cells:
        source = "".join(cell["source"])
        has_picture = any("image/png" in output.get("data", {}) for output in cell["outputs"])
        if "explore(gallery" in source:
            assert not has_picture  # it would show a data set's images, which the project may not publish
        elif re.search(r"^(\w+\.panel|\w+\.explore|explore)\(", source, re.MULTILINE):
            assert has_picture
    assert not [word for word in ("jupyter.widget", "subens-still", str(ROOT), '"stderr"') if word in text]


@each_notebook
def test_links_lead_to_files(path):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "markdown"]
    prose = re.sub(r"```.*?```", "", "\n".join("".join(cell["source"]) for cell in cells), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert links and [link for link in links if not (path.parent / link).exists()] == []
