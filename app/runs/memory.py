"""What a run remembers, so that it can be updated without its images: features of both domains.

It is bounded, apart from the answered images. The latest target comes first, and older images fill the rest.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..domains.class_names import UNKNOWN_NAME
from ..extract.images import ImageSet, Origin
from ..extract.stores.provenance import Provenance
from ..heads.core.features import Features, Task, evenly
from ..heads.core.linear import class_means, place_in_class
from ..retrieval.sums import sums_by
from ..system import files, run_files
from ..tasks.attribute_tables import AttributeTable
from ..tasks.pair import DomainPair
from .integrity import RunFiles

MOST_IMAGES = 4096  # Of each domain. That is some tens of megabytes in half precision.
_LEAST_A_CLASS = 8  # Source images, however many classes there are.
_MOVES = 5  # Of a class towards its mean. Each makes up for most of what the one before lost by stopping at zero.
_TARGETS = 3  # There is room for so many times the largest target so far,
_LEAST_ROOM = 300  # or for so many images.


@dataclass(frozen=True)
class Memory:
    """The `past` are images of the targets so far, and their labels are what the run predicted for them.

    For each of those, `groups` has its group or 0, and `latest` whether it is of the run's own target.
    """

    source: ImageSet
    past: ImageSet
    groups: np.ndarray
    latest: np.ndarray
    room: int
    table: AttributeTable | None
    vocabulary: list[str] | None

    @classmethod
    def take(
        cls,
        pair: DomainPair,
        task: Task,
        prediction: np.ndarray,
        groups: np.ndarray,
        vocabulary: list[str] | None,
        room: int = 0,
    ) -> "Memory":
        """`prediction` and `groups` are those of the pair's `targets`, and `room` is that of the run's parent."""
        latest = pair.targets.origin_of == 0
        room = min(MOST_IMAGES, max(room, _LEAST_ROOM, _TARGETS * len(pair.target)))
        answered = pair.checked.rows.numpy() if pair.checked else np.empty(0, int)
        rows = _past_rows(latest, answered, room)
        names = np.array([*pair.classes, *pair.new_classes, UNKNOWN_NAME], object)
        table = pair.table
        if table and not table.given:  # Text fills a bare list in again.
            table = replace(table, classes=[], values=table.values[:0])
        of_the_source = source_rows(task.labels)
        source_features = _moved_to_their_class_means(task, of_the_source)
        source = _held(pair.source, task.source, of_the_source, source_features)
        past_features = task.target.take(torch.from_numpy(rows).to(task.target.device))
        past = _held(pair.targets, task.target, rows, past_features)
        return cls(
            source=source,
            past=past.relabelled(names[prediction[rows]].tolist()),
            groups=groups[rows],
            latest=latest[rows],
            room=room,
            table=table,
            vocabulary=vocabulary,
        )

    def write(self, run: Path) -> None:
        tensors = dict[str, np.ndarray]()
        notes: dict[str, Any] = {
            "groups": self.groups.tolist(),
            "latest": self.latest.tolist(),
            "room": self.room,
            "parts": self.source.origin.parts,
            "vocabulary": self.vocabulary,
        }
        for role, images in (("source", self.source), ("past", self.past)):
            # In half precision. Imported features may be too large or too small for it, so each row has a scale.
            features = held_features(images)
            scales = np.abs(features).max(1, keepdims=True).clip(1e-30)
            tensors[f"{role}.features"] = (features / scales).astype(np.float16)
            tensors[f"{role}.scales"] = scales
            tensors[f"{role}.digests"] = images.digests
            notes[role] = {"files": images.paths, "labels": images.labels}
        if self.table:
            tensors["table"] = self.table.values
            notes["table"] = {
                "classes": self.table.classes,
                "attributes": self.table.attributes,
                "given": self.table.given,
                "path": str(self.table.path),
            }
        files.write_tensors(run / run_files.MEMORY, {name: torch.from_numpy(array) for name, array in tensors.items()})
        files.write_json(run / run_files.MEMORY_NOTES, notes)

    @classmethod
    def read(cls, run: RunFiles, provenance: Provenance | None) -> "Memory":
        tensors = run.tensors(run_files.MEMORY)
        notes = run.json(run_files.MEMORY_NOTES)
        parts = [(final, middle) for final, middle in notes["parts"]]
        root = Path() if provenance else None
        like = Origin(run.path, root, imported=provenance is None, provenance=provenance, parts=parts)

        def images(role: str) -> ImageSet:
            features = (tensors[f"{role}.features"].float() * tensors[f"{role}.scales"]).numpy()
            origin = replace(like, held={1: features[:, None]})
            return ImageSet.of(origin, notes[role]["files"], notes[role]["labels"], tensors[f"{role}.digests"].numpy())

        table = None
        if saved := notes.get("table"):
            table = AttributeTable(
                path=Path(saved["path"]),
                classes=saved["classes"],
                attributes=saved["attributes"],
                values=tensors["table"].numpy(),
                given=saved["given"],
            )
        groups = np.array(notes["groups"], int)
        latest = np.array(notes["latest"], bool)
        return cls(images("source"), images("past"), groups, latest, notes["room"], table, notes["vocabulary"])


def held_features(images: ImageSet) -> np.ndarray:
    """The features of remembered images, as (images, final + middle)."""
    return images.origin.features(1)[images.rows, 0]


def _held(images: ImageSet, features: Features, rows: np.ndarray, values: Tensor) -> ImageSet:
    """Some of the images by their whole paths, with these (rows, dimension) `values` as their features."""
    first = images.origin
    kept = images.only(rows)
    origin = Origin(
        path=first.path,
        root=None if first.imported else Path(),
        imported=first.imported,
        provenance=first.provenance,
        parts=features.parts or [(features.dimension, 0)],
        held={1: values[:, None].cpu().numpy()},
    )
    paths = [str(kept.file(image)) for image in range(len(kept))]
    return ImageSet.of(origin, paths, kept.labels, kept.digests)


def source_rows(labels: Tensor) -> np.ndarray:
    """The source rows to remember: as many of each class as fit. A small class leaves its room to the others."""
    places = place_in_class(labels).cpu().numpy()
    images_with_so_many_a_class = np.bincount(places).cumsum()
    fitting = int(np.searchsorted(images_with_so_many_a_class, MOST_IMAGES, "right"))
    return np.flatnonzero(places < max(_LEAST_A_CLASS, fitting))


def _moved_to_their_class_means(task: Task, rows: np.ndarray) -> Tensor:
    """The features of some source rows, moved so that each class has the mean of all its images.

    A few images show well enough how a class varies, but not where it lies. Features that are never negative are moved
    as their roots and stay so, since that is how the default head reads them.
    """
    numbers = torch.from_numpy(rows).to(task.source.device)
    features = task.source.take(numbers)
    labels = task.labels[numbers]
    if len(rows) == task.source.rows:
        return features
    rooted = features.amin(0) >= 0

    def as_read(values: Tensor) -> Tensor:
        return torch.where(rooted, values.clamp_min(0).sqrt(), values)

    with torch.no_grad():
        blocks = task.source.blocks()
        sums = sum(sums_by(task.labels[at], as_read(block[:, 0]), task.classes) for at, block in blocks)
    means = sums / torch.bincount(task.labels)[:, None]
    moved = as_read(features)
    for _ in range(_MOVES):
        moved = moved + (means - class_means(moved, labels, task.classes))[labels]
        moved = torch.where(rooted, moved.clamp_min(0), moved)
    return torch.where(rooted, moved.square(), moved)


def _past_rows(latest: np.ndarray, answered: np.ndarray, room: int) -> np.ndarray:
    """The answered images, and a fair sample of the others."""
    rows = [answered]
    for part in (latest, ~latest):
        free = np.setdiff1d(np.flatnonzero(part), answered)
        sample = free[evenly(len(free), room).numpy()]
        rows.append(sample)
        room -= len(sample)
    return np.sort(np.concatenate(rows))
