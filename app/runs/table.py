"""A run's predictions.csv and labels.csv, read back as columns. Pages and charts count from these."""

from array import array
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..domains.class_names import Names
from ..extract.files.tables import read_table
from ..heads.core import metrics
from ..heads.core.metrics import UNKNOWN
from ..system import run_files
from . import integrity
from .integrity import RunFiles
from .predictions import CHECKED, MAX_TABLE_BYTES, SURE, UNAUDITED, UNSURE, each_prediction

STATUSES = ("", CHECKED, SURE, UNSURE, UNAUDITED)
NONE = -1
_CLASS_COLUMNS = ("prediction", "closest", "runner_up")
_SCORE_COLUMNS = ("unknown_score", "confidence")


@dataclass(frozen=True)
class PredictionTable:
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
    def read(cls, run: RunFiles) -> "PredictionTable":
        names = run.record.class_names
        number = {name: place for place, name in enumerate(names)}
        statuses = {name: place for place, name in enumerate(STATUSES)}
        paths = []
        columns: dict[str, array] = {name: array("i") for name in (*_CLASS_COLUMNS, "group", "status")}
        columns |= {name: array("d") for name in _SCORE_COLUMNS}
        for row in each_prediction(run):
            paths.append(row["path"])
            for name in _CLASS_COLUMNS:
                columns[name].append(number.get(row[name], UNKNOWN))
            for name in _SCORE_COLUMNS:
                columns[name].append(row[name])
            columns["group"].append(NONE if row["group"] is None else row["group"])
            columns["status"].append(statuses.get(row["status"], 0))
        table = cls(
            names=names,
            source_classes=len(run.record.classes),
            paths=paths,
            label=np.full(len(paths), NONE),
            label_names=[],
            answer=np.empty(0, int),
            edited=not run.is_whole(run_files.PREDICTIONS),
            **{name: np.array(values) for name, values in columns.items()},
        )
        scored = run.is_whole(run_files.LABELS) and (run.path / run_files.METRICS).exists()
        return table._with_labels(run.path / run_files.LABELS) if scored else table

    def _with_labels(self, file: Path) -> "PredictionTable":
        row_of = {path: row for row, path in enumerate(self.paths)}
        kinds: dict[tuple[str, str], int] = {}  # A number for each label with its right answer.
        label = np.full(len(self.paths), NONE)
        for _, cells in read_table(file, MAX_TABLE_BYTES, ["path", "label", "answer"], as_typed=False):
            if cells["path"] in row_of:
                kind = cells["label"], cells["answer"]
                label[row_of[cells["path"]]] = kinds.setdefault(kind, len(kinds))

        numbers = {name: number for number, name in enumerate(self.names)}
        new_classes = Names(self.names[self.source_classes :], "the answers")
        answers = []
        for name, answer in kinds:
            as_a_new_class = numbers.get(new_classes.find(name) or "", UNKNOWN)
            answers.append(numbers.get(answer, as_a_new_class))
        return replace(self, label=label, label_names=[name for name, _ in kinds], answer=np.array(answers, int))

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """The row of each image, from its number among the `path_keys`."""
        return integrity.places_of(keys, self._keys)

    @cached_property
    def _keys(self) -> np.ndarray:
        return integrity.path_keys(self.paths)

    def true_labels(self) -> list[str]:
        return np.array([*self.label_names, ""], object)[self.label].tolist()

    @cached_property
    def scored(self) -> np.ndarray:
        """The rows that have a label."""
        return np.flatnonzero(self.label != NONE)

    @cached_property
    def truth(self) -> np.ndarray:
        """The right answers of the scored images."""
        return self.answer[self.label[self.scored]]

    @cached_property
    def predicted(self) -> np.ndarray:
        """The predictions of the scored images."""
        return self.prediction[self.scored]

    def scores(self) -> dict[str, float | None]:
        scored = self.scored
        return metrics.open_set_scores(self.truth, self.predicted, self.closest[scored], self.unknown_score[scored])
