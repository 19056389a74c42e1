"""What a run of an earlier format keeps in another form, or lacks. Each function gives it as it is today.

Format 5 has another corrector. It lacks what its head found before any answer, and the scarcity in the review's sample.
Format 4 also lacks answers.json and the lineage, and an end-to-end run's memory.
Format 2 also lacks every run's memory, and the nearest source images.
Format 1 also lacks checksums, the target's digests, the review's sample and the examples.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...answers.lineage import Ancestor
from ...backbones.options import ImageOptions
from ...extract.errors import InputError
from ...extract.images import ImageSet, Origin, Picture
from ...extract.inputs.label_choice import LabelChoice
from ...heads.core.features import UNCHECKED
from ...heads.core.metrics import UNKNOWN
from ...heads.model.model import Model
from ...pages.thumbnails import source_key
from ...system import run_files
from ...tasks.features import features_of
from ...tasks.pair import DomainPair
from ...tasks.selection import select_source
from ...tasks.splits import Split
from ..integrity import RunFiles, path_keys
from ..memory import Memory
from ..record import RunRecord
from ..reopening import as_it_was_read, reopened_domain
from ..samples import EXAMPLES_A_CLASS, Nearest, review_sample, source_pictures
from ..table import PredictionTable
from .auto import renamed_state

_WITH_LABELS = LabelChoice(boxes=False)  # A run without a memory took a folder's images whole.


def migrated_tensors(record: RunRecord, file: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of one of a run's files, with today's names and with those that it lacks."""
    if file == run_files.MODEL:
        return _migrated_state(record, tensors)
    if file == run_files.MAP:
        return {"target_paths": torch.empty(0, dtype=torch.long)} | tensors
    if file == run_files.SAMPLE and record.format_version <= 5:
        return tensors | {"scarcity": torch.ones_like(tensors["doubt"])}
    return tensors


def _migrated_state(record: RunRecord, state: dict[str, Tensor]) -> dict[str, Tensor]:
    if "head.anchors.bandwidth" in state:  # Recovery once had no centre.
        state = {"head.centre": torch.zeros(())} | state
    if record.format_version > 4:
        return state
    if record.method == "auto":
        return renamed_state(state)
    if "head.projection.centre" in state:  # Both domains once had the same.
        return {"head.projection.source_centre": state["head.projection.centre"]} | state
    return state


def migrated_thumbnails(
    record: RunRecord, kept: dict[str, str], examples: Callable[[], Mapping[str, Sequence[Picture]]]
) -> dict[str, str]:
    """Up to format 4, an example's thumbnail may be kept by its place in its class."""
    if record.format_version > 4:
        return kept
    by_content = dict(kept)
    for name, pictures in examples().items():
        for place, picture in enumerate(pictures):
            thumbnail = kept.get(f"\0{name}\0{place}")
            if thumbnail:
                by_content.setdefault(source_key(picture), thumbnail)
    return by_content


def predictions_as_written(record: RunRecord, table: PredictionTable, checked_labels: np.ndarray) -> np.ndarray:
    """The table's predictions before anyone edited them. They follow from its other columns and from the answers."""
    if record.cut is None:
        reject = record.settings["reject"]
        rejects_all = reject != "never" and float(reject) > 0.5
        unknown = np.full(len(table.paths), rejects_all)
    else:
        too_close_to_tell = np.isclose(table.unknown_score, record.cut, rtol=1e-5)  # The table has six digits.
        unknown = np.where(too_close_to_tell, table.prediction == UNKNOWN, table.unknown_score > record.cut)
    unaided = np.where(unknown, UNKNOWN, table.closest)
    return np.where(checked_labels == UNCHECKED, unaided, checked_labels)


def records_its_lineage(record: RunRecord) -> bool:
    return record.format_version > 4


def lineage_from_folders(
    run: RunFiles, itself: Ancestor, lineage_of: Callable[[Path], list[Ancestor]]
) -> list[Ancestor]:
    """Up to format 4, a run's ancestors are only known while their folders are where they were."""
    if run.is_whole(run_files.MEMORY_NOTES):
        store = run.json(run_files.MEMORY_NOTES)["store"]
        if store:
            itself = replace(itself, places=[store, *itself.places])
    with suppress(InputError, RecursionError):
        if run.record.changes:
            return [*lineage_of(Path(run.record.changes.parent)), itself]
    return [itself]


def source_from_images(run: RunFiles, like: Origin, options: ImageOptions) -> ImageSet:
    """The source of a run without a memory, with features `like` its own. Its images must be at hand."""
    record = run.record
    if record.attributes and record.method == "recovery":
        raise InputError(f"{run.path} did not keep its table of attributes. Adapt once more, and update that run.")
    numbers = range(len(record.source.domains))
    sources = [reopened_domain(record.source, number, like, options, _WITH_LABELS) for number in numbers]
    source = select_source(sources, Split())
    source = source.relabelled([label if label in record.classes else None for label in source.labels])
    if sorted(set(source.labels)) != record.classes:
        raise InputError(f"{record.source.domains[0]} no longer has the classes of {run.path}. Adapt again.")
    return source


def memory_from_images(record: RunRecord, table: PredictionTable, pair: DomainPair, device: torch.device) -> Memory:
    """What the run would have remembered of its `pair`."""
    rows = table.rows_of(path_keys(pair.target.paths))
    numbers = {name: number for number, name in enumerate([*pair.classes, *pair.new_classes])}
    in_the_pair = np.array([numbers.get(name, UNKNOWN) for name in record.class_names] + [UNKNOWN])
    prediction = in_the_pair[table.prediction[rows]]
    groups = table.group[rows].clip(0)
    task = pair.cached_task(1, device, middle=record.method == "auto")
    return Memory.take(pair, task, prediction, groups, vocabulary=None)


def review_sample_from_images(record: RunRecord, model: Model, target: ImageSet) -> dict[str, Tensor]:
    scores = model.score_all(features_of(target, 1, model.head.device))
    keys = torch.from_numpy(path_keys(target.paths))
    return review_sample(keys, model.decide(scores), len(record.class_names))


def examples_from_images(record: RunRecord) -> dict[str, list[Picture]]:
    """The first images of each class that the source lists, or none if it is not at hand."""
    examples: dict[str, list[Picture]] = {name: [] for name in record.classes}
    with suppress(InputError):
        source = as_it_was_read(record.source.domains[0], record.source.root, _WITH_LABELS).as_files()
        for image, label in enumerate(source.labels):
            if label in examples and len(examples[label]) < EXAMPLES_A_CLASS:
                examples[label].append(source.picture(image))
    return examples


def nearest_from_examples(run: RunFiles, examples: Mapping[str, Sequence[Picture]]) -> Nearest:
    """The examples take the place of the nearest source images. They have no embedding."""
    labels = []
    paths = []
    digests = []
    for name, pictures in examples.items():
        for file, digest in pictures:
            labels.append(name)
            paths.append(str(file))
            digests.append(digest.hex() if digest else "")
    classes = torch.tensor([run.record.classes.index(label) for label in labels], dtype=torch.long)
    return Nearest(source_pictures(run.path, paths, labels, digests), classes)
