"""From the paths of a list to those on disk, where the list was made on another machine."""

import os
import re
import unicodedata
from functools import cache
from pathlib import Path

from ..errors import InputError, log
from ..files.tables import name_key


def under_root(paths: list[str], root: Path, origin: Path) -> tuple[list[str], str]:
    """The paths as they are on disk, and the leading folders that `root` stands in for, such as `data/Office`."""
    shared = os.path.commonprefix([path.split("/")[:-1] for path in paths])

    @cache
    def on_disk(folder: str, loosely: int) -> str:
        """The first `loosely` folders may go on with more words, as Office-Home's Real is Real World."""
        if not folder or os.path.isdir(root / folder):
            return folder
        above, _, name = folder.rstrip("/").rpartition("/")
        above = on_disk(above and above + "/", loosely)
        there = _files_in(root / above)
        alike = [other for other in there if name_key(other) == name_key(name)]
        if not alike and folder.count("/") <= loosely:
            alike = [other for other in there if same_folder(name, other)]
        return f"{above}{alike[0] if len(alike) == 1 else name}/"

    @cache
    def names_in(folder: str) -> dict[str, str]:
        """By themselves, and by what other systems take for the same name."""
        there = _files_in(root / folder)
        return {_loosely(name): name for name in sorted(there)} | {name: name for name in there}

    def placed(path: str, drop: int) -> str:
        folder, slash, name = path.split("/", drop)[-1].rpartition("/")
        folder = on_disk(folder + slash, len(shared) - drop)
        there = names_in(folder)
        return folder + (there.get(name) or there.get(_loosely(name), name))

    sample = paths[:: max(1, len(paths) // 50)]
    hits = [sum(os.path.isfile(root / placed(path, drop)) for path in sample) for drop in range(len(shared) + 1)]
    if not any(hits):
        raise InputError(
            f"{origin} lists images such as {paths[0]}, which are not under {root}. With `root=`, give the folder that "
            "holds all the domains' folders."
        )
    drop = hits.index(max(hits))
    if drop and shared[drop - 1] and not same_folder(shared[drop - 1], root.name):
        beside = _files_in(root.parent)
        if meant := [name for name in beside if same_folder(shared[drop - 1], name)]:
            log.warning("%s names the folder %s, but is read from %s. Check `root=`.", origin, meant[0], root)
    return [placed(path, drop) for path in paths], "/".join(shared[:drop])


def _files_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _loosely(name: str) -> str:
    """Windows ignores the case. macOS writes an accent apart from its letter, and others write the two as one."""
    return unicodedata.normalize("NFC", name).lower()


def same_folder(listed: str, on_disk: str) -> bool:
    return name_key(listed) in (name_key(on_disk), name_key(re.split(r"[\s_-]", on_disk)[0]))
