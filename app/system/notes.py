"""Keeping the warnings that the terminal gives while something is made, so that its page can give them too."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .flags import as_flags

PASSING = {"passing": True}  # The `extra` of a warning that no longer holds once the work is done.
_MOST = 200
_NOTES: ContextVar[dict[str, None] | None] = ContextVar("notes", default=None)


def _note(record: logging.LogRecord) -> bool:
    lasting = record.levelno >= logging.WARNING and not getattr(record, "passing", False)
    if (notes := _NOTES.get()) is not None and lasting and len(notes) < _MOST:
        notes[as_flags(record.getMessage())] = None
    return True


@contextmanager
def noting_warnings() -> Iterator[None]:
    logging.getLogger("unida").addFilter(_note)  # Not a handler, which would silence Python's own last resort.
    token = _NOTES.set({})
    try:
        yield
    finally:
        _NOTES.reset(token)


def noted_warnings() -> list[str]:
    return list(_NOTES.get() or ())
