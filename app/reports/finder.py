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

# Both bound the size of the page, which is one file.
MOST_LISTED = 200_000
_MOST_SOURCE_PICTURES = 900


@dataclass(frozen=True)
class Finder:
    """The images that the page can find."""

    rows: np.ndarray  # Their rows in the table, in order.
    nearest: np.ndarray  # (all rows, neighbours): the numbers of the nearest source images, or -1.

    @classmethod
    def of(cls, table: PredictionTable, stored: Nearest) -> "Finder":
        """For too large a target, it lists the fair sample that the run was fitted on."""
        count = len(table.paths)
        rows = np.arange(count)
        if stored.keys is None or stored.of_target is None:
            nearest = np.empty((count, 0), np.int32)
        else:
            sample = table.rows_of(stored.keys.numpy())
            nearest = np.full((count, stored.of_target.shape[1]), -1, np.int32)
            nearest[sample] = stored.of_target.numpy()
            if count > MOST_LISTED:
                rows = np.sort(sample)
        listed = evenly(len(rows), MOST_LISTED).numpy()
        return cls(rows[listed], nearest)

    def sources_to_picture(self, pictured: Sequence[int]) -> list[int]:
        """The source images that get a picture: those nearest to the `pictured` rows, and then to any listed row."""
        ranked = [*self._commonest_neighbours(list(pictured)), *self._commonest_neighbours(self.rows)]
        return list(dict.fromkeys(ranked))[:_MOST_SOURCE_PICTURES]

    def _commonest_neighbours(self, rows: list[int] | np.ndarray) -> list[int]:
        counts = Counter(self.nearest[rows].ravel().tolist())
        return [number for number, _ in counts.most_common() if number >= 0]

    def data(self, table: PredictionTable, stored: Nearest) -> dict[str, Any]:
        """What page.js reads."""
        rows = self.rows
        number_of_folder: dict[str, int] = {}  # Each folder is written once, which keeps the page small.
        folders = []
        files = []
        for row in rows.tolist():
            folder, slash, file = table.paths[row].rpartition("/")
            folders.append(number_of_folder.setdefault(folder + slash, len(number_of_folder)))
            files.append(file)
        sources = zip(stored.images.paths, stored.classes.tolist(), strict=True)

        return {
            # These have a value for each listed image.
            "folder": folders,
            "file": files,
            "prediction": table.prediction[rows].tolist(),
            "closest": table.closest[rows].tolist(),
            "runner_up": table.runner_up[rows].tolist(),
            "group": table.group[rows].tolist(),
            "status": table.status[rows].tolist(),
            "score": table.unknown_score[rows].tolist(),
            "confidence": table.confidence[rows].tolist(),
            "label": table.label[rows].tolist() if table.label_names else [],
            "nearest": self.nearest[rows].ravel().tolist(),
            "nearest_per_image": self.nearest.shape[1],
            # These say what the numbers above stand for.
            "folders": list(number_of_folder),
            "names": table.names,
            "source_classes": table.source_classes,
            "labels": table.label_names,
            "statuses": STATUSES,
            "sources": [[os.path.basename(file), class_number] for file, class_number in sources],
        }
