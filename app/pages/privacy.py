"""A report may be mailed, so it names files without the folders that lead to them."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..system.places import cache_folder

_ANY_FOLDERS = r"(?<![\w…/:.~)])(?:[A-Za-z]:\\(?:[^\s\\]+\\)*|/(?:[^\s/]+/)+)"


class Shortened:
    """Takes the folders out of the whole paths in a text. Those above the `places` may have spaces in them."""

    def __init__(self, places: Iterable[str | Path | None]) -> None:
        places = [*places, cache_folder(), Path.home() / "any"]
        known = {str(folder) for place in places if place for folder in Path(place).parents if folder.is_absolute()}
        longest_first = sorted((folder for folder in known if Path(folder).name), key=len, reverse=True)
        starts = (rf"(?<![\w…/.]){re.escape(folder)}[/\\]" for folder in longest_first)
        self._folders = re.compile("|".join([*starts, _ANY_FOLDERS]))

    def __call__(self, text: str) -> str:
        return self._folders.sub("…/", text)
