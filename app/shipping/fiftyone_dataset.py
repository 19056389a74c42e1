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
_FEWEST_MAPPED = 4  # With fewer images, t-SNE's perplexity would be under 1.


def as_dataset(run: StoredRun, rows: Sequence[Mapping[str, Any]], root: Path, name: str | None) -> Any:
    """Make a data set with a sample for each row. A box's sample shows its whole image."""
    os.environ.setdefault("FIFTYONE_DO_NOT_TRACK", "true")
    fiftyone = from_extra("fiftyone", "A FiftyOne data set", "fiftyone")
    images = [split_box(root / row["path"])[0] for row in rows]
    if not any(image.is_file() for image in images):
        raise InputError(
            f"FiftyOne shows only files on disk, and the target's are not under {root}. Give their folder with "
            "`root=`, after unpacking it if it is an archive."
        )

    place_of_key = _map(run)
    keys = integrity.path_keys(row["path"] for row in rows).tolist()
    places = [place_of_key.get(key) for key in keys]
    samples = [
        _sample(fiftyone, row, image, label, place)
        for row, image, label, place in zip(rows, images, run.table.true_labels(), places, strict=True)
    ]
    dataset = fiftyone.Dataset(name)
    ids = dataset.add_samples(samples, progress=False)

    points = {sample_id: np.array(place) for sample_id, place in zip(ids, places, strict=True) if place}
    if points:
        brain = from_extra("fiftyone", "The map", "fiftyone.brain")
        brain.compute_visualization(dataset.select(list(points)), points=points, brain_key="map")
    return dataset


def _sample(fiftyone: Any, row: Mapping[str, Any], image: Path, label: str, place: list[float] | None) -> Any:
    fields = {key: row[key] for key in _FIELDS if row.get(key) is not None}
    # In some stored runs the confidence is that in the closest class, which says nothing of any other answer.
    confidence = row["confidence"] if row["prediction"] == row["closest"] else None
    fields["prediction"] = fiftyone.Classification(label=row["prediction"], confidence=confidence)
    if label:
        fields["ground_truth"] = fiftyone.Classification(label=label)
    if place:
        fields["map"] = place
    return fiftyone.Sample(filepath=str(image), **fields)


def _map(run: StoredRun) -> dict[int, list[float]]:
    """Where t-SNE puts each of the few thousand images whose embeddings the run keeps, by the key of its path."""
    from ..pages.charts import map_places

    if not run.is_whole(run_files.SAMPLE):
        return {}
    sample = run.tensors(run_files.SAMPLE)
    embeddings = sample["embedding"].numpy()
    if len(embeddings) < _FEWEST_MAPPED:
        return {}
    _, places = map_places({"source": embeddings[:0], "target": embeddings})
    return dict(zip(sample["paths"].tolist(), places.tolist(), strict=True))
