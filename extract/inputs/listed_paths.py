"""From the paths of a plain list to those on disk, where the list was made on another machine."""

import os
import re
import unicodedata
from pathlib import Path

from ..errors import InputError, log
from ..files.tables import name_key

_SAMPLE_PATHS = 50  # About so many are looked for on disk, for each number of leading folders that might be dropped.


def under_root(paths: list[str], root: Path, origin: Path) -> tuple[list[str], str]:
    """The paths as they are on disk, and the leading folders that `root` stands in for, such as `data/Office`."""
    shared = os.path.commonprefix([path.split("/")[:-1] for path in paths])
    disk = _Disk(root, len(shared))

    sample = paths[:: max(1, len(paths) // _SAMPLE_PATHS)]
    hits = []
    for drop in range(len(shared) + 1):
        hits.append(sum(os.path.isfile(root / disk.path_of(path, drop)) for path in sample))
    if not any(hits):
        raise InputError(
            f"{origin} lists images such as {paths[0]}, which are not under {root}. With `root=`, give the folder that "
            "holds all the domains' folders."
        )

    drop = hits.index(max(hits))
    dropped = shared[:drop]
    if dropped and dropped[-1]:
        _warn_if_a_sibling_is_meant(dropped[-1], root, origin)
    return [disk.path_of(path, drop) for path in paths], "/".join(dropped)


def same_folder(listed: str, on_disk: str) -> bool:
    """Whether a listed name is a folder's name or its first word, as Office-Home's Real is Real World."""
    first_word = re.split(r"[\s_-]", on_disk)[0]
    return name_key(listed) in (name_key(on_disk), name_key(first_word))


def _warn_if_a_sibling_is_meant(listed: str, root: Path, origin: Path) -> None:
    """Domains often have files of the same names, so one's list may well fit another's folder."""
    if same_folder(listed, root.name):
        return
    if siblings := [name for name in _names_in(root.parent) if same_folder(listed, name)]:
        log.warning("%s names the folder %s, but is read from %s. Check `root=`.", origin, siblings[0], root)


class _Disk:
    """Spells a list's paths as they are under a `root`. Each folder is only looked up once.

    All the paths start with the same `shared` number of folders. A folder is "" or ends in a slash.
    """

    def __init__(self, root: Path, shared: int) -> None:
        self.root = root
        self.shared = shared
        self._folders: dict[tuple[str, int], str] = {}
        self._files: dict[str, dict[str, str]] = {}

    def path_of(self, listed: str, drop: int) -> str:
        """The path without its first `drop` folders. Any part that is not on disk stays as it is listed."""
        rest = listed.split("/", drop)[-1]
        folder, slash, name = rest.rpartition("/")
        folder = self._folder(folder + slash, drop)
        files = self._files_in(folder)
        return folder + (files.get(name) or files.get(_folded(name), name))

    def _folder(self, listed: str, drop: int) -> str:
        if (listed, drop) not in self._folders:
            self._folders[listed, drop] = self._find_folder(listed, drop)
        return self._folders[listed, drop]

    def _find_folder(self, listed: str, drop: int) -> str:
        if not listed or os.path.isdir(self.root / listed):
            return listed
        parent, _, name = listed.rstrip("/").rpartition("/")
        if parent:
            parent = self._folder(f"{parent}/", drop)

        names = _names_in(self.root / parent)
        alike = [other for other in names if name_key(other) == name_key(name)]
        # Only a folder that all paths share may go by its first word. The class Desk is not Desk Lamp.
        is_shared = listed.count("/") <= self.shared - drop
        if not alike and is_shared:
            alike = [other for other in names if same_folder(name, other)]
        if len(alike) == 1:
            name = alike[0]
        return f"{parent}{name}/"

    def _files_in(self, folder: str) -> dict[str, str]:
        """Each name in a folder, under itself and under its folded form."""
        if folder not in self._files:
            names = _names_in(self.root / folder)
            by_folded_name = {_folded(name): name for name in sorted(names)}
            self._files[folder] = by_folded_name | {name: name for name in names}
        return self._files[folder]


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _folded(name: str) -> str:
    """Windows ignores the case. macOS writes an accent apart from its letter, and others write the two as one."""
    return unicodedata.normalize("NFC", name).lower()
