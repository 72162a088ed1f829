import re

import pytest
from conftest import ROOT

from subens_lib import SubEnsemble, metrics

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_snippet_trains_a_useful_ensemble_within_its_budget():
    (snippet,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    exec(snippet, names := {})
    ensemble = SubEnsemble.load("ensemble.safetensors", names["net"])
    assert ensemble.members > 1 and ensemble.flops <= float(re.search(r"flops=([\d.e]+)", snippet)[1])
    assert metrics.error_pct(ensemble.predict(names["x"][1500:]).probs, names["y"][1500:]) < 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
