"""Where unida keeps what it can make again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

_ELSEWHERE: ContextVar[Path | None] = ContextVar("elsewhere", default=None)


def cache_folder() -> Path:
    folder = _ELSEWHERE.get() or os.environ.get("UNIDA_CACHE") or platformdirs.user_cache_dir("unida")
    return Path(folder).expanduser()


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """Use another folder as the cache for a while, as a trial does that is to leave nothing behind."""
    token = _ELSEWHERE.set(folder)
    try:
        yield
    finally:
        _ELSEWHERE.reset(token)
