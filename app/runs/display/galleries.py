"""Which images a run's report shows, and where, within its size limit."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...data.tasks.names import STRAYS, UNKNOWN_NAME
from ...extract.errors import counted
from ...report.thumbnails import MOST_THUMBNAILS
from ...storage.run_record import RunRecord
from ..contents.group_notes import group_line
from ..contents.predictions import CHECKED, class_names

_MOST_CLASSES, _MOST_GROUPS, _MOST_PAIRS = 400, 100, 8
_IN_A_STRIP = 8
_MOST_EXAMPLES = 300
_MOST_NAMED_BYTES = 1_500_000  # For the images that are listed by name alone.
_CLOSE_CALL = 0.8  # With less confidence than this, an image is torn between its class and the runner-up.
Prediction = Mapping[str, Any]


@dataclass
class Gallery:
    """`strip` is always in view, `folded` opens on a click with `named` after it, and `left_out` did not fit."""

    title: str
    rows: Sequence[Prediction]
    classes: list[str]  # Whose source examples stand beside it.
    strip: list[Prediction] = field(default_factory=list)
    folded: list[Prediction] = field(default_factory=list)
    named: list[Prediction] = field(default_factory=list)

    @property
    def left_out(self) -> int:
        return len(self.rows) - len(self.strip) - len(self.folded) - len(self.named)


@dataclass(frozen=True)
class Galleries:
    classes: list[Gallery]
    groups: list[Gallery]
    pairs: list[Gallery]
    examples: dict[str, int]  # How many source examples each class shows.

    @classmethod
    def of(cls, record: RunRecord, predictions: Sequence[Prediction]) -> "Galleries":
        members = defaultdict(list)
        for row in sorted(predictions, key=lambda row: row["unknown_score"]):
            members[row["prediction"] if row["group"] is None else row["group"]].append(row)
        names = sorted((name for name in class_names(record) if name in members), key=lambda name: -len(members[name]))
        classes = [
            Gallery(f"{name}, {counted(len(members[name]), 'image')}", members[name], [name])
            for name in names[:_MOST_CLASSES]
        ]
        groups = [
            Gallery(group_line(note), members[note["group"]][::-1], [*filter(None, [note.get("hard_images_of")])])
            for note in record.groups[:_MOST_GROUPS]
        ]
        if strays := members[STRAYS]:
            groups.append(Gallery(f"in no group, {counted(len(strays), 'image')}", strays[::-1], []))
        pairs = _confused_pairs(predictions)
        everything = [*pairs, *groups, *classes]
        each = max(1, min(3, _MOST_EXAMPLES // max(1, sum(len(gallery.classes) for gallery in everything))))
        examples = {name: each for gallery in everything for name in gallery.classes}
        _fill(everything, MOST_THUMBNAILS - each * sum(len(gallery.classes) for gallery in everything))
        return cls(classes, groups, pairs, examples)

    def pictured(self) -> list[str]:
        galleries = (*self.classes, *self.groups, *self.pairs)
        return [row["path"] for gallery in galleries for row in (*gallery.strip, *gallery.folded)]


def _confused_pairs(predictions: Sequence[Prediction]) -> list[Gallery]:
    torn = defaultdict(list)
    for row in sorted(predictions, key=lambda row: row["confidence"]):
        known = row["prediction"] != UNKNOWN_NAME and row["status"] != CHECKED
        if known and row["runner_up"] and row["confidence"] < _CLOSE_CALL:
            torn[tuple(sorted((row["closest"], row["runner_up"])))].append(row)
    sizes = Counter({pair: len(rows) for pair, rows in torn.items()})
    return [
        Gallery(f"{' or '.join(pair)}, {counted(size, 'image')}", torn[pair], list(pair))
        for pair, size in sizes.most_common(_MOST_PAIRS)
    ]


def _fill(galleries: Sequence[Gallery], pictures: int) -> None:
    """Small galleries come first, so that what they do not need goes to the large ones."""
    room = _MOST_NAMED_BYTES
    for place, gallery in enumerate(sorted(galleries, key=lambda gallery: len(gallery.rows))):
        rows, others = gallery.rows, len(galleries) - place
        shown = _spaced(range(len(rows)), pictures // others)
        strip = _spaced(shown, _IN_A_STRIP)
        gallery.strip = [rows[row] for row in strip]
        gallery.folded = [rows[row] for row in sorted(set(shown) - set(strip))]
        rest = [rows[row] for row in sorted(set(range(len(rows))) - set(shown))]
        sizes = np.cumsum([0, *(_escaped_size(row["path"]) for row in rest)])
        gallery.named = rest[: np.searchsorted(sizes, room // others, "right") - 1]
        pictures, room = pictures - len(shown), room - int(sizes[len(gallery.named)])


def _escaped_size(path: str) -> int:
    return len(path.encode(errors="replace")) + 4 * sum(map(path.count, "<>&\"'")) + 1


def _spaced(rows: Sequence[int], most: int) -> list[int]:
    return [rows[place] for place in np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
