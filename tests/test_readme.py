import re

import pytest
from conftest import ROOT, readme_program

from subens_lib import SubEnsemble, metrics

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_snippet_trains_a_useful_ensemble_within_its_budget():
    names = readme_program("advise")
    ensemble = SubEnsemble.load("ensemble.safetensors", names["net"])
    assert ensemble.members > 1 and ensemble.flops <= float(re.search(r"flops=([\d.e]+)", PAGES[0].read_text())[1])
    assert metrics.error_pct(ensemble.predict(names["x"][1500:]).probs, names["y"][1500:]) < 15


def test_the_table_example_gives_intervals_that_hold():
    names = readme_program("load_diabetes")
    (low, high), y = names["model"].predict_interval(names["frame"][350:], 0.9).T, names["y"][350:]
    assert y.between(low, high).mean() > 0.75 and (high - low).mean() < 3.3 * y.std()


def test_the_loop_of_ones_own_trains_every_head():
    names = readme_program("optimiser", "docs/training.md")
    assert (names["ensemble"](names["x"]).argmax(-1) == names["y"]).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
