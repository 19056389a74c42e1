"""Modules that have moved into a subfolder can still be imported by the paths that earlier releases gave them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_SUBFOLDERS = {
    "unida.extract": ("files", "networks", "kernels", "inference", "stores"),
    "unida.heads": ("core", "fitted"),
    "unida.runs": ("identity", "contents", "display", "actions", "reviewing"),
    "unida.data": ("opening", "tasks"),
}


class MovedModules(MetaPathFinder, Loader):
    """It is asked last, and gives the very module that the new path gives."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        homes = (f"{package}.{folder}.{module}" for folder in _SUBFOLDERS.get(package, ()))
        return next((ModuleSpec(name, self, loader_state=home) for home in homes if find_spec(home)), None)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
