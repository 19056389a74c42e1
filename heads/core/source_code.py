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
    """A hash that changes whenever the code of the class `kind` does.

    Comments and layout do not count, nor do the classes and functions beside `kind` that it does not use.
    A class without a source file, as in a notebook, is never taken for one that was defined before.
    """
    module = sys.modules.get(kind.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix != ".py" or not file.is_file():
        return secrets.token_hex(16)
    tree = ast.parse(file.read_bytes())
    if not any(isinstance(node, ast.ClassDef) and node.name == kind.__name__ for node in ast.walk(tree)):
        return secrets.token_hex(16)

    outermost_name = kind.__qualname__.partition(".")[0]
    tree.body = _used(tree.body, outermost_name)
    package = getattr(module, "__package__", None)
    users_package = kind.__module__.partition(".")[0]
    trees = _with_imported(file, tree, package, users_package)

    sources = sorted(ast.unparse(tree) for tree in trees)
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()


def _with_imported(file: Path, tree: ast.Module, package: str | None, users_package: str) -> list[ast.Module]:
    """A module's syntax tree, and those of all the user's modules that it imports, directly or not."""
    trees = {file: tree}
    waiting = [(tree, package)]
    while waiting:
        importer, its_package = waiting.pop()
        for name in _imports(importer, its_package):
            spec = _users_module(name, users_package)
            if spec is None:
                continue
            path = Path(str(spec.origin))
            if path not in trees:
                trees[path] = ast.parse(path.read_bytes())
                waiting.append((trees[path], spec.parent))
    return list(trees.values())


def _used(body: list[ast.stmt], name: str) -> list[ast.stmt]:
    """A module's statements, less the definitions that neither `name` nor the module's other code leads to."""
    wanted: set[str | None] = {name, None}  # None stands for every statement that is more than a definition.
    kept: set[ast.stmt] = set()
    while True:
        found = [node for node in body if node not in kept and _defines(node) in wanted]
        if not found:
            return [node for node in body if node in kept]
        kept.update(found)
        for node in found:
            wanted.update(part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _defines(node: ast.stmt) -> str | None:
    """The name that a statement defines, if that is all it does. A decorator may register it somewhere."""
    if not isinstance(node, ast.ClassDef | ast.FunctionDef):
        return None
    only_defines = all("dataclass" in ast.unparse(decorator) for decorator in node.decorator_list)
    return node.name if only_defines else None


def _imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    """The full name of everything that a module imports, be that a module or something inside one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            as_written = "." * node.level + (node.module or "")
            module = resolve_name(as_written, package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _users_module(name: str, users_package: str) -> ModuleSpec | None:
    """The module that holds `name`, unless it is part of Python or of an installed library."""
    top = name.partition(".")[0]
    if top in ("unida", "__main__"):
        return None
    spec = _innermost_module(name)
    if spec is None or not str(spec.origin).endswith(".py"):
        return None
    file = Path(str(spec.origin))
    installed = "site-packages" in file.parts or any(file.is_relative_to(library) for library in _LIBRARIES)
    return spec if top == users_package or not installed else None


def _innermost_module(name: str) -> ModuleSpec | None:
    """Follow a dotted name for as long as it names modules, without running any of them."""
    top, *rest = name.split(".")
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    for part in rest:
        if spec is None or not spec.submodule_search_locations:
            break
        inner = PathFinder.find_spec(f"{spec.name}.{part}", spec.submodule_search_locations)
        if inner is None:
            break
        spec = inner
    return spec
