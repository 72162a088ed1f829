import html
import itertools
import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, cells, execute, subens, write_params

from subens_lib import plots
from subens_lib.cli.bench import browser
from subens_lib.notebook import Panel, Study
from subens_lib.pipeline import experiment
from subens_lib.pipeline.rebuilding import rebuild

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
    "13_your_experiment": {plots.quality: {}, plots.gains: {"against": ["M = 1", "DE"]}, plots.reliability: {}},
    "99_does_it_hold": {plots.quality: {}},
}
UNEVEN = [name for name in PANELS if name[:2] in ("00", "05", "06", "07", "09", "11", "12", "13")]


@pytest.mark.parametrize("name", PANELS)
def test_every_slider_position_draws(name):
    study = Study(name, {})
    assert (ROOT / f"notebooks/{name}.ipynb").read_text().count("study.panel(") == len(PANELS[name])
    for plot, choices in PANELS[name].items():
        panel = study.panel(plot, **choices)
        for slider in panel.sliders.values():
            start, pictures = slider.index, set()
            for slider.index in (*range(len(slider.options)), start):  # noqa: B020
                assert not panel.error.value
                pictures.add(bytes(panel.image.value))
            assert len(pictures) == len(slider.options), (plot, slider.description)
        for labels in itertools.product(*(menu.options for menu in panel.menus.values())):
            for menu, label in zip(panel.menus.values(), labels, strict=True):
                menu.value = label
            assert not panel.error.value
            sweep(panel.scene())


def sweep(scene):
    """Every pair of positions of the first two sliders, and each of a third, without the cost of the picture."""
    limits = [axes.axis() for axes in scene.axes]
    (a, first), (b, second) = [*scene.sliders.items(), *scene.sliders.items()][:2]
    assert all(scene.move(**{a: i, b: j}) for i in first.options for j in second.options)
    assert all(scene.move(**{name: at}) for name in list(scene.sliders)[2:] for at in scene.sliders[name].options)
    assert [axes.axis() for axes in scene.axes] == limits


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Members like the paper profile's, with no validation set and a DE that stops early, and a researcher's too."""
    root = tmp_path_factory.mktemp("uneven")
    (root / "notebooks").mkdir()
    settings = {"held_out_classes": [9], "hold_out": False, "cuts": "[SE-2, DE]", "methods": "[ideas:Smooth]"}
    file = write_params(root / "params/t/mine.yaml", **settings, dropout_p=0.2)
    shutil.copy(ROOT / "params/quick/ideas.py", file.parent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBENS_STORE", str(root / "store"))
        for name in UNEVEN:
            (file.parent / f"{name}.yaml").write_text("experiments: [mine]\nsame_members: true\n")
        subens("train", file, "--publish", "--set=members=2")
        subens("train", file, "--publish", "--set=cuts=SE-2")
        subens("train", file.parent / "09_cost.yaml", file.parent / "11_better.yaml", "--publish")
    return root


@pytest.mark.parametrize("name", UNEVEN)
def test_cuts_that_stop_early_and_a_researchers_method_draw_everywhere(uneven, name):
    folder = rebuild(experiment.from_file(uneven / f"params/t/{name}.yaml", {}), uneven, Path("out").resolve())
    notebook = ROOT / f"notebooks/{name}.ipynb"
    sources = [cell for cell in cells(notebook) if "study" in cell.lower() or cell.startswith("# Parameters")]
    panels = [shown for shown in execute(sources, results=str(folder)) if isinstance(shown, Panel)]
    view = Study(name, {"results": str(folder)}).views[0]
    assert view.cuts == ["SE-2", "SE-2 Smooth", "DE", "DE Smooth"] and "DE stops at M = 2" in view.caption
    assert len(panels) >= len(PANELS[name])
    for scene in (panel.scene() for panel in panels[: len(PANELS[name])]):
        assert list(scene.sliders["cut"].options)[:2] == view.cuts[:2]
        sweep(scene)


def test_a_slider_past_a_cuts_last_member_says_so(uneven):
    scene = plots.quality(Study("mine", {"results": str(uneven / "figures/t/mine")}).views[0])
    assert scene.move(cut="DE", m=3) == "No M = 3 for this cut. " + scene.move(cut="DE", m=2)


@pytest.mark.parametrize("name", ["00_start_here", "01_toy_regression", "03_svhn", "06_confidence", "07_correlation"])
def test_a_figure_for_a_paper(name):
    study = Study(name, {})
    panel = study.panel(list(PANELS[name])[-1])
    before, headline = panel.scene().png(), panel.scene().move()
    panel.save_for_paper("figure.pdf")
    pdf = Path("figure.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 237.6 " in pdf and b"/FontFile2" in pdf and b"/Type3" not in pdf
    panel.save_for_paper("figure.svg")
    svg = Path("figure.svg").read_text()
    assert "<!-- " in svg and html.escape(headline[:25]) not in svg and study.views[0].caption[:25] not in svg
    assert panel.scene().png() == before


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
        panel = lab.run("03_svhn").first
        pictures = [panel.locator("img").screenshot()]
        for slider in (0, 1):
            lab.press(panel, slider, "ArrowLeft")
            pictures.append(panel.locator("img").screenshot())
        assert len(set(pictures)) == 3 and "SE-1. Head: classifier" in panel.inner_text()
