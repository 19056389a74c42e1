"""Writing safely: a file or a folder whole or not at all, and one writer at a time."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from ..errors import log


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then replaces `path` in one step. A kill or a full disk leaves the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """After a power cut, a renamed file only has its new name if its folder was synced too."""
    with suppress(OSError):  # Windows and some network disks cannot do that.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to fill, which then becomes `path` in one step. That must be missing or empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
        staged = Path(scratch, "new")
        staged.mkdir()
        yield staged
        staged.replace(path)
        sync_folder(path.parent)


@contextmanager
def locked(path: Path, announce: bool = True) -> Iterator[None]:
    """Hold the lock on `path` against other processes. It is re-entrant, and dies with the process."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    try:
        lock.acquire(timeout=2)  # A short wait is not worth a message.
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
