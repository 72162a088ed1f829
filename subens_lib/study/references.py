"""`my_nets:make` in a parameter file: `make` in the file `my_nets.py` beside it."""

import ast
import hashlib
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

FORM = "FILE:NAME"
_own_files: set[str] = set()


def is_one(text: str) -> bool:
    return re.fullmatch(r"\w[\w-]*:\w+", text) is not None


def load(reference: str, folder: Path, *arguments: str) -> Any:
    """Runs the file as it is now, with its neighbours importable. What it names must take these `arguments`."""
    stem, name = reference.split(":")
    path = _file(reference, folder)
    reached: set[Path] = set()
    _reached(path, None, reached)
    _own_files.update(map(str, reached))
    # Neither a kernel that lives on nor a cached .pyc may keep the old version of a helper that has been edited.
    for loaded in [
        key for key, old in sys.modules.items() if getattr(old, "__dict__", {}).get("__file__") in _own_files
    ]:
        del sys.modules[loaded]
    module = sys.modules[f"subens_own_{stem}"] = ModuleType(f"subens_own_{stem}")
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if entry != str(path.parent))]
    module.__file__ = str(path)
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(_parse(path), path, "exec"), vars(module))
    except ImportError as error:
        raise ValueError(f"{path} could not be run: {error}") from error
    finally:
        sys.dont_write_bytecode = before
    if not callable(found := getattr(module, name, None)):
        defined = [node.name for node in _parse(path).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        raise ValueError(f"{path} has no function or class {name!r}. It defines: {', '.join(defined) or 'none'}")
    try:
        inspect.signature(found).bind(*arguments)
    except TypeError as error:
        wanted = f"({', '.join(arguments)})" if arguments else "no arguments"
        raise TypeError(f"{reference} must take {wanted}: {error}") from error
    return found


def digest(reference: str, folder: Path) -> str:
    """A hash of the code that the reference reaches, in its file and in the neighbours that it imports.

    Comments and layout do not count, and neither do definitions that it never uses.
    """
    code = _reached(_file(reference, folder), {reference.split(":")[1]}, set())
    return hashlib.sha256("\n".join(code).encode()).hexdigest()[:16]


def _file(reference: str, folder: Path) -> Path:
    path = folder.resolve() / f"{reference.split(':')[0]}.py"
    if not path.is_file():
        present = ", ".join(sorted(other.name for other in folder.glob("*.py"))) or "none"
        raise ValueError(f"{reference} needs the file {path}, which is not there. Python files beside it: {present}")
    return path


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise ValueError(f"{path}, line {error.lineno}, is not valid Python: {error.msg}") from error


def _reached(path: Path, names: set[str] | None, seen: set[Path]) -> list[str]:
    """The statements of `path` that bear on `names`, or all of them, and then those of the neighbours they import."""
    seen.add(path)
    statements, kept = _parse(path).body, []
    while more := [s for s in statements if s not in kept and (names is None or _bears_on(s, names))]:
        kept += more
        if names is not None:
            names |= {node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name)}
    kept.sort(key=statements.index)
    code = [ast.unparse(statement) for statement in kept]
    for node in (node for statement in kept for node in ast.walk(statement)):
        for module in sorted(set(_imported(node)) - {"subens_lib"}):
            for file in [path.with_name(f"{module}.py"), *sorted((path.parent / module).glob("**/*.py"))]:
                if file.is_file() and file not in seen:
                    code += _reached(file, None, seen)
    return code


def _bears_on(statement: ast.stmt, names: set[str]) -> bool:
    """A plain definition does only if it is among `names`. Any other statement might change anything."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=[]) | ast.ClassDef(name=name, decorator_list=[]):
            return name in names
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name in names
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return any((alias.asname or alias.name.split(".")[0]) in {*names, "*"} for alias in aliases)
        case ast.Expr(value=ast.Constant()):
            return False
    return True


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.split(".")[0] for alias in node.names]
    return [node.module.split(".")[0]] if isinstance(node, ast.ImportFrom) and node.module else []
