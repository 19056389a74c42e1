"""One writer at a time for a store, a run or a sweep, across processes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

log = logging.getLogger("unida")


@contextmanager
def locked(path: Path, announce: bool = True) -> Iterator[None]:
    """Hold the lock on `path` against other processes. It is re-entrant, and dies with the process."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        if announce:
            log.info("Waiting for another command that is writing %s.", path)
        if isinstance(lock, SoftFileLock):
            log.warning("This disk has no locks. If no other command is running, delete %s.", lock.lock_file)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
