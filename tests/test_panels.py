import itertools
import json

import pytest
from conftest import ROOT

from subens_lib import plots
from subens_lib.bench import browser
from subens_lib.notebook import Panel, Study

PANELS = {
    "00_start_here": {plots.network: {}},
    "01_toy_regression": {plots.bands: {}, plots.toy_nll: {}},
    "02_mnist": {plots.quality: {}, plots.gains: {"against": ["M = 1", "DE"]}, plots.reliability: {}},
    "03_svhn": {plots.quality: {}, plots.gains: {"against": ["M = 1", "DE"]}},
    "04_cifar10": {plots.quality: {}, plots.gains: {"against": ["M = 1", "DE"]}, plots.reliability: {}},
    "05_ood": {plots.detection: {"score": ["entropy", "max_probability", "mutual_information"]}, plots.scaling: {}},
    "06_confidence": {plots.threshold: {}, plots.by_members: {}, plots.risk: {}, plots.reliability: {}},
    "07_correlation": {plots.similarity: {}, plots.pairs: {}},
    "08_dropout_tuning": {plots.tuning: {"split": ["validation", "test"]}},
    "09_cost": {plots.budget: {"choose_by": ["nll", "error_pct"]}, plots.latency: {}},
    "11_better": {plots.front: {"training": ["plain", "joint", "repel"]}, plots.exit_cost: {}},
    "12_trust": {
        plots.closeness: {},
        plots.shift: {"kind": ["noise", "blur", "rotation"]},
        plots.conformal: {"kind": ["noise", "rotation"], "level": ["99%", "95%"]},
    },
    "99_does_it_hold": {plots.quality: {}},
}


@pytest.mark.parametrize("name", PANELS)
def test_every_slider_position_draws(name):
    study = Study(name, {})
    assert (ROOT / f"notebooks/{name}.ipynb").read_text().count("study.panel(") == len(PANELS[name])
    for plot, choices in PANELS[name].items():
        panel = study.panel(plot, **choices)
        for labels in itertools.product(*(menu.options for menu in panel.menus.values())):
            for menu, label in zip(panel.menus.values(), labels, strict=True):
                menu.value = label
            scene = panel.scene()
            limits = [axes.axis() for axes in scene.axes]
            for slider in panel.sliders.values():
                start, pictures = slider.index, set()
                for slider.index in (*range(len(slider.options)), start):  # noqa: B020
                    assert not panel.error.value
                    pictures.add(bytes(panel.image.value))
                assert len(pictures) == len(slider.options), (plot, slider.description)
            # Every pair of positions too, without the cost of the picture.
            (a, first), (b, second) = [*scene.sliders.items(), *scene.sliders.items()][:2]
            assert all(scene.move(**{a: i, b: j}) for i in first.options for j in second.options)
            assert [axes.axis() for axes in scene.axes] == limits


def test_an_error_behind_a_slider_shows_in_the_panel():
    scene = plots.quality(Study("02_mnist", {}).views[0])
    panel = Panel(lambda: scene)
    scene._draw = lambda cut, m: str(1 / (m - 1))
    panel.sliders["m"].value = 1
    assert "ZeroDivisionError" in panel.error.value and panel.image.layout.visibility == "hidden"
    panel.sliders["m"].value = 2
    assert not panel.error.value


def test_one_parameter_changes_its_profiles_file():
    view = Study("02_mnist", {"profile": "quick", "members": 2, "epochs": 1}).views[0]
    assert (view.about["dataset"], view.about["members"], len(view.cuts)) == ("digits", 2, 5)
    with pytest.raises(ValueError, match="laptop, laptop-15, modern, paper, quick"):
        Study("02_mnist", {"profile": "huge"})
    with pytest.raises(ValueError, match="made with another members"):
        Study("02_mnist", {"results": str(view.results.folder), "members": 3})


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_committed_notebooks_show_pictures_and_hold_no_state(path):
    text = path.read_text()
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert cells[0]["metadata"]["tags"] == ["parameters"] and all(cell["execution_count"] for cell in cells)
    assert any("nbval-check-output" in cell["metadata"].get("tags", []) for cell in cells)
    for cell in cells:
        if "anel(" in "".join(cell["source"]):
            assert "image/png" in cell["outputs"][0]["data"]
    assert "jupyter.widget" not in text and str(ROOT) not in text and '"stderr"' not in text


def test_both_sliders_change_the_picture_in_jupyterlab():
    pytest.importorskip("playwright")
    if not browser.chromium():
        pytest.skip("chromium is not on the PATH")
    with browser.lab() as lab:
        panel = lab.run("02_mnist").first
        pictures = [panel.locator("img").screenshot()]
        for slider in (0, 1):
            lab.press(panel, slider, "ArrowLeft")
            pictures.append(panel.locator("img").screenshot())
        assert len(set(pictures)) == 3 and "SE-1. Head: classifier" in panel.inner_text()
