"""Cells that hold several labels, as in `clear forest river`, and not one name, as in `red fox`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from ...errors import log, some
from ..label_choice import LabelChoice
from ..rows import Row

_MARKS = "|;, "


def as_tags(rows: Sequence[Row], origin: Path, choice: LabelChoice) -> Sequence[Row]:
    """The rows with their cells split, if those are tags. A cell that is the name of its image's folder is none."""
    cells = {row.labels[0]: row.path for row in rows if len(row.labels) == 1}
    names = {cell for cell, path in cells.items() if cell == PurePosixPath(path).parent.name}
    mark = next((mark for mark in _MARKS if _are_tags(cells.keys() - names, mark)), None)
    if mark is None:
        return rows
    tags = {cell: _split(cell, mark) for cell in cells.keys() - names}
    if choice.wanted:
        examples = some([f"'{cell}'" for cell in cells if len(tags.get(cell, ())) > 1], 3)
        log.warning(
            "%s: cells such as %s are read as several labels. If each is one class, put _ in place of '%s' in them.",
            *(origin, examples, mark),
        )
    return [row._replace(labels=tags.get(row.labels[0], row.labels)) if len(row.labels) == 1 else row for row in rows]


def _are_tags(cells: Collection[str], mark: str) -> bool:
    """A word of a name keeps its place, as `red` does in `red fox` and `red deer`. A tag turns up anywhere."""
    split = [_split(cell, mark) for cell in cells]
    places = defaultdict(set)
    for words in split:
        for place, word in enumerate(words):
            places[word].add((place, len(words)))
    combined = [words for words in split if len(words) > 1]
    of_tags = [words for words in combined if all(len(places[word]) > 1 for word in words)]
    return bool(combined) if mark == "|" else 2 * len(of_tags) > len(combined)


def _split(cell: str, mark: str) -> list[str]:
    """Python writes a list with brackets and quotes."""
    words = (word.strip(" '\"") for word in re.sub(r"^\[(.*)\]$", r"\1", cell).split(mark))
    return list(dict.fromkeys(filter(None, words)))
