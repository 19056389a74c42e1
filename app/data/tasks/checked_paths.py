"""Finding the target image that a row of checked labels names."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...extract.errors import InputError
from .checked_classes import CheckedRow


class PathFinder:
    """Finds an image by its path in the target, by a longer one, or by an ending that only it has."""

    def __init__(self, paths: Sequence[str], root: Path | None) -> None:
        self.paths, self.root = paths, root
        self.exact = {path: row for row, path in enumerate(paths)}

    @cached_property
    def by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[_parts(path)[-1]].append(row)
        return rows

    def find(self, row: CheckedRow) -> int:
        if row.path in self.exact:
            return self.exact[row.path]
        given = _parts(row.path)
        whole = {
            image: _parts(str(Path(self.root or "", self.paths[image]))) for image in self.by_name.get(given[-1], [])
        }
        found = [image for image in whole if _parts(self.paths[image]) == given]
        found = found or [image for image, parts in whole.items() if parts[-len(given) :] == given]
        if len(found) == 1:
            return found[0]
        problem = "could be any of several" if found else "is not among the"
        raise InputError(
            f"{row.where}: '{row.path}' {problem} images of the target, whose paths look like '{self.paths[0]}'. "
            "Correct the path, or remove the row."
        )


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path).casefold().replace("\\", "/")).parts or ("",)
