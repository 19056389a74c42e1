"""What a run remembers, so that it can be updated without its images: features of both domains, and every answer.

It is bounded, apart from the answers. The latest target comes first, and older images fill the room that is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..answers.finding import OWN
from ..answers.reading import NEW, CheckedRow
from ..domains.class_names import UNKNOWN_NAME
from ..domains.held import HeldFeatures
from ..domains.opening import OpenDomain
from ..extract.stores.provenance import Provenance
from ..extract.stores.store import Index, Store
from ..formats import files, run_files
from ..formats.run_record import RunRecord
from ..heads.core.features import Features, Task
from ..heads.core.linear import place_in_class
from ..heads.model.predictions import Predictions
from ..tasks.attribute_tables import AttributeTable
from ..tasks.pair import DomainPair
from ..tasks.selection import SelectedImages
from . import integrity

MOST_IMAGES = 4096  # Of each domain.
_LEAST_A_CLASS = 8
_TARGETS, _LEAST_ROOM = 3, 300  # There is room for so many times the largest target so far, or for so many images.


@dataclass(frozen=True)
class Remembered:
    """Some images. A label is a source image's class, or what the run predicted for a target image."""

    features: np.ndarray
    digests: np.ndarray
    files: list[str]
    labels: list[str]

    @classmethod
    def of(cls, images: SelectedImages, features: Features, rows: np.ndarray, labels: list[str]) -> "Remembered":
        taken = features.take(torch.from_numpy(rows).to(features.device)).cpu().numpy()
        return cls(taken, images.digests[rows], list(map(images.file, rows.tolist())), labels)

    def as_domain(self, path: Path, parts: Sequence[tuple[int, int]], made: Provenance | None) -> OpenDomain:
        index = Index(self.files, self.labels, self.digests)
        return OpenDomain(path, Path() if made else None, index, [], HeldFeatures(self.features, parts, made), {})


@dataclass(frozen=True)
class Memory:
    """For each `past` image: its group or 0, and whether it is of the `latest` target, whose features are in `store`.

    `answers` has every answer so far. Those that `yielded` to a later class are kept, and weighed again each time.
    """

    source: Remembered
    past: Remembered
    groups: list[int]
    latest: list[bool]
    parts: list[tuple[int, int]]
    room: int
    answers: list[CheckedRow]
    yielded: frozenset[bytes] = frozenset()
    store: str | None = None
    table: AttributeTable | None = None
    vocabulary: list[str] | None = None

    @classmethod
    def take(
        cls, pair: DomainPair, task: Task, predictions: Predictions, vocabulary: list[str] | None, room: int = 0
    ) -> "Memory":
        target, checked = pair.target, pair.checked
        own = np.ones(len(target), bool) if pair.ages is None else pair.ages == OWN
        room, answered = room_for(int(own.sum()), room), checked.rows if checked else np.empty(0, int)
        rows = past_rows(own, answered, room)
        names, kept = [*pair.classes, *pair.new_classes, UNKNOWN_NAME], source_rows(task.labels)
        predicted, groups = (values.cpu().numpy()[rows] for values in (predictions.prediction, predictions.group + 1))
        answers = [
            replace(answer, path=target.file(row), digest=bytes(target.digests[row]))
            for row, answer in zip(answered.tolist(), checked.answers if checked else (), strict=True)
        ]
        standing = predictions.checked.cpu().numpy()[answered] if predictions.checked is not None else answered < 0
        store = target.domains[0].store
        return cls(
            Remembered.of(pair.source, task.source, kept, [pair.source.labels[row] for row in kept]),
            Remembered.of(target, task.target, rows, [names[number] for number in predicted]),
            groups.tolist(),
            own[rows].tolist(),
            list(task.source.parts),
            room,
            answers,
            frozenset(map(bytes, target.digests[answered[~standing]])),
            str(store.path.resolve()) if isinstance(store, Store) and own[rows].sum() < own.sum() else None,
            pair.table
            if pair.table is None or pair.table.given
            else replace(pair.table, classes=[], values=pair.table.values[:0]),
            vocabulary,
        )

    def standing(self) -> dict[bytes, str]:
        """The label of each image whose answer stands."""
        return {row.digest: row.label for row in self.answers if row.digest and row.digest not in self.yielded}

    def kept_rows(self, run: Path) -> list[CheckedRow]:
        """The answers, as a later run takes them: before any file, and with no class's name in doubt."""
        return [
            replace(row, where=f"{run}'s answers", label=row.label if row.label == UNKNOWN_NAME else NEW + row.label)
            for row in self.answers
        ]

    def write(self, run: Path) -> list[str]:
        tensors, notes = dict[str, Tensor](), dict[str, Any]()
        for role, images in (("source", self.source), ("past", self.past)):
            # In half precision. Imported features may be too large or too small for it, so each row has a scale.
            scales = np.abs(images.features).max(1, keepdims=True).clip(1e-30)
            arrays = {
                "features": (images.features / scales).astype(np.float16),
                "scales": scales,
                "digests": images.digests,
            }
            tensors |= {f"{role}.{name}": torch.from_numpy(values) for name, values in arrays.items()}
            notes[role] = {"files": images.files, "labels": images.labels}
        sets = {known: place for place, known in enumerate(dict.fromkeys(row.known for row in self.answers))}
        notes["classes_then"] = [sorted((known or frozenset()) - {UNKNOWN_NAME}) for known in sets]
        notes["answers"] = [
            {"file": row.path, "digest": (row.digest or b"").hex(), "label": row.label, "sample": row.sample}
            | {"target": row.target, "classes_then": sets[row.known], "yielded": row.digest in self.yielded}
            for row in self.answers
        ]
        notes |= {name: getattr(self, name) for name in ("groups", "latest", "parts", "room", "store", "vocabulary")}
        if table := self.table:
            tensors["table"] = torch.from_numpy(table.values)
            notes["table"] = {
                "path": str(table.path),
                "classes": table.classes,
                "attributes": table.attributes,
                "given": table.given,
            }
        files.write_tensors(run / run_files.MEMORY, tensors)
        files.write_json(run / run_files.MEMORY_NOTES, notes)
        return [run_files.MEMORY, run_files.MEMORY_NOTES]

    @classmethod
    def read(cls, run: Path, record: RunRecord) -> "Memory | None":
        """None for an end-to-end run, and for one of a format before 4."""
        if run_files.MEMORY not in integrity.written(record):
            return None
        tensors = files.read_tensors(integrity.require_whole(run, record, run_files.MEMORY))
        notes = files.read_json(integrity.require_whole(run, record, run_files.MEMORY_NOTES))
        source, past = (
            Remembered(
                (tensors[f"{role}.features"].float() * tensors[f"{role}.scales"]).numpy(),
                tensors[f"{role}.digests"].numpy(),
                **notes[role],
            )
            for role in ("source", "past")
        )
        sets = list(map(frozenset, notes["classes_then"]))
        answers = [
            CheckedRow(
                "",
                row["file"],
                row["label"],
                row["sample"],
                -1,
                bytes.fromhex(row["digest"]),
                row["target"],
                known=sets[row["classes_then"]],
            )
            for row in notes["answers"]
        ]
        yielded = frozenset(bytes.fromhex(row["digest"]) for row in notes["answers"] if row["yielded"])
        saved = notes.get("table")
        table = saved and AttributeTable(**saved | {"path": Path(saved["path"]), "values": tensors["table"].numpy()})
        parts = [(final, middle) for final, middle in notes["parts"]]
        return cls(
            source,
            past,
            notes["groups"],
            notes["latest"],
            parts,
            notes["room"],
            answers,
            yielded,
            notes["store"],
            table,
            notes["vocabulary"],
        )


def room_for(images: int, before: int = 0) -> int:
    return min(MOST_IMAGES, max(before, _LEAST_ROOM, _TARGETS * images))


def source_rows(labels: Tensor) -> np.ndarray:
    """As many of each class as fit, where a small class leaves its room to the others."""
    places = place_in_class(labels).cpu().numpy()
    fitting = int(np.searchsorted(np.bincount(places).cumsum(), MOST_IMAGES, "right"))
    return np.flatnonzero(places < max(_LEAST_A_CLASS, fitting))


def past_rows(own: np.ndarray, answered: np.ndarray, room: int) -> np.ndarray:
    """Rows are in the order of their digests, so evenly spaced ones are a fair sample."""
    rows = [answered]
    for part in (own, ~own):
        free = np.setdiff1d(np.flatnonzero(part), answered)
        count = min(room, len(free))
        rows.append(free[np.arange(count) * len(free) // max(1, count)])
        room -= count
    return np.sort(np.concatenate(rows))
