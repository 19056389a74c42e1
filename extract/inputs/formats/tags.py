"""Tells cells that hold several labels, as `clear forest river` does, from those with one name, such as `red fox`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from ...errors import log, some
from ..label_choice import LabelChoice
from ..label_file import Row

_SEPARATORS = ("|", ";", ",", " ")  # The least likely to be part of a name is first.


def split_tags(rows: Sequence[Row], origin: Path, choice: LabelChoice) -> Sequence[Row]:
    """The rows with each label split into its tags, or as they are if their labels are names."""
    path_of = {row.labels[0]: row.path for row in rows if len(row.labels) == 1}
    # A cell that is the name of its image's folder is one class, whatever is in it.
    cells = [cell for cell, path in path_of.items() if cell != PurePosixPath(path).parent.name]
    separator = next((separator for separator in _SEPARATORS if _are_tags(cells, separator)), None)
    if separator is None:
        return rows

    tags_of = {cell: _split(cell, separator) for cell in cells}
    if choice.wanted:
        examples = [f"'{cell}'" for cell, tags in tags_of.items() if len(tags) > 1]
        log.warning(
            "%s: cells such as %s are read as several labels. If each is one class, put _ in place of '%s' in them.",
            origin,
            some(examples, 3),
            separator,
        )

    def with_tags(row: Row) -> Row:
        if len(row.labels) == 1 and row.labels[0] in tags_of:
            return row._replace(labels=tags_of[row.labels[0]])
        return row

    return [with_tags(row) for row in rows]


def _are_tags(cells: Collection[str], separator: str) -> bool:
    """A word of a name keeps its place, as `red` does in `red fox` and `red deer`. A tag turns up anywhere."""
    split_cells = [_split(cell, separator) for cell in cells]
    with_several = [words for words in split_cells if len(words) > 1]
    if separator == "|":  # No name has one.
        return bool(with_several)

    places_of = defaultdict(set)
    for words in split_cells:
        for place, word in enumerate(words):
            places_of[word].add((place, len(words)))
    moving_words = {word for word, places in places_of.items() if len(places) > 1}
    like_tags = [words for words in with_several if moving_words.issuperset(words)]
    return 2 * len(like_tags) > len(with_several)


def _split(cell: str, separator: str) -> list[str]:
    """The distinct words of a cell, which may have brackets and quotes as Python writes a list."""
    inside = re.sub(r"^\[(.*)\]$", r"\1", cell)
    words = (word.strip(" '\"") for word in inside.split(separator))
    return list(dict.fromkeys(word for word in words if word))
