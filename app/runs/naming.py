"""Naming a finished run's groups from a few images of each, whatever its own backbone was."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from ..backbones.text_cache import TextCache
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.files.decoding import is_at_hand
from ..heads.model.naming import best_names
from ..system import files, run_files
from ..system.devices import for_heads
from ..system.progress import progress_bar
from ..system.run_files import read_saved
from ..tasks.wording import embedded
from . import integrity
from .groups import name_note
from .predictions import COLUMNS, Row, has_boxes, write_predictions
from .record import GroupName
from .stored import StoredRun

_IMAGES = 100  # In all, unless there are too many groups for that. Two cores embed four a second.
_LEAST = 2
_MOST = 8
_MOST_GROUPS = 500
_KNOWN = 12  # Other images, which show what the whole domain looks like.


def group_names(
    run: StoredRun, rows: Sequence[Row], root: Path, reader: Extractor, vocabulary: list[str] | None
) -> dict[int, GroupName]:
    """For each of the largest groups, what its note says of its name."""
    members = defaultdict(list)
    for place in np.argsort(integrity.path_keys(row["path"] for row in rows)).tolist():
        members[rows[place]["group"]].append(rows[place]["path"])
    groups = sorted(number for number in members if number)[:_MOST_GROUPS]
    if not groups:
        return {}
    each = min(_MOST, max(_LEAST, _IMAGES // len(groups)))
    wanted = [(group, path) for group in groups for path in members[group][:each]]
    wanted += [(None, path) for path in members[None][:_KNOWN]]
    if not any(is_at_hand(root / path) for _, path in wanted):
        raise InputError(f"The target's images are no longer under {root}. Give their folder with `root=`.")
    wording = embedded(TextCache(reader.provenance, for_heads(reader.device)), [], vocabulary)
    pictures = run.images([path for _, path in wanted], root).pictures()
    embeddings = defaultdict(list)
    with progress_bar("Looking at the groups", "images") as progress:
        features = reader.encode(pictures)
        for done, ((group, _), result) in enumerate(zip(wanted, features, strict=True), 1):
            if isinstance(result, np.ndarray):
                embeddings[group].append(
                    wording.words.joint(torch.from_numpy(result).to(wording.words.vocabulary.device))
                )
            progress(done, len(wanted))
    images = {group: torch.cat(parts) for group, parts in embeddings.items()}
    if not (seen := [group for group in groups if group in images]):
        raise InputError(f"The images under {root} are not those of the run. Give their folder with `root=`.")
    named = best_names(wording.words, [images[group] for group in seen], torch.cat([*images.values()]).mean(0))
    return {group: name_note(name, wording.vocabulary) for group, name in zip(seen, named, strict=True)}


def store_names(run: StoredRun, rows: Sequence[Row], names: Mapping[int, GroupName]) -> None:
    """Into predictions.csv and run.json, which keeps its format. Nothing else in them changes."""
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
