"""Each part of the library imports only from the parts before it."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from conftest import ROOT

CORE = ["support", "data", "models", "metrics", "cutting", "training", "inference", "ensemble", "estimators", "advice"]
STUDY = ["study", "analysis", "runner", "plots", "notebook", "cli", "__main__"]
MODULES = sorted(set(ROOT.glob("subens_lib/**/*.py")) - {ROOT / "subens_lib/__init__.py"})


def imports(path):
    """The library's modules that a file imports anywhere, each as its names below the package."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1:] for name in names if name.startswith("subens_lib."))


def test_imports_point_one_way():
    order, backwards = CORE + STUDY, []
    for path in MODULES:
        own = path.relative_to(ROOT / "subens_lib").parts[0].removesuffix(".py")
        backwards += [(own, other) for other, *_ in imports(path) if order.index(other) > order.index(own)]
    assert backwards == []


def test_no_modules_import_each_other():
    graph = {}
    for path in (path for path in MODULES if path.name != "__init__.py"):
        own = path.relative_to(ROOT / "subens_lib").with_suffix("").parts
        graph[own] = [tuple(name) for name in imports(path)]
    edges = {
        own: {other for other in graph for name in names if name[: len(other)] == other} for own, names in graph.items()
    }
    assert [(own, other) for own in edges for other in edges[own] if own in edges[other]] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("subens_lib/analysis/*.py")), ids=lambda path: path.stem)
def test_an_analysis_knows_no_plan_store_or_data(path):
    assert {name[1] for name in imports(path) if name[0] == "study"} <= {"outputs", "member_files", "folders", "shifts"}


def test_using_the_core_loads_nothing_of_the_study():
    program = """
import sys, torch
from subens_lib import Recipe, SubEnsemble, SubEnsembleRegressor, advise, cut_points, metrics, models, read_csv
x, y = torch.randn(20, 3), torch.arange(20) % 2
SubEnsemble(models.mlp(3, 2), 1, 2, x).fit(x, y, recipe=Recipe(1)).predict(x)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[1] for name in loaded if name.startswith("subens_lib.")} == set(CORE)
    assert not {"matplotlib", "ipywidgets", "typer"} & set(loaded)
