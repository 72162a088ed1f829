"""Reads and checks a notebook's parameters. Papermill itself only warns about a misspelt one."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..study import params
from ..study.config import KEYS, Settings

SOURCE = "the notebook's parameters"
_PAPERMILLS_HEADING = "# Parameters\n"
_OWN_HEADING = "# Parameters:"


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """The values that the parameters cell and papermill have set. Values of None are left out.

    `namespace` is the notebook's `globals()`. Its parameters cell is the one that starts with "# Parameters:". If no
    such cell has run, as when `namespace` is a dictionary of your own, every name that is a parameter counts.
    """
    cells = _parameter_cells(namespace)
    names = [name for cell in cells for name in _assigned_names(cell)] if cells else KEYS
    with without_traceback(), params.prefix_errors(SOURCE):
        settings = params.check({name: namespace.get(name) for name in names})
    return {key: value for key, value in settings.items() if value is not None}


@contextmanager
def without_traceback() -> Iterator[None]:
    """Make Jupyter show a wrong value or a missing file as one line, since the cause is not in the code."""
    try:
        yield
    except (ValueError, OSError) as error:
        line = f"{type(error).__name__}: {error}"
        error._render_traceback_ = lambda: [line]  # type: ignore[union-attr]
        raise


def set_by_papermill(namespace: Mapping[str, Any]) -> set[str]:
    """The names of the parameters that papermill has set."""
    cells = [cell for cell in _parameter_cells(namespace) if cell.startswith(_PAPERMILLS_HEADING)]
    return {name for cell in cells for name in _assigned_names(cell)}


def _parameter_cells(namespace: Mapping[str, Any]) -> list[str]:
    """The latest run of the notebook's own parameters cell, and papermill's cell after it."""
    cells: list[str] = []
    for cell in namespace.get("In", []):
        if cell.startswith(_OWN_HEADING):
            cells = [cell]
        elif cell.startswith(_PAPERMILLS_HEADING):
            cells = [*cells[:1], cell]
    return cells


def _assigned_names(cell: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
