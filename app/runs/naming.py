"""Naming a finished run's groups from a few images of each, whatever its own backbone was."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..backbones.text_cache import TextCache
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.files.decoding import is_at_hand
from ..heads.core.words import Words
from ..heads.model.naming import best_names
from ..system import files, run_files
from ..system.devices import for_heads
from ..system.progress import progress_bar
from ..system.run_files import read_saved
from ..tasks.wording import embed_words
from . import integrity
from .groups import name_note
from .predictions import COLUMNS, Row, has_boxes, write_predictions
from .record import GroupName
from .stored import StoredRun

_IMAGES = 100  # In all, unless there are too many groups for that. Two cores embed four a second.
_LEAST_A_GROUP = 2
_MOST_A_GROUP = 8
_MOST_GROUPS = 500
_KNOWN = 12  # Other images, which show what the whole domain looks like.


def group_names(
    run: StoredRun, rows: Sequence[Row], root: Path, reader: Extractor, vocabulary: list[str] | None
) -> dict[int, GroupName]:
    """For each of the largest groups, what its note says of its name."""
    shown = _images_to_show(rows)
    groups = [group for group in shown if group is not None]
    if not groups:
        return {}
    if not any(is_at_hand(root / path) for path in chain(*shown.values())):
        raise InputError(f"The target's images are no longer under {root}. Give their folder with `root=`.")
    wording = embed_words(TextCache(reader.provenance, for_heads(reader.device)), [], vocabulary)
    images = _embeddings(run, shown, root, reader, wording.words)
    seen = [group for group in groups if group in images]
    if not seen:
        raise InputError(f"The images under {root} are not those of the run. Give their folder with `root=`.")
    mean_image = torch.cat(list(images.values())).mean(0)
    named = best_names(wording.words, [images[group] for group in seen], mean_image)
    return {group: name_note(name, wording.vocabulary) for group, name in zip(seen, named, strict=True)}


def _images_to_show(rows: Sequence[Row]) -> dict[int | None, list[str]]:
    """A fair sample of each group's paths, and last, under None, some of the known images'."""
    members = defaultdict(list)
    for place in np.argsort(integrity.path_keys(row["path"] for row in rows)).tolist():
        members[rows[place]["group"]].append(rows[place]["path"])
    groups = sorted(number for number in members if number)[:_MOST_GROUPS]
    if not groups:
        return {}
    each = min(_MOST_A_GROUP, max(_LEAST_A_GROUP, _IMAGES // len(groups)))
    shown: dict[int | None, list[str]] = {group: members[group][:each] for group in groups}
    shown[None] = members[None][:_KNOWN]
    return shown


def _embeddings(
    run: StoredRun, shown: Mapping[int | None, list[str]], root: Path, reader: Extractor, words: Words
) -> dict[int | None, Tensor]:
    """Each group's readable images, in the space that the reader shares with text."""
    paths = list(chain(*shown.values()))
    groups = [group for group, of_the_group in shown.items() for _ in of_the_group]
    embeddings = defaultdict(list)
    with progress_bar("Looking at the groups", "images") as progress:
        results = reader.encode(run.images(paths, root).pictures())
        for done, (group, result) in enumerate(zip(groups, results, strict=True), 1):
            if isinstance(result, np.ndarray):
                features = torch.from_numpy(result).to(words.vocabulary.device)
                embeddings[group].append(words.joint(features))
            progress(done, len(paths))
    return {group: torch.cat(parts) for group, parts in embeddings.items()}


def store_names(run: StoredRun, rows: Sequence[Row], names: Mapping[int, GroupName]) -> None:
    """Write the names into predictions.csv and run.json, which keeps its format. Nothing else in them changes."""
    saved = read_saved(run.path)
    for note in saved["groups"]:
        note |= names.get(note["group"], GroupName(words=[], guess=False))
    best = {group: name["words"][0] for group, name in names.items() if name["words"]}
    named = (row | {"group_name": best.get(row["group"])} for row in rows)
    with run_files.staging(run.path) as staged:
        cells = ([row[column] for column in COLUMNS] for row in named)
        write_predictions(staged / run_files.PREDICTIONS, cells, has_boxes([rows[0]["path"]]))
        if saved.get("files"):
            saved["files"] |= integrity.checksums(staged, [run_files.PREDICTIONS])
        files.write_json(staged / run_files.RECORD, saved)
