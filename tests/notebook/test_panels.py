"""Drawing functions with their sliders and menus."""

import html
from pathlib import Path

import numpy as np
import pytest

from benchmarks import browser
from subens_lib import plots
from subens_lib.notebook import Study, explore
from subens_lib.notebook.panel import HINT
from subens_lib.plots.style import colour, lines_for_papers_sizes


@pytest.fixture(scope="module")
def study():
    return Study("05_ood", {})


def test_the_names_of_the_parameters_choose_the_controls(study):
    calls = []

    def draw(ax, outputs, cut, m, score, threshold=0.52, unlisted="kept"):
        calls.append((outputs.title, cut, m, score, threshold, unlisted))

    panel = study.explore(draw, score=["error_pct", "nll"], threshold=np.linspace(0, 1, 5), m=3)
    assert calls == [("SVHN", "SE-2", 3, "error_pct", 0.5, "kept")]
    kinds = {name: type(widget).__name__ for name, widget in panel.controls.items()}
    assert kinds == {"score": "Dropdown"} | dict.fromkeys(["cut", "m", "threshold"], "SelectionSlider")
    assert panel.controls["score"].label == "error (%)"

    panel.controls["cut"].value, panel.controls["score"].value, panel.controls["threshold"].value = "DE", "nll", 1
    panel.data_menu.value = "CIFAR-10"
    assert calls[-1] == ("CIFAR-10", "DE", 3, "nll", 1, "kept") and panel.plot().caption.startswith("CIFAR-10: 100")


def test_options_may_depend_on_the_data_and_keep_their_place(study):
    def draw(ax, outputs, budget):
        return f"{budget}"

    panel = study.explore(draw, budget=lambda outputs: [1, 50, outputs.flops("DE", 1) // 10**6])
    panel.controls["budget"].value = 91
    panel.data_menu.value = "CIFAR-10"
    assert panel.controls["budget"].value == 81


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"scor": [1]}, "no parameter named 'scor'"), ({}, "'score' needs options"), ({"score": []}, "no options")],
)
def test_a_keyword_that_does_not_fit_is_named(keywords, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        explore(lambda ax, score: None, **keywords)


def test_a_readers_function_gets_new_axes_each_time(study):
    calls = []

    def draw(ax, cut, m):
        calls.append((cut, m, len(ax.images)))
        ax.figure.colorbar(ax.imshow([[0, m]]))
        return "Five." if m == 5 else None

    panel = study.explore(draw)
    assert list(panel.plot().controls["cut"].options) == study.outputs().cuts
    panel.controls["cut"].value, panel.controls["m"].value = "SE-1", 3
    assert calls[-1] == ("SE-1", 3, 0) and len(panel.plot().figure.axes) == 2
    assert [panel.plot().move(cut="SE-1", m=m) for m in (4, 5)] == ["SVHN. SE-1, M = 4", "SVHN. Five."]
    panel.save_for_paper("mine.pdf")
    assert Path("mine.pdf").read_bytes().startswith(b"%PDF") and panel.plot().png(cut="SE-1", m=3) == panel.image.value


def test_a_slider_past_a_cuts_last_member_says_so(study):
    uneven = study.outputs().limited_to({"SE-1": 4, "DE": 2}, seeds=1)
    plot = study.explore(lambda ax, cut, m: f"Drawn at {m}.", uneven).plot()
    assert plot.controls["m"].start == 2
    assert plot.move(cut="DE", m=3) == "SVHN. DE has only 2 members. Drawn at 2."


def test_an_error_behind_a_slider_shows_in_the_panel():
    panel = explore(lambda ax, divisor=2: str(1 / divisor), divisor=range(3))
    panel.controls["divisor"].value = 0
    assert "ZeroDivisionError" in panel.error.value and panel.image.layout.visibility == "hidden"
    panel.controls["divisor"].value = 1
    assert not panel.error.value and panel.image.layout.visibility == "visible"


def test_a_headline_with_dollars_is_not_read_as_a_formula():
    assert explore(lambda ax: r"From $5 \frac to $10").image.value


@pytest.mark.parametrize("plot", [plots.quality, plots.gains])
def test_a_figure_for_a_paper(plot):
    panel = Study("03_svhn", {}).panel(plot)
    before, headline = panel.plot().png(), panel.plot().move()
    panel.save_for_paper("figure.pdf")
    pdf = Path("figure.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 237.6 " in pdf and b"/FontFile2" in pdf and b"/Type3" not in pdf
    panel.save_for_paper("figure.svg")
    svg = Path("figure.svg").read_text()
    assert "<!-- " in svg and html.escape(headline[:25]) not in svg and panel.plot().caption[:25] not in svg
    assert panel.plot().png() == before


def test_the_papers_number_stands_in_the_headline():
    plot = plots.quality(Study("03_svhn", {}).views[0])
    assert "The paper has 5.21%" in plot.move(cut="SE-1", m=5) and "paper" not in plot.move(cut="SE-1", m=4)


def test_no_two_methods_share_a_colour():
    methods = ["SE-1", "DE", "One network", *(f"SE-2 Mine{number}" for number in range(12))]
    colours = [colour(method) for method in methods]
    assert len(set(colours)) == len(methods) and [colour(method) for method in methods] == colours


@pytest.mark.parametrize(("largest", "sizes"), [(1, [1]), (3, [1, 3]), (12, [1, 5, 10, 12]), (99, [1, 5, 10, 15])])
def test_the_papers_sizes_stop_with_the_members(largest, sizes):
    assert list(lines_for_papers_sizes("SE-2", largest)) == sizes


def test_in_jupyterlab_sliders_move_and_pictures_outlive_the_kernel():
    pytest.importorskip("playwright")
    if not browser.chromium():
        pytest.skip("chromium is not on the PATH")
    with browser.lab() as lab:
        panels, stills = lab.run("05_ood"), lab.page.locator(".subens-still img:visible")
        notebook, panel = lab.page.locator(".jp-Notebook"), panels.first
        pictures = [panel.locator("img").screenshot()]
        for _ in range(2):
            lab.press(panel, 0, "ArrowRight")
            pictures.append(panel.locator("img").screenshot())
        count, caption = panels.count(), "logarithmic axis. SVHN: 30 epochs"
        assert len(set(pictures)) == 3 and "the head is the last 4 blocks" in panel.inner_text()
        assert stills.count() == 0 and notebook.inner_text().count(caption) == 1
        lab.page.evaluate(
            """async () => {
                const notebook = window.jupyterapp.shell.currentWidget;
                await notebook.context.save();
                await notebook.sessionContext.shutdown();
            }"""
        )
        lab.open("05_ood")
        lab.page.get_by_text("Error displaying widget").first.wait_for(state="attached")
        text = notebook.inner_text()
        assert stills.count() == text.count(HINT) == count and "Error displaying widget" not in text
        assert text.count(caption) == 1
