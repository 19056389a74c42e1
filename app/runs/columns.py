"""A run's predictions.csv and labels.csv as columns. Every number on a page or in a chart is counted from these."""

from array import array
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..extract.files.tables import read_table
from ..formats import run_files
from ..formats.run_record import RunRecord
from ..heads.core import metrics
from ..heads.core.metrics import UNKNOWN
from . import integrity
from .predictions import CHECKED, MAX_TABLE_BYTES, SURE, UNAUDITED, UNSURE, class_names, each_prediction

STATUSES = ("", CHECKED, SURE, UNSURE, UNAUDITED)
NONE = -1


@dataclass(frozen=True)
class Columns:
    """Classes are numbers among `names`, of which the first `source_classes` are the source's, and -1 is unknown.

    `group` is NONE for a known image. `label` is a number among `label_names`, and NONE for an image that is not
    scored. `answer` is the right prediction for each of those names.
    """

    names: list[str]
    source_classes: int
    paths: list[str]
    prediction: np.ndarray
    closest: np.ndarray
    runner_up: np.ndarray
    group: np.ndarray
    status: np.ndarray
    unknown_score: np.ndarray
    confidence: np.ndarray
    label: np.ndarray
    label_names: list[str]
    answer: np.ndarray
    edited: bool

    @classmethod
    def read(cls, run: Path, record: RunRecord) -> "Columns":
        names, paths, whole, real = class_names(record), [], array("i"), array("d")
        number, statuses = ({name: place for place, name in enumerate(some)} for some in (names, STATUSES))
        for row in each_prediction(run, record):
            paths.append(row["path"])
            whole.extend([number.get(row[key], UNKNOWN) for key in ("prediction", "closest", "runner_up")])
            whole.extend((NONE if row["group"] is None else row["group"], statuses.get(row["status"], 0)))
            real.extend((row["unknown_score"], row["confidence"]))
        columns = [*np.array(whole).reshape(-1, 5).T, *np.array(real).reshape(-1, 2).T]
        edited = bool(integrity.damage(run, record, run_files.PREDICTIONS))
        table = cls(
            names, len(record.classes), paths, *columns, np.full(len(paths), NONE), [], np.empty(0, int), edited
        )  # type: ignore[arg-type, call-arg]
        listed = record.files is None or run_files.LABELS in record.files
        whole_labels = (
            listed and (run / run_files.LABELS).is_file() and not integrity.damage(run, record, run_files.LABELS)
        )
        return (
            table._with_labels(run / run_files.LABELS) if whole_labels and (run / run_files.METRICS).exists() else table
        )

    def _with_labels(self, file: Path) -> "Columns":
        kinds, label = dict[tuple[str, str], int](), np.full(len(self.paths), NONE)
        place = {path: row for row, path in enumerate(self.paths)}
        for _, cells in read_table(file, MAX_TABLE_BYTES, ["path", "label", "answer"], as_typed=False):
            if cells["path"] in place:
                label[place[cells["path"]]] = kinds.setdefault((cells["label"], cells["answer"]), len(kinds))
        number = {name: place for place, name in enumerate(self.names[: self.source_classes])}
        answers = np.array([number.get(answer, UNKNOWN) for _, answer in kinds], int)
        return replace(self, label=label, label_names=[name for name, _ in kinds], answer=answers)

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """The row of each image, from its `path_key`."""
        own, order = self._keys
        return order[np.searchsorted(own, keys)]

    @cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.fromiter(map(integrity.path_key, self.paths), np.int64)
        return np.sort(keys), np.argsort(keys)

    def true_labels(self) -> list[str]:
        return np.array([*self.label_names, ""], object)[self.label].tolist()

    @cached_property
    def scored(self) -> np.ndarray:
        return np.flatnonzero(self.label != NONE)

    @cached_property
    def truth(self) -> np.ndarray:
        """Of the scored images."""
        return self.answer[self.label[self.scored]]

    @cached_property
    def as_scored(self) -> np.ndarray:
        """Their predictions, where a class that checked labels brought is no source class, and so is unknown."""
        predicted = self.prediction[self.scored]
        return np.where(predicted >= self.source_classes, UNKNOWN, predicted)

    def scores(self) -> dict[str, float | None]:
        scored = self.scored
        return metrics.open_set_scores(self.truth, self.as_scored, self.closest[scored], self.unknown_score[scored])
