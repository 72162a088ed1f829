import html
import re
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, cells, execute, subens, sweep, write_params

from subens_lib import load_outputs, metrics, plots
from subens_lib.cli.bench import browser
from subens_lib.notebook import Panel, Study
from subens_lib.notebook.panel import HINT
from subens_lib.pipeline import experiment
from subens_lib.pipeline.rebuilding import rebuild
from subens_lib.plots.scene import Scene

UNEVEN = [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb")) if path.name[:2] in "05 06 07 09 11 12 13"]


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
        subens("train", file, "--publish", "--set=cuts=SE-2", "--set=dropout_p=")
        subens("train", file.parent / "09_cost.yaml", file.parent / "11_better.yaml", "--publish")
    return root


@pytest.mark.parametrize("name", UNEVEN)
def test_cuts_that_stop_early_and_a_researchers_method_draw_everywhere(uneven, name, monkeypatch):
    monkeypatch.chdir(uneven)
    monkeypatch.setattr(Scene, "save", lambda *_: None)
    folder = rebuild(experiment.from_file(uneven / f"params/t/{name}.yaml", {}), uneven, uneven / "out")
    shown = execute(cells(ROOT / f"notebooks/{name}.ipynb"), results=str(folder))
    view = Study(name, {"results": str(folder)}).views[0]
    assert view.cuts == ["SE-2", "SE-2 Smooth", "DE", "DE Smooth"]
    assert view.caption.endswith("1 seed. Only up to M = 2: DE, DE Smooth, MC-Dropout.")
    scenes = [one.scene() for one in shown if isinstance(one, Panel)]
    own = [scene for scene in scenes if list(scene.sliders["cut"].options)[:2] == view.cuts[:2]]
    assert len(own) >= max(1, len(scenes) - 2)  # 11 and 12 take what these members lack from the laptop profile
    for scene in own:
        sweep(scene)


def test_a_slider_past_a_cuts_last_member_says_so(uneven):
    scene = plots.quality(Study("mine", {"results": str(uneven / "figures/t/mine")}).views[0])
    assert scene.move(cut="DE", m=3) == "No M = 3 for this cut. " + scene.move(cut="DE", m=2)


@pytest.mark.parametrize(
    ("name", "plot"),
    [("00_start_here", plots.network), ("06_confidence", plots.threshold), ("07_correlation", plots.pairs)],
)
def test_a_figure_for_a_paper(name, plot):
    study = Study(name, {})
    panel = study.panel(plot)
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


def test_a_readers_function_gets_the_members_sliders_and_new_axes_each_time():
    study, calls = Study("03_svhn", {}), []

    def draw(ax, cut, m):
        calls.append((cut, m, len(ax.images)))
        ax.figure.colorbar(ax.imshow([[0, m]]))
        return "five" if m == 5 else None

    panel, svhn = study.explore(draw), study.outputs()
    assert list(panel.scene().sliders["cut"].options) == svhn.cuts
    panel.sliders["cut"].value, panel.sliders["m"].value = "SE-1", 3
    assert calls[-1] == ("SE-1", 3, 0) and len(panel.scene().figure.axes) == 2
    assert [panel.scene().move(cut="SE-1", m=m) for m in (4, 5)] == ["SE-1, M = 4", "five"]
    panel.save_for_paper("mine.pdf")
    assert Path("mine.pdf").read_bytes().startswith(b"%PDF") and panel.scene().png(cut="SE-1", m=3) == panel.image.value


def test_a_slider_at_its_first_position_keeps_its_words_when_a_menu_changes():
    panel = Study("02_mnist", {}).panel(plots.gains, against=["M = 1", "DE"])
    panel.sliders["cut"].index = panel.sliders["m"].index = 0
    panel.menus["against"].value = "DE"
    assert [row.children[1].value[:5] for row in panel._rows.children] == ["SE-1.", "M = 1"]


def test_the_budget_is_a_round_number_that_stays_when_the_data_changes():
    panel = Study("09_cost", {}).panel(plots.budget)
    panel.sliders["most"].value = 200
    for panel.menus["view"].value in panel.menus["view"].options:  # noqa: B020
        assert panel.sliders["most"].value == 200
    scene = plots.budget(Study("09_cost", {"results": "laptop"}).views[0])
    assert "Dot: SE-2, M = 5, 149 MFLOPs, error 4.66%" in scene.move(cut="SE-2", m=5, most=200)
    assert scene.move(most=200).startswith("Star: SE-3, M = 3, 177 MFLOPs")


def test_the_histogram_follows_the_score():
    view, means = Study("05_ood", {}).views[0], {}
    outside = load_outputs(view.name).logits("SE-1", "ood")[:2]
    for score in ("entropy", "max_probability", "mutual_information"):
        scene = plots.detection(view, score)
        scene.move(cut="SE-1", m=2)
        shares, edges, _ = scene.axes[1].patches[-1].get_data()
        means[score] = shares @ (edges[:-1] + edges[1:]) / 2
    probs = metrics.pool(outside)
    expected = [metrics.entropy(probs), probs.amax(1), metrics.mutual_information(outside)]
    assert list(means.values()) == pytest.approx([float(own.mean()) for own in expected], abs=0.05)


def test_the_threshold_reaches_99_percent_accuracy():
    scene = plots.threshold(Study("06_confidence", {}).views[0])
    headlines = [scene.move(cut="DE", m=2, tau=tau) for tau in scene.sliders["tau"].options]
    assert any(re.search(r"% of ID .* and (99\.\d|100\.0)% of the answers are right", line) for line in headlines)


def test_the_papers_figure_stands_in_the_headline():
    scene = plots.quality(Study("03_svhn", {}).views[0])
    assert "(paper: 5.21%)" in scene.move(cut="SE-1", m=5) and "paper" not in scene.move(cut="SE-1", m=4)


def test_the_deepest_cut_is_not_shown_twice():
    assert "for DE and" in (headline := plots.bands(Study("01_toy_regression", {}).views[0]).move(cut="DE"))
    assert headline.endswith("for SE-1.")


@pytest.mark.parametrize(
    ("name", "plot", "panels"),
    [("02_mnist", plots.reliability, 2), ("07_correlation", plots.pairs, 1), ("01_toy_regression", plots.bands, 1)],
)
def test_a_lone_cut_is_not_compared_with_itself(name, plot, panels):
    settings = {"profile": "quick", "cuts": ["SE-1"], "members": 2, "epochs": 1, "out": "out"}
    scene = plot(Study(name, settings).views[0])
    assert len(scene.axes) == panels and scene.move(cut="SE-1", m=2).count("SE-1") == 1


def test_in_jupyterlab_sliders_move_and_pictures_outlive_the_kernel():
    pytest.importorskip("playwright")
    if not browser.chromium():
        pytest.skip("chromium is not on the PATH")
    with browser.lab() as lab:
        lab.page.set_viewport_size({"width": 1280, "height": 1000})
        panels, stills = lab.run("03_svhn"), lab.page.locator(".subens-still img:visible")
        for panel in (panels.nth(0), panels.nth(1)):  # the reader's own function, and a finished panel
            pictures = [panel.locator("img").screenshot()]
            for slider, key in ((0, "ArrowRight"), (1, "ArrowLeft")):
                lab.press(panel, slider, key)
                pictures.append(panel.locator("img").screenshot())
            assert len(set(pictures)) == 3
        count = panels.count()
        assert ". Head: " in panel.inner_text() and stills.count() == 0
        lab.page.evaluate(
            """async () => {
                const notebook = window.jupyterapp.shell.currentWidget;
                await notebook.context.save();
                await notebook.sessionContext.shutdown();
            }"""
        )
        lab.open("03_svhn")
        lab.page.get_by_text("Error displaying widget").first.wait_for(state="attached")
        text = lab.page.locator(".jp-Notebook").inner_text()
        assert stills.count() == text.count(HINT) == count and "Error displaying widget" not in text


def test_the_tunings_axes_hold_every_instance_and_match_between_the_methods():
    view = Study("08_dropout_tuning", {}).views[0]
    rows, axes = view.table("metrics").query("split == 'validation'"), plots.tuning(view).axes
    for score, (left, right) in {"error_pct": axes[:2], "nll": axes[2:]}.items():
        low, high = left.get_ylim()
        assert low < rows[score].min() and rows[score].max() < high and right.get_ylim() == (low, high)
