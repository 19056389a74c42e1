"""Which images a run's report shows as pictures, and where, within its size limit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..domains.class_names import STRAYS
from ..extract.errors import counted
from ..heads.core.metrics import UNKNOWN
from ..pages.thumbnails import MOST_THUMBNAILS
from ..runs.groups import group_line
from ..runs.predictions import CHECKED
from ..runs.record import RunRecord
from ..runs.table import STATUSES, PredictionTable

_MOST_CLASSES = 400
_MOST_GROUPS = 100
_MOST_PAIRS = 8
_IN_A_STRIP = 8
_CLOSE_CALL = 0.8  # With less closed-set confidence than this, an image is torn between its class and the runner-up.
_MOST_EXAMPLES = 300


@dataclass
class Gallery:
    """It has `size` images, of which the page lists `rows`. `strip` is always in view, and `folded` opens on a click.

    `search` is the filter that finds them all.
    """

    title: str
    size: int
    rows: np.ndarray
    classes: list[str]  # Whose source examples stand beside it.
    search: dict[str, int] = field(default_factory=dict)
    strip: list[int] = field(default_factory=list)
    folded: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Galleries:
    classes: list[Gallery]
    groups: list[Gallery]
    pairs: list[Gallery]
    examples: dict[str, int]  # How many source examples each class shows.

    @classmethod
    def of(cls, record: RunRecord, table: PredictionTable, listed: np.ndarray, closed_set: np.ndarray) -> "Galleries":
        """`closed_set` is each row's confidence in its closest class, among the classes."""
        rows = listed[np.argsort(table.unknown_score[listed], kind="stable")]
        known = np.sort(table.prediction[table.prediction != UNKNOWN]).tolist()
        classes = []
        for number, size in Counter(known).most_common(_MOST_CLASSES):
            name = table.names[number]
            title = f"{name}, {counted(size, 'image')}"
            classes.append(Gallery(title, size, rows[table.prediction[rows] == number], [name], {"class": number}))
        titled = [(note["group"], group_line(note), note["images"]) for note in record.groups[:_MOST_GROUPS]]
        if strays := int((table.group == STRAYS).sum()):
            titled.append((STRAYS, f"in no group, {counted(strays, 'image')}", strays))
        groups = [
            Gallery(title, size, rows[table.group[rows] == group][::-1], [], {"group": group})
            for group, title, size in titled
        ]
        pairs = _confused_pairs(table, listed, closed_set)
        everything = [*pairs, *groups, *classes]
        each = max(1, min(3, _MOST_EXAMPLES // max(1, sum(len(gallery.classes) for gallery in everything))))
        examples = {name: each for gallery in everything for name in gallery.classes}
        _fill(everything, MOST_THUMBNAILS - each * sum(len(gallery.classes) for gallery in everything))
        return cls(classes, groups, pairs, examples)

    def pictured(self) -> list[int]:
        """Those in view come first."""
        galleries = (*self.groups, *self.classes, *self.pairs)
        return [*dict.fromkeys(row for part in ("strip", "folded") for one in galleries for row in getattr(one, part))]


def _confused_pairs(table: PredictionTable, listed: np.ndarray, closed_set: np.ndarray) -> list[Gallery]:
    torn = (table.prediction != UNKNOWN) & (table.status != STATUSES.index(CHECKED))
    torn &= (table.runner_up >= 0) & (closed_set < _CLOSE_CALL)
    both = np.sort([table.closest, table.runner_up], axis=0).astype(np.int64)
    pair = np.where(torn, both[0] * len(table.names) + both[1], -1)
    rows = listed[np.argsort(closed_set[listed], kind="stable")]
    galleries = []
    for key, size in Counter(pair[torn].tolist()).most_common(_MOST_PAIRS):
        names = sorted(table.names[number] for number in divmod(key, len(table.names)))
        title = f"{' or '.join(names)}, {counted(size, 'image')}"
        galleries.append(Gallery(title, size, rows[pair[rows] == key], names))
    return galleries


def _fill(galleries: Sequence[Gallery], pictures: int) -> None:
    """Small galleries come first, so that what they do not need goes to the large ones."""
    for place, gallery in enumerate(sorted(galleries, key=lambda gallery: len(gallery.rows))):
        shown = _spaced(gallery.rows.tolist(), pictures // (len(galleries) - place))
        gallery.strip = _spaced(shown, _IN_A_STRIP)
        gallery.folded = [row for row in shown if row not in gallery.strip]
        pictures -= len(shown)


def _spaced(rows: Sequence[int], most: int) -> list[int]:
    return [rows[place] for place in np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
