"""Write the tables of docs/parameters.md from the declarations in `Config`. With --print, print the page instead."""

import re
import sys
from pathlib import Path

from subens_lib.study.config import KEYS, Parameter

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"


def row(key: str, parameter: Parameter) -> str:
    default = parameter.default
    if isinstance(default, tuple):
        default = f"[{', '.join(default)}]" if default else None
    words = "" if default in (None, "") else f"`{str(default).lower() if isinstance(default, bool) else default}`"
    return f"| `{key}` | {parameter.kind.words} | {words} | {parameter.help} |\n"


def page() -> str:
    text = PAGE.read_text()
    for group in dict.fromkeys(parameter.group for parameter in KEYS.values()):
        rows = "".join(row(key, parameter) for key, parameter in KEYS.items() if parameter.group == group)
        table = re.compile(r"\|---.*\n((?:\|.*\n)*)").search(text, text.index(f"## {group}\n"))
        assert table is not None
        text = text[: table.start(1)] + rows + text[table.end(1) :]
    return text


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
