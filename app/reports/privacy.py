"""A report may be mailed, so it names files without the folders that lead to them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..runs.stored import StoredRun
from ..system.places import cache_folder

_ANY_FOLDERS = r"(?<![\w…/:.~)])(?:[A-Za-z]:\\(?:[^\s\\]+\\)*|/(?:[^\s/]+/)+)"


@dataclass(frozen=True)
class Shortened:
    """Takes the folders out of the whole paths in a text. Those that the run knows may have spaces in them."""

    run: StoredRun

    @cached_property
    def _folders(self) -> re.Pattern[str]:
        record = self.run.record
        places: list[str | Path | None] = [self.run.path.resolve(), cache_folder(), Path.home() / "any"]
        places += [*record.source.absolute, *record.target.absolute, record.source.root, record.target.root]
        places.append(record.changes.parent if record.changes else None)
        known = {str(folder) for place in places if place for folder in Path(place).parents if folder.is_absolute()}
        longest_first = sorted((folder for folder in known if Path(folder).name), key=len, reverse=True)
        starts = (rf"(?<![\w…/.]){re.escape(folder)}[/\\]" for folder in longest_first)
        return re.compile("|".join([*starts, _ANY_FOLDERS]))

    def __call__(self, text: str) -> str:
        return self._folders.sub("…/", text)
