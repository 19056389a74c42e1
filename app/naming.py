"""Naming a finished run's groups from a few images of each, whatever its own backbone was."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .backbones.text_cache import TextCache
from .extract.errors import InputError
from .extract.extraction.extractor import Extractor
from .extract.files.decoding import is_at_hand
from .extract.inference.encoder import Request
from .formats import files, run_files
from .formats.run_record import GroupName, RunRecord
from .heads.model.naming import best_names
from .runs import integrity
from .runs.groups import name_note
from .runs.predictions import COLUMNS, has_boxes, write_predictions
from .system.devices import for_heads
from .system.progress import progress_bar
from .tasks.wording import embedded

_IMAGES = 100  # In all, unless there are too many groups for that. Two cores embed four a second.
_LEAST, _MOST, _MOST_GROUPS = 2, 8, 500
_KNOWN = 12  # Other images, which show what the whole domain looks like.
Row = Mapping[str, Any]


def group_names(
    run: Path,
    record: RunRecord,
    rows: Sequence[Row],
    root: Path,
    reader: Extractor,
    vocabulary: list[str] | None,
) -> dict[int, GroupName]:
    """For each of the largest groups, what its note says of its name."""
    members = defaultdict(list)
    for row in sorted(rows, key=lambda row: integrity.path_key(row["path"])):
        members[row["group"]].append(row["path"])
    groups = sorted(number for number in members if number)[:_MOST_GROUPS]
    if not groups:
        return {}
    each = min(_MOST, max(_LEAST, _IMAGES // len(groups)))
    wanted = [(group, path) for group in groups for path in members[group][:each]]
    wanted += [(None, path) for path in members[None][:_KNOWN]]
    if not any(is_at_hand(root / path) for _, path in wanted):
        raise InputError(f"The target's images are no longer under {root}. Give their folder with `root=`.")
    wording = embedded(TextCache(reader.provenance, for_heads(reader.device)), [], vocabulary)
    digests, found = integrity.digests_of(run, record, [path for _, path in wanted]), defaultdict(list)
    with progress_bar("Looking at the groups", "images") as progress:
        features = reader.encoder.encode(Request(root / path, digests[path], [0]) for _, path in wanted)
        for done, ((group, _), result) in enumerate(zip(wanted, features, strict=True), 1):
            if isinstance(result, np.ndarray):
                found[group].append(wording.words.joint(torch.from_numpy(result).to(wording.words.vocabulary.device)))
            progress(done, len(wanted))
    images = {group: torch.cat(parts) for group, parts in found.items()}
    if not (seen := [group for group in groups if group in images]):
        raise InputError(f"The images under {root} are not those of the run. Give their folder with `root=`.")
    named = best_names(wording.words, [images[group] for group in seen], torch.cat([*images.values()]).mean(0))
    return {group: name_note(found, wording.vocabulary) for group, found in zip(seen, named, strict=True)}


def store_names(run: Path, record: RunRecord, rows: Sequence[Row], names: Mapping[int, GroupName]) -> RunRecord:
    """Into predictions.csv and run.json. Nothing else in them changes."""
    nameless, groups = GroupName(words=[], guess=False), [note.copy() for note in record.groups]
    for note in groups:
        name = names.get(note["group"], nameless)
        note["words"], note["guess"] = name["words"], name["guess"]
    named = ({**row, "group_name": next(iter(names.get(row["group"], nameless)["words"]), None)} for row in rows)
    staged = run / f".{run_files.PREDICTIONS}.named"
    write_predictions(staged, ([row[column] for column in COLUMNS] for row in named), has_boxes([rows[0]["path"]]))
    # The record first accepts both tables, so that the run is whole wherever this is killed.
    before, after = ({run_files.PREDICTIONS: files.checksum(file)} for file in (run / run_files.PREDICTIONS, staged))
    record = replace(record, groups=groups, files=record.files and record.files | after, replacing=None)
    replace(record, replacing=before).write(run)
    staged.replace(run / run_files.PREDICTIONS)
    record.write(run)
    return record
