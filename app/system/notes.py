"""Messages as the command shows them, and keeping its warnings so that a page can give them too."""

import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..extract.errors import log

_OPTION = re.compile(r"`([a-z_]+)=(?:True|'([^`]*)'|([^`]*))`")
PASSING = {"passing": True}  # The `extra` of a warning that no longer holds once the work is done.
_MOST = 200
_NOTES: ContextVar[dict[str, None] | None] = ContextVar("notes", default=None)


def as_flags(message: str) -> str:
    """Messages name options as Python does, such as `overwrite=True` or `out=`. The command shows them as flags."""

    def flag(match: re.Match[str]) -> str:
        return f"--{match[1].replace('_', '-')} {shlex.quote(match[2]) if match[2] else match[3] or ''}".rstrip()

    return _OPTION.sub(flag, message)


def _note(record: logging.LogRecord) -> bool:
    lasting = record.levelno >= logging.WARNING and not getattr(record, "passing", False)
    if (notes := _NOTES.get()) is not None and lasting and len(notes) < _MOST:
        notes[as_flags(record.getMessage())] = None
    return True


@contextmanager
def noting_warnings() -> Iterator[None]:
    log.addFilter(_note)  # Not a handler, which would silence Python's own last resort.
    token = _NOTES.set({})
    try:
        yield
    finally:
        _NOTES.reset(token)


def noted_warnings() -> list[str]:
    return list(_NOTES.get() or ())
