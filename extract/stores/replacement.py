"""Swapping in a store's new layout so that no kill loses finished work.

The new layout is built beside the store, the old store is moved inside it as `previous`, and the new one takes
its name. `previous` supplies features until the new store is finished.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from ..files.writing import sync_folder
from .store import NoManifest, Store, is_store, read_manifest


def recover(path: Path, overwrite: bool = False) -> None:
    """Complete or undo a swap that was interrupted, and refuse a path that holds anything but a store.

    With `overwrite`, what is left of a store that has lost its manifest is removed.
    """
    staged = _staged(path)
    if not path.exists() and (staged / "previous").exists():
        staged.rename(path)
        sync_folder(path.parent)
    shutil.rmtree(staged, ignore_errors=True)

    if overwrite and _has_lost_its_manifest(path):
        shutil.rmtree(path)
    if not path.exists() or is_store(path):
        return
    if path.is_file() or any(path.iterdir()):
        raise InputError(f"{path} exists and is not a store. Choose another `out=`, or remove it.")


def _has_lost_its_manifest(path: Path) -> bool:
    """Whether the folder has a store's arrays, but no manifest that can be read."""
    if not path.is_dir():
        return False
    entries = {entry.name for entry in path.iterdir()}
    if not {"features", "digests"} <= entries:
        return False
    try:
        read_manifest(path)
    except NoManifest:
        return True
    return False


def swap_in(path: Path, create: Callable[[Path], object]) -> Store:
    """Put the store that `create` lays out at the path that it is given in the place of any at `path`."""
    staged = _staged(path)
    create(staged)
    if path.exists():
        path.rename(staged / "previous")
    staged.rename(path)
    sync_folder(path.parent)
    return Store(path, writable=True)


def predecessors(path: Path) -> list[Path]:
    """The stores that an unfinished one has replaced, the latest first."""
    stores = []
    previous = path / "previous"
    while previous.is_dir():
        stores.append(previous)
        previous = previous / "previous"
    return stores


def finish(store: Store) -> None:
    """Mark a full store as finished, and clear away what led up to it."""
    if not store.finished:
        store.update_manifest(finished=True)
    shutil.rmtree(store.path / "previous", ignore_errors=True)
    for partial in store.path.rglob("*.partial"):  # zarr's temporary files, left by a kill.
        partial.unlink()


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")
