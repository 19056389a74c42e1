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

# All galleries share MOST_THUMBNAILS pictures. These limits leave each of them a few.
_MOST_CLASSES = 400
_MOST_GROUPS = 100
_MOST_PAIRS = 8
_MOST_EXAMPLES = 300
_MOST_EXAMPLES_A_CLASS = 3
_IN_A_STRIP = 8  # With the examples, so many fit on one line of the page.
_CLOSE_CALL = 0.8  # With less closed-set confidence than this, an image is torn between its class and the runner-up.


@dataclass
class Gallery:
    """The pictures of one class, one group, or one pair of classes."""

    title: str
    size: int  # How many images it has in all.
    rows: np.ndarray  # The table's rows for those that the page lists, in the order in which they are shown.
    classes: list[str]  # The classes whose examples stand before them.
    search: dict[str, int] = field(default_factory=dict)  # The filter that finds them all.
    strip: list[int] = field(default_factory=list)  # The rows that are always in view.
    folded: list[int] = field(default_factory=list)  # The rows that a click unfolds.


@dataclass(frozen=True)
class Galleries:
    classes: list[Gallery]
    groups: list[Gallery]
    pairs: list[Gallery]
    examples: dict[str, int]  # How many source examples each class shows.

    @classmethod
    def of(cls, record: RunRecord, table: PredictionTable, listed: np.ndarray, closed_set: np.ndarray) -> "Galleries":
        """`closed_set` is each row's confidence in its closest class, among the classes."""
        surest_first = listed[np.argsort(table.unknown_score[listed], kind="stable")]
        classes = _class_galleries(table, surest_first)
        groups = _group_galleries(record, table, surest_first[::-1])
        pairs = _pair_galleries(table, listed, closed_set)
        galleries = [*pairs, *groups, *classes]

        with_examples = [name for gallery in galleries for name in gallery.classes]
        affordable = _MOST_EXAMPLES // max(1, len(with_examples))
        examples_a_class = max(1, min(_MOST_EXAMPLES_A_CLASS, affordable))
        _share_out(MOST_THUMBNAILS - examples_a_class * len(with_examples), galleries)
        return cls(classes, groups, pairs, dict.fromkeys(with_examples, examples_a_class))

    def pictured(self) -> list[int]:
        """The rows that get a picture, with those that are always in view first."""
        galleries = [*self.groups, *self.classes, *self.pairs]
        in_view = [row for gallery in galleries for row in gallery.strip]
        folded = [row for gallery in galleries for row in gallery.folded]
        return list(dict.fromkeys(in_view + folded))


def _class_galleries(table: PredictionTable, rows: np.ndarray) -> list[Gallery]:
    """The largest classes come first, and those of one size in the order of their numbers."""
    known = np.sort(table.prediction[table.prediction != UNKNOWN])
    galleries = []
    for number, size in Counter(known.tolist()).most_common(_MOST_CLASSES):
        name = table.names[number]
        title = f"{name}, {counted(size, 'image')}"
        members = rows[table.prediction[rows] == number]
        galleries.append(Gallery(title, size, members, classes=[name], search={"class": number}))
    return galleries


def _group_galleries(record: RunRecord, table: PredictionTable, rows: np.ndarray) -> list[Gallery]:
    def gallery(group: int, title: str, size: int) -> Gallery:
        members = rows[table.group[rows] == group]
        return Gallery(title, size, members, classes=[], search={"group": group})

    galleries = [gallery(note["group"], group_line(note), note["images"]) for note in record.groups[:_MOST_GROUPS]]
    if strays := int((table.group == STRAYS).sum()):
        galleries.append(gallery(STRAYS, f"in no group, {counted(strays, 'image')}", strays))
    return galleries


def _pair_galleries(table: PredictionTable, listed: np.ndarray, closed_set: np.ndarray) -> list[Gallery]:
    """The pairs of classes between which the most images are torn, each with its closest calls first."""
    is_known = table.prediction != UNKNOWN
    is_unchecked = table.status != STATUSES.index(CHECKED)
    is_close_call = (table.runner_up >= 0) & (closed_set < _CLOSE_CALL)
    is_torn = is_known & is_unchecked & is_close_call

    # One number stands for a pair of classes, in either order.
    class_count = len(table.names)
    lower, higher = np.sort([table.closest, table.runner_up], axis=0).astype(np.int64)
    pair_of_row = np.where(is_torn, lower * class_count + higher, -1)

    rows = listed[np.argsort(closed_set[listed], kind="stable")]
    galleries = []
    for pair, size in Counter(pair_of_row[is_torn].tolist()).most_common(_MOST_PAIRS):
        names = sorted(table.names[number] for number in divmod(pair, class_count))
        title = f"{' or '.join(names)}, {counted(size, 'image')}"
        galleries.append(Gallery(title, size, rows[pair_of_row[rows] == pair], classes=names))
    return galleries


def _share_out(pictures: int, galleries: Sequence[Gallery]) -> None:
    """Fill each gallery's `strip` and `folded`. Small ones come first, so that what they leave goes to large ones."""
    smallest_first = sorted(galleries, key=lambda gallery: len(gallery.rows))
    for done, gallery in enumerate(smallest_first):
        fair_share = pictures // (len(galleries) - done)
        shown = _evenly_spaced(gallery.rows.tolist(), fair_share)
        gallery.strip = _evenly_spaced(shown, _IN_A_STRIP)
        gallery.folded = [row for row in shown if row not in gallery.strip]
        pictures -= len(shown)


def _evenly_spaced(rows: Sequence[int], most: int) -> list[int]:
    """At most so many of the rows, from the first to the last."""
    places = np.linspace(0, len(rows) - 1, min(most, len(rows)))
    return [rows[place] for place in places.round().astype(int)]
