"""A report may be mailed, so it names files without the folders that lead to them."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..system.places import cache_folder

_WINDOWS_FOLDERS = r"[A-Za-z]:\\(?:[^\s\\]+\\)*"
_POSIX_FOLDERS = r"/(?:[^\s/]+/)+"
# What comes before must not make them part of a relative path, a URL or a path that is already shortened.
_ANY_FOLDERS = rf"(?<![\w…/:.~)])(?:{_WINDOWS_FOLDERS}|{_POSIX_FOLDERS})"


class Shortened:
    """Takes the folders out of the absolute paths in a text.

    A path is taken to end at a space, except within the folders that are known: those above the `places`, those above
    the cache, and the home folder.
    """

    def __init__(self, places: Iterable[str | Path | None]) -> None:
        known = set()
        for place in [*places, cache_folder(), Path.home() / "any"]:
            if place:
                known |= {str(folder) for folder in Path(place).parents if folder.is_absolute() and folder.name}
        longest_first = sorted(known, key=len, reverse=True)
        patterns = [rf"(?<![\w…/.]){re.escape(folder)}[/\\]" for folder in longest_first]
        self._folders = re.compile("|".join([*patterns, _ANY_FOLDERS]))

    def __call__(self, text: str) -> str:
        return self._folders.sub("…/", text)
