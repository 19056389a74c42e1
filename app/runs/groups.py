"""Saying what sets each group of unknowns apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..extract.errors import counted
from ..heads.model.model import Predictions
from ..heads.model.naming import Named
from ..tasks.pair import DomainPair
from .record import GroupName, GroupNote

_HAS = 5
_LACKS = 3
_NAMES = 3


def describe_groups(pair: DomainPair, predictions: Predictions, names: Mapping[int, GroupName]) -> list[GroupNote]:
    """For each group: its size and names, attributes that it has and lacks, and the spare rows that fit it best."""
    numbers, sizes = predictions.group[predictions.group >= 0].unique(return_counts=True)
    notes = []
    for number, size in zip(numbers.tolist(), sizes.tolist(), strict=True):
        note = blank_note(number + 1, size)
        if name := names.get(number + 1):
            note["words"] = name["words"]
            note["guess"] = name["guess"]
        if predictions.attributes is not None:
            attributes = predictions.attributes[predictions.group == number].mean(0).cpu().numpy()
            note["has"], note["lacks"], note["names"] = _in_words(pair, attributes)
        notes.append(note)
    return notes


def blank_note(group: int, images: int) -> GroupNote:
    return GroupNote(group=group, images=images, has=[], lacks=[], names=[], words=[], guess=False)


def name_note(named: Named, vocabulary: Sequence[str]) -> GroupName:
    return GroupName(words=[vocabulary[place] for place in named.places], guess=named.guess)


def _in_words(pair: DomainPair, attributes: np.ndarray) -> tuple[list[str], list[str], list[str]]:
    table = pair.table
    seen = pair.source_attributes
    assert table is not None
    assert seen is not None
    apart = attributes - seen.mean(0)
    order = np.argsort(-apart, kind="stable")
    spare = sorted(set(range(len(table.classes))) - set(table.source_rows(pair.classes)))
    rows = table.scaled(pair.classes)[spare]
    fits = rows @ attributes / np.linalg.norm(rows, axis=1).clip(1e-12)
    has = [table.attributes[column] for column in order[:_HAS] if apart[column] > 0]
    lacks = [table.attributes[column] for column in order[::-1][:_LACKS] if apart[column] < 0]
    names = [table.classes[spare[place]] for place in np.argsort(-fits, kind="stable")[:_NAMES]]
    return has, lacks, names


def is_described(note: GroupNote) -> bool:
    return any(note.get(key) for key in ("has", "lacks", "words"))


def group_line(note: GroupNote) -> str:
    parts = [
        " or ".join(f"'{word}'" for word in note["words"]) + (" (a guess)" if note["guess"] else ""),
        ", ".join(note["has"]),
        ", ".join(f"not {name}" for name in note["lacks"]),
    ]
    words = "; ".join(part for part in parts if part)
    line = f"group {note['group']}, {counted(note['images'], 'image')}" + (f": {words}" if words else "")
    return line + (f" (most like {', '.join(note['names'])})" if note["names"] else "")
