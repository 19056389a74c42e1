"""Saying what sets each group of unknowns apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..extract.errors import counted
from ..heads.model.model import Predictions
from ..heads.model.naming import Named
from ..tasks.pair import DomainPair
from .record import GroupName, GroupNote

# How many of each fit on a group's line.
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
    """From a group's mean attributes: those that it has, those that it lacks, and the spare rows that it is like."""
    table = pair.table
    assert table is not None
    assert pair.source_attributes is not None
    excess = attributes - pair.source_attributes.mean(0)
    most_first = np.argsort(-excess, kind="stable")
    has = [table.attributes[column] for column in most_first[:_HAS] if excess[column] > 0]
    lacks = [table.attributes[column] for column in most_first[::-1][:_LACKS] if excess[column] < 0]

    spare = sorted(set(range(len(table.classes))) - set(table.source_rows(pair.classes)))
    rows = table.scaled(pair.classes)[spare]
    fits = rows @ attributes / np.linalg.norm(rows, axis=1).clip(1e-12)
    best_first = np.argsort(-fits, kind="stable")
    names = [table.classes[spare[place]] for place in best_first[:_NAMES]]
    return has, lacks, names


def is_described(note: GroupNote) -> bool:
    return any(note.get(key) for key in ("has", "lacks", "words"))


def group_line(note: GroupNote) -> str:
    """Such as: group 2, 31 images: 'lamp' (a guess); metal; not hollow (most like lamp)."""
    names = " or ".join(f"'{word}'" for word in note["words"])
    if note["guess"]:
        names += " (a guess)"
    has = ", ".join(note["has"])
    lacks = ", ".join(f"not {name}" for name in note["lacks"])
    description = "; ".join(part for part in (names, has, lacks) if part)
    line = f"group {note['group']}, {counted(note['images'], 'image')}"
    if description:
        line += f": {description}"
    if note["names"]:
        line += f" (most like {', '.join(note['names'])})"
    return line
