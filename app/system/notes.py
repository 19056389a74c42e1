"""Messages as the command shows them, and keeping its warnings so that a page can give them too."""

import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..extract.errors import log

_OPTION = re.compile(r"`(?P<name>[a-z_]+)=(?:True|'(?P<text>[^`]*)'|(?P<value>[^`]*))`")
PASSING = {"passing": True}  # The `extra` of a warning that no longer holds once the work is done.
_MOST_NOTED = 200  # They are stored with a run and shown on its page, which a flood of them would swamp.
_NOTED: ContextVar[list[str] | None] = ContextVar("noted", default=None)


def as_flags(message: str) -> str:
    """Messages name options as Python does, such as `overwrite=True` or `out=`. The command shows them as flags."""
    return _OPTION.sub(_as_flag, message)


def _as_flag(option: re.Match[str]) -> str:
    flag = "--" + option["name"].replace("_", "-")
    if option["text"]:
        return f"{flag} {shlex.quote(option['text'])}"
    if option["value"]:
        return f"{flag} {option['value']}".rstrip()
    return flag


def _note(record: logging.LogRecord) -> bool:
    """A logging filter that lets every message through, and keeps the lasting warnings."""
    noted = _NOTED.get()
    is_lasting = record.levelno >= logging.WARNING and not getattr(record, "passing", False)
    if noted is not None and is_lasting and len(noted) < _MOST_NOTED:
        warning = as_flags(record.getMessage())
        if warning not in noted:
            noted.append(warning)
    return True


@contextmanager
def noting_warnings() -> Iterator[None]:
    """Keep the warnings that are logged within, for `noted_warnings`."""
    log.addFilter(_note)  # Not a handler, which would silence Python's own last resort.
    token = _NOTED.set([])
    try:
        yield
    finally:
        _NOTED.reset(token)


def noted_warnings() -> list[str]:
    """The distinct warnings so far within the innermost `noting_warnings`, worded for the command line."""
    return list(_NOTED.get() or ())
