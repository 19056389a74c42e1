"""The libraries that only some users need."""

import importlib
from typing import Any

from ..extract.errors import InputError


def from_extra(extra: str, use: str, *packages: str) -> Any:
    """Import the packages of an extra, and return the first."""
    try:
        modules = [importlib.import_module(package.replace("-", "_")) for package in packages]
    except ImportError:
        raise InputError(f"{use} needs the extra `{extra}`. Run: pip install {' '.join(packages)}") from None
    return modules[0]
