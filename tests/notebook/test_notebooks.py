"""The notebooks as a reader meets them: every slider, table and solution, on the published results."""

import itertools
import json
import re

import pandas as pd
import pytest
from conftest import ROOT, cells, execute, sweep

from subens_lib.notebook import Panel, Table

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def solutions(path):
    last = "".join(json.loads(path.read_text())["cells"][-1]["source"])
    found = re.findall(r"<details><summary>Solution</summary>\s+```python\n(.*?)```", last, re.DOTALL)
    assert len(found) == len(re.findall(r"^\*\*\d\.\*\*", last, re.MULTILINE))
    assert found or path.stem == "13_your_experiment"
    return found


@each_notebook
def test_every_slider_draws_every_table_reads_and_every_solution_runs(path):
    shown = execute([*cells(path), *solutions(path)])
    panels = [one for one in shown if isinstance(one, Panel)]
    assert panels
    for panel in panels:
        for slider in panel.sliders.values():
            start, pictures = slider.index, set()
            ends = {0, start, len(slider.options) - 1} if slider.description != "M" else {0, start}
            for slider.index in (*ends - {start}, start):
                assert not panel.error.value
                pictures.add(bytes(panel.image.value))
            assert len(pictures) == len(ends), slider.description
        sweep(panel.scene())
        # Each other entry of a menu, with the rest as they were.
        for name, menu in panel.menus.items():
            for label in itertools.islice(menu.options, 1, None):
                sweep(panel.scene(**{name: label}))
    for table in (one for one in shown if isinstance(one, pd.DataFrame)):
        assert isinstance(table, Table) and table.caption and len(table)
        text = re.sub(r"<[^>]*>", " ", table._repr_html_())
        assert not re.search(r"\b(nan|none|\w+_pct|\w+_flops)\b", text, re.IGNORECASE), text
    if path.stem == "01_toy_regression":  # here, since training them again takes ten seconds
        check_that_priors_cure_de_and_help_a_shared_trunk_less(table)


@pytest.mark.parametrize("name", ["03_svhn", "12_trust"])
def test_results_without_members_borrow_the_published_ones_and_say_so(name, capsys):
    shown = execute(cells(ROOT / f"notebooks/{name}.ipynb"), results="laptop")
    assert "Profile laptop" in repr(shown[0]) and capsys.readouterr().out.count("kept no members") == 1


def test_the_verdicts_say_what_to_run_first(capsys):
    execute(cells(ROOT / "notebooks/99_does_it_hold.ipynb"), profile="quick", members=2, epochs=1, out="out")
    assert "Run `subens train params/quick`" in capsys.readouterr().out


def check_that_priors_cure_de_and_help_a_shared_trunk_less(table):
    plain, cured = (table.xs(kind, level=1) for kind in ("plain", "with priors"))
    assert (cured["NLL beyond"] < plain["NLL beyond"]).all() and (cured["training NLL"] > plain["training NLL"]).all()
    assert (cured["coverage_95"][["SE-1", "SE-2"]] < 0.5).all() and cured["coverage_95"]["DE"] > 0.9


@each_notebook
def test_committed_notebooks_show_pictures_and_hold_no_state(path):
    text = path.read_text()
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert cells[0]["metadata"]["tags"] == ["parameters"] and all(cell["execution_count"] for cell in cells)
    assert any("nbval-check-output" in cell["metadata"].get("tags", []) for cell in cells)
    for cell in cells:
        if re.search(r"anel\(|explore\(|plt.show", "".join(cell["source"])):
            assert "image/png" in cell["outputs"][0]["data"]
    assert not [word for word in ("jupyter.widget", "subens-still", str(ROOT), '"stderr"') if word in text]
