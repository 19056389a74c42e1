"""What is said to the user: errors for input that can be put right, and the log."""

import importlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("unida")


class InputError(ValueError):
    """The message names the thing, the cause and the fix, and is shown without a traceback."""


@contextmanager
def silenced() -> Iterator[None]:
    """Drop all log messages, as for a trial whose result may never be used."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.filters.insert(0, drop)
    try:
        yield
    finally:
        log.removeFilter(drop)


def some(names: list[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in `1 image` and `2 images`."""
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {plural or noun + 's'}"


def from_extra(extra: str, use: str, *modules: str) -> Any:
    """Import the modules of a library that only some users need, and return the first."""
    try:
        imported = [importlib.import_module(module.replace("-", "_")) for module in modules]
    except ImportError:
        packages = " ".join(module.partition(".")[0] for module in modules)
        raise InputError(f"{use} needs the extra `{extra}`. Run: pip install {packages}") from None
    return imported[0]
