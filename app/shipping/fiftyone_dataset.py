"""A run's target as a FiftyOne data set."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..extract.errors import InputError, from_extra
from ..extract.files.file_kinds import split_box
from ..runs import integrity
from ..runs.stored import StoredRun
from ..system import run_files

_FIELDS = ("path", "closest", "runner_up", "unknown_score", "group", "group_name", "status", "annotation_id")


def as_dataset(run: StoredRun, rows: Sequence[Mapping[str, Any]], root: Path, name: str | None) -> Any:
    """A box is a sample of its whole image. The map has the few thousand images whose embeddings the run keeps."""
    os.environ.setdefault("FIFTYONE_DO_NOT_TRACK", "true")
    fiftyone = from_extra("fiftyone", "A FiftyOne data set", "fiftyone")
    images = [split_box(root / row["path"])[0] for row in rows]
    if not any(image.is_file() for image in images):
        raise InputError(
            f"FiftyOne shows only files on disk, and the target's are not under {root}. Give their folder with "
            "`root=`, after unpacking it if it is an archive."
        )
    on_the_map = _map(run)
    places = [on_the_map.get(key) for key in integrity.path_keys(row["path"] for row in rows).tolist()]
    samples = []
    for row, image, label, place in zip(rows, images, run.table.true_labels(), places, strict=True):
        fields = {key: row[key] for key in _FIELDS if row.get(key) is not None}
        # In some stored runs the confidence is that in the closest class, which says nothing of any other answer.
        confidence = row["confidence"] if row["prediction"] == row["closest"] else None
        fields["prediction"] = fiftyone.Classification(label=row["prediction"], confidence=confidence)
        fields |= {"ground_truth": fiftyone.Classification(label=label)} if label else {}
        fields |= {"map": place} if place else {}
        samples.append(fiftyone.Sample(filepath=str(image), **fields))
    dataset = fiftyone.Dataset(name)
    ids = dataset.add_samples(samples, progress=False)
    if points := {sample: np.array(place) for sample, place in zip(ids, places, strict=True) if place}:
        brain = from_extra("fiftyone", "The map", "fiftyone.brain")
        brain.compute_visualization(dataset.select(list(points)), points=points, brain_key="map")
    return dataset


def _map(run: StoredRun) -> dict[int, list[float]]:
    from ..pages.charts import map_places

    if not run.is_whole(run_files.SAMPLE):
        return {}
    sample = run.tensors(run_files.SAMPLE)
    rows = sample["embedding"].numpy()
    places = map_places({"source": rows[:0], "target": rows})[1].tolist() if len(rows) > 3 else []
    return dict(zip(sample["paths"].tolist(), places, strict=False))
