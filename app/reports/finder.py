"""The data behind a report's search: a column for each thing that it says of an image."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..heads.core.features import evenly
from ..runs.samples import Nearest
from ..runs.table import STATUSES, PredictionTable

MOST_LISTED = 200_000
_MOST_SOURCE_PICTURES = 900


@dataclass(frozen=True)
class Finder:
    """`rows` are the images that the page lists, and `nearest` the numbers of their nearest source images."""

    rows: np.ndarray
    nearest: np.ndarray

    @classmethod
    def of(cls, table: PredictionTable, stored: Nearest) -> "Finder":
        """Of too large a target, it lists the fair sample that the run was fitted on."""
        count = len(table.paths)
        nearest = np.full((len(table.paths), 0), -1, np.int32)
        rows = np.arange(count)
        if stored.keys is not None and stored.of_target is not None:
            known = table.rows_of(stored.keys.numpy())
            nearest = np.full((count, stored.of_target.shape[1]), -1, np.int32)
            nearest[known] = stored.of_target.numpy()
            rows = rows if count <= MOST_LISTED else np.sort(known)
        return cls(rows[evenly(len(rows), MOST_LISTED).numpy()], nearest)

    def sources_to_picture(self, pictured: Sequence[int]) -> list[int]:
        """Those beside the pictured images come first, and then those that are most often the nearest."""
        first = Counter(self.nearest[list(pictured)].ravel().tolist()).most_common()
        others = Counter(self.nearest[self.rows].ravel().tolist()).most_common()
        return [number for number in dict(first + others) if number >= 0][:_MOST_SOURCE_PICTURES]

    def data(self, table: PredictionTable, stored: Nearest) -> dict[str, Any]:
        rows = self.rows
        folders = dict[str, int]()
        split = [table.paths[row].rpartition("/") for row in rows.tolist()]
        as_they_are = ("prediction", "closest", "runner_up", "group", "status")
        columns = {name: getattr(table, name)[rows].tolist() for name in as_they_are}
        columns |= {
            "folder": [folders.setdefault(folder + slash, len(folders)) for folder, slash, _ in split],
            "file": [name for _, _, name in split],
            "score": table.unknown_score[rows].tolist(),
            "confidence": table.confidence[rows].tolist(),
            "label": table.label[rows].tolist() if table.label_names else [],
            "nearest": self.nearest[rows].ravel().tolist(),
        }
        sources = zip(stored.images.paths, stored.classes.tolist(), strict=True)
        return columns | {
            "folders": list(folders),
            "names": table.names,
            "source_classes": table.source_classes,
            "labels": table.label_names,
            "statuses": STATUSES,
            "sources": [[os.path.basename(file), number] for file, number in sources],
            "each": self.nearest.shape[1],
        }
