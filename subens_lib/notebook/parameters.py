"""Reads and checks a notebook's parameters. Papermill itself only warns about a misspelt one."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ..study import params
from ..study.config import KEYS, Settings

SOURCE = "the notebook's parameters"
_PAPERMILLS_HEADING = "# Parameters\n"
_OWN_HEADING = "# Parameters:"


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """The values that the parameters cell and papermill have set. Values of None are left out.

    `namespace` is the notebook's `globals()`, or a dictionary of parameters. In a notebook, only the cell that starts
    with "# Parameters:" counts. A variable of another cell has no effect, even if it has the name of a parameter.
    """
    values = {key: namespace[key] for key in KEYS if key in namespace and not {"In", "__name__"} & namespace.keys()}
    for cell in _parameter_cells(namespace):
        values |= {name: namespace.get(name) for name in _assigned_names(cell)} | _written_values(cell)
    with without_traceback(), params.prefix_errors(SOURCE):
        settings = params.check(values)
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
    previous = ""
    for cell in map(str.lstrip, namespace.get("In", [])):
        if cell.startswith(_OWN_HEADING) and (not cells or _is_same_cell(cell, cells[0])):
            cells = [cell]
        elif cell.startswith(_PAPERMILLS_HEADING) and (not cells or previous == cells[0]):
            cells = [*cells[:1], cell]
        previous = cell
    return cells


def _is_same_cell(cell: str, earlier: str) -> bool:
    """Whether a cell is a later version of the parameters cell, and not another one with a similar heading."""
    return cell.splitlines()[0] == earlier.splitlines()[0] or set(_assigned_names(cell)) >= set(
        _assigned_names(earlier)
    )


def _written_values(cell: str) -> dict[str, Any]:
    """The values that a cell spells out. Another cell may have changed those variables since."""
    values: dict[str, Any] = {}
    for statement in ast.parse(cell).body:
        for name in _assigned_names(ast.unparse(statement)):
            values.pop(name, None)
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                with suppress(ValueError):  # the value is computed
                    values[name] = ast.literal_eval(value)
    return values


def _assigned_names(cell: str) -> list[str]:
    """A cell that failed with a syntax error is in the notebook's history too, and has assigned nothing."""
    with suppress(SyntaxError):
        names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []
