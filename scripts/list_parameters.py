"""Write the tables of docs/parameters.md from the declarations in study/config.py. With --print, print the page."""

import ast
import inspect
import re
import sys
from pathlib import Path

from subens_lib.study import config
from subens_lib.study.catalogue import KNOWN

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"
SECTIONS = {
    "Data": config.DataParameters,
    "Methods": config.MethodParameters,
    "Training": config.TrainingParameters,
    "Analyses": config.AnalysisParameters,
    "Notebook 10": config.OwnDataParameters,
}


def row(key: str, default: object, meaning: str) -> str:
    if not default and default != 0:
        shown = ""
    elif isinstance(default, tuple):
        shown = f"`[{', '.join(default)}]`"
    elif isinstance(default, bool):
        shown = f"`{str(default).lower()}`"
    else:
        shown = f"`{default}`"
    return f"| `{key}` | {config.KEYS[key].description} | {shown} | {meaning} |\n"


def rows(group: type) -> str:
    """In the class `group`, each declaration is followed by its docstring."""
    statements = ast.parse(inspect.getsource(group)).body[0].body
    text = ""
    for declaration, docstring in zip(statements[::2], statements[1::2], strict=True):
        key = declaration.target.id
        text += row(key, getattr(group, key), docstring.value.value)
    if group is config.DataParameters:
        for name in config.IMAGE_SETS:
            text += row(f"{name}_file", None, f"An `.npz` to read in place of {KNOWN[name].title}, also as an OOD set.")
    return text


def page() -> str:
    text = PAGE.read_text()
    for heading, group in SECTIONS.items():
        table = re.compile(r"\|---.*\n((?:\|.*\n)*)").search(text, text.index(f"## {heading}\n"))
        assert table is not None
        text = text[: table.start(1)] + rows(group) + text[table.end(1) :]
    return text


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
