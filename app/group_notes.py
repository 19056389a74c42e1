"""Saying what sets each group of unknowns apart."""

from typing import Any

import numpy as np

from .heads.model import Answers
from .pairing import Pairing

_HAS, _LACKS, _NAMES = 5, 3, 3


def describe_groups(pairing: Pairing, answers: Answers) -> list[dict[str, Any]]:
    """For each group: its number, its size, attributes that it has and lacks, and the spare rows that fit it best."""
    group = answers.group.cpu().numpy()
    notes = []
    for number in np.unique(group[group >= 0]).tolist():
        note = {"group": number + 1, "images": int((group == number).sum()), "has": [], "lacks": [], "names": []}
        if answers.attributes is not None:
            note |= _in_words(pairing, answers.attributes[answers.group == number].mean(0).cpu().numpy())
        notes.append(note)
    return notes


def _in_words(pairing: Pairing, attributes: np.ndarray) -> dict[str, list[str]]:
    table, seen = pairing.table, pairing.source_attributes
    assert table is not None and seen is not None
    apart = attributes - seen.mean(0)
    order = np.argsort(-apart, kind="stable")
    spare = sorted(set(range(len(table.classes))) - set(table.source_rows(pairing.classes)))
    rows = table.scaled(pairing.classes)[spare]
    fits = rows @ attributes / np.linalg.norm(rows, axis=1).clip(1e-12)
    return {
        "has": [table.attributes[column] for column in order[:_HAS] if apart[column] > 0],
        "lacks": [table.attributes[column] for column in order[::-1][:_LACKS] if apart[column] < 0],
        "names": [table.classes[spare[place]] for place in np.argsort(-fits, kind="stable")[:_NAMES]],
    }


def group_line(note: dict[str, Any]) -> str:
    parts = [", ".join(note["has"]), ", ".join(f"not {name}" for name in note["lacks"])]
    words = "; ".join(part for part in parts if part)
    line = f"group {note['group']}, {note['images']} image{'s' * (note['images'] != 1)}" + (f": {words}" * bool(words))
    return line + (f" (most like {', '.join(note['names'])})" if note["names"] else "")
