"""A digest of the code behind a class: its own module, and the user's other modules that this imports."""

import ast
import hashlib
import secrets
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_LIBRARIES = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]


def source_digest(kind: type) -> str:
    """Comments and layout do not count, nor do the classes and functions beside `kind` that it does not use.

    A class without a source file, as in a notebook, is never taken for one that was defined before.
    """
    module = sys.modules.get(kind.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    users_package = kind.__module__.partition(".")[0]
    tree = ast.parse(file.read_bytes()) if file.suffix == ".py" and file.is_file() else ast.Module([], [])
    if not any(isinstance(node, ast.ClassDef) and node.name == kind.__name__ for node in ast.walk(tree)):
        return secrets.token_hex(16)
    tree.body = _used(tree.body, kind.__qualname__.partition(".")[0])
    trees = {file: tree}
    waiting = [(tree, getattr(module, "__package__", None))]
    while waiting:
        for spec in filter(None, (_users_module(name, users_package) for name in _imports(*waiting.pop()))):
            if (path := Path(str(spec.origin))) not in trees:
                trees[path] = ast.parse(path.read_bytes())
                waiting.append((trees[path], spec.parent))
    return hashlib.sha256("\0".join(sorted(map(ast.unparse, trees.values()))).encode()).hexdigest()


def _used(body: list[ast.stmt], name: str) -> list[ast.stmt]:
    """The statements, less the definitions that nothing names on the way from `name` and the module's own code."""
    names = {name}
    kept = set[ast.stmt]()
    while more := [node for node in body if node not in kept and (_defines(node) or name) in names]:
        kept.update(more)
        names |= {part.id for node in more for part in ast.walk(node) if isinstance(part, ast.Name)}
    return [node for node in body if node in kept]


def _defines(node: ast.stmt) -> str | None:
    """The name that a statement defines, if that is all it does. A decorator may register it somewhere."""
    if not isinstance(node, ast.ClassDef | ast.FunctionDef):
        return None
    return node.name if all("dataclass" in ast.unparse(decorator) for decorator in node.decorator_list) else None


def _imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _users_module(name: str, users_package: str) -> ModuleSpec | None:
    """The module that holds `name`, found without running it, unless it is part of Python or an installed library."""
    top, *rest = name.split(".")
    spec = None if top in ("unida", "__main__") else getattr(sys.modules.get(top), "__spec__", None)
    if top not in sys.modules:
        spec = find_spec(top)
    for part in rest:
        places = spec and spec.submodule_search_locations
        if not (spec and places and (inner := PathFinder.find_spec(f"{spec.name}.{part}", places))):
            break
        spec = inner
    if spec is None or not str(spec.origin).endswith(".py"):
        return None
    file = Path(str(spec.origin))
    installed = "site-packages" in file.parts or any(map(file.is_relative_to, _LIBRARIES))
    return spec if top == users_package or not installed else None
