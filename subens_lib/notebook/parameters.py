"""A notebook's parameters, checked. Papermill itself only warns about a misspelt one."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..study import params
from ..study.config import KEYS, Settings

SOURCE = "the notebook's parameters"
_HEADING = "# Parameters"


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """The values that the parameters cell and papermill have set in `namespace`, the notebook's `globals()`."""
    cells = _cells(namespace)
    names = [name for cell in cells for name in _assigned(cell)] if cells else KEYS
    with in_one_line(), params.blaming(SOURCE):
        settings = params.check({name: namespace.get(name) for name in names})
    return {key: value for key, value in settings.items() if value is not None}


@contextmanager
def in_one_line() -> Iterator[None]:
    """A wrong parameter is no fault of the code, so Jupyter shows the message without its traceback."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        line = f"{type(error).__name__}: {error}"
        error._render_traceback_ = lambda: [line]  # type: ignore[union-attr]
        raise


def injected(namespace: Mapping[str, Any]) -> set[str]:
    """The names that came from papermill."""
    return {name for cell in _cells(namespace) if _is_papermills(cell) for name in _assigned(cell)}


def _cells(namespace: Mapping[str, Any]) -> list[str]:
    """The latest run of the notebook's own parameters cell, and papermill's after it."""
    cells: list[str] = []
    for cell in namespace.get("In", []):
        if cell.startswith(_HEADING):
            cells = [*cells[:1], cell] if _is_papermills(cell) else [cell]
    return cells


def _is_papermills(cell: str) -> bool:
    return cell.splitlines()[0] == _HEADING


def _assigned(cell: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
