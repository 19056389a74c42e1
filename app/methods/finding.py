"""From a method's name to its class: built in, an installed entry point, or `package.module:Class`."""

import dataclasses
import difflib
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from ..heads.core.errors import MethodError
from ..heads.core.head import Head
from ..heads.core.settings import Settings
from ..heads.methods import METHODS

ENTRY_POINTS = "unida.methods"
search_path: list[str] = []  # The folders that were added to `sys.path`, which other processes need too.


def find_method(method: str | type[Head], folder: Path | None = None) -> tuple[str, type[Head]]:
    """The name under which runs are stored, and the class. Modules may also lie in `folder` or the current one."""
    if isinstance(method, type):
        registered = [name for name, head in METHODS.items() if head is method]
        name = registered[0] if registered else f"{method.__module__}:{method.__qualname__}"
        return name, _checked(name, method)
    name = str(method).strip()
    if ":" in name:
        _search_too(folder)
        head = _imported(name)
        return find_method(head) if head in METHODS.values() else (name, head)
    spelt = _spelt(name)
    if spelt in METHODS:
        return spelt, METHODS[spelt]
    installed = _installed()
    if spelt in installed:
        return spelt, _imported(installed[spelt])
    names = [*METHODS, *installed]
    (nearest,) = difflib.get_close_matches(spelt, names, n=1, cutoff=0)
    raise MethodError(
        f"There is no method '{name}'. The nearest is '{nearest}'. "
        f"All: {', '.join(names)}. Name one of your own as package.module:Class."
    )


def find_function(reference: str, folder: Path | None = None) -> Callable[..., Any]:
    """A function of the user's, named as `package.module:function` and found where a method's class would be."""
    _search_too(folder)
    function = _member(reference.strip(), "function", "mine")
    if not callable(function):
        raise MethodError(f"{reference} is not a function. Check the name after the colon.")
    return function


def _search_too(folder: Path | None) -> None:
    for path in [folder, Path()] if folder else [Path()]:
        place = str(path.resolve())
        if place not in sys.path:
            sys.path.append(place)
            search_path.append(place)


def stored_method(name: str, method: str | type[Head] | None, run: Path) -> type[Head]:
    """The class of a stored run. A run may come from anyone, so its record never chooses what is imported."""
    if method is not None:
        named, head = find_method(method)
        # The class may have moved, or become an entry point, since.
        both_outside = name not in METHODS and named not in METHODS
        renamed = ":" in name and name.rpartition(":")[2] != head.__qualname__
        if named != name and (renamed or not both_outside):
            raise MethodError(f"{run} was made by {name}, not by {named}. Give that as `method=`.")
        return head
    if name in METHODS:
        return METHODS[name]
    installed = _installed()
    if name in installed or name in installed.values():
        return _imported(installed.get(name, name))
    raise MethodError(
        f"{run} was made by the method {name}, which is not installed, and a stored run never makes unida import code. "
        f"If you trust that code, add `method='{name if ':' in name else 'package.module:Class'}'`."
    )


def _spelt(name: str) -> str:
    return name.lower().replace("_", "-")


def _installed() -> dict[str, str]:
    return {_spelt(entry.name): f"{entry.module}:{entry.attr}" for entry in metadata.entry_points(group=ENTRY_POINTS)}


def _imported(reference: str) -> type[Head]:
    return _checked(reference, _member(reference, "class", "Mine"))


def _member(reference: str, kind: str, example: str) -> Any:
    """What `package.module:name` refers to. Its `kind` and an `example` of a name are for the messages."""
    module, _, name = reference.partition(":")
    parts = [*module.split("."), *name.split(".")]
    if module.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise MethodError(
            f"'{reference}' names no {kind}. For the {kind} {example} in lab/mine.py, write lab.mine:{example}."
        )
    importlib.invalidate_caches()
    try:
        member: Any = importlib.import_module(module)
    except Exception as error:  # Whatever the researcher's module raises.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise MethodError(
                f"There is no module {module}. Install it, run unida in its folder, or put that folder on PYTHONPATH."
            ) from None
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({frame.filename}, line {frame.lineno})"
        raise MethodError(f"Importing {module} failed: {type(error).__name__}: {error}{place}. Fix that.") from error
    for part in name.split("."):
        if not hasattr(member, part):
            raise MethodError(f"{module} has no {kind} {name}. Check the name after the colon.")
        member = getattr(member, part)
    return member


def _checked(name: str, head: Any) -> type[Head]:
    if not (isinstance(head, type) and issubclass(head, Head)):
        raise MethodError(f"{name} is not a method. Subclass unida.Head, unida.GradientHead or unida.MLNetHead.")
    if inspect.isabstract(head):
        raise MethodError(f"{name} must still define {', '.join(sorted(head.__abstractmethods__))}.")
    settings = head.Settings
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise MethodError(f"The Settings of {name} must be a subclass of unida.Settings.")
    undeclared = any(isinstance(value, dataclasses.Field) for _, value in inspect.getmembers(settings))
    if undeclared or not all(field.metadata for field in dataclasses.fields(settings)):
        raise MethodError(
            f"Put @dataclass(frozen=True, kw_only=True) above {settings.__name__}, and write each of its settings as "
            'name: float = unida.setting(0.1, "What it does.")'
        )
    return head
