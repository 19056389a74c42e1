"""The charts of one run, for its report and for print, and those that lay several runs over each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...data.tasks.names import UNKNOWN_NAME
from ...extract.files.tables import read_table
from ...heads.core.metrics import UNKNOWN
from ...report import charts
from ...storage import files, run_format
from ...storage.run_record import RunRecord
from ..contents import integrity
from ..contents.predictions import MAX_TABLE_BYTES
from .galleries import Prediction

CAPTIONS = {
    "scores": "Unknown scores. Two modes with the threshold between them are a good sign.",
    "map": "A t-SNE map of a sample of both domains, coloured by class.",
    "losses": "Training curves.",
    "confusion": "The confusion matrix.",
    "ccr-fpr": "The CCR-FPR curve, as the threshold moves.",
    "confidences": "Closed-set against open-set confidence.",
    "true-map": "The same map of the target, coloured by true class.",
    "oracle": "The score during training. Picking a step from it would be an oracle choice.",
}


@dataclass(frozen=True)
class RunFigures:
    run: Path
    record: RunRecord
    predictions: Sequence[Prediction]
    scored: bool

    @cached_property
    def labelled(self) -> list[Prediction]:
        """The scored predictions, each with its `label` and `answer`."""
        if not self.scored:
            return []
        file = integrity.require_whole(self.run, self.record, run_format.LABELS)
        labels = {row["path"]: row for _, row in read_table(file, MAX_TABLE_BYTES, ["path"], as_typed=False)}
        return [{**row, **labels[row["path"]]} for row in self.predictions if row["path"] in labels]

    def plain(self) -> dict[str, Figure]:
        scores = np.array([row["unknown_score"] for row in self.predictions])
        rejected = np.array([row["group"] is not None for row in self.predictions])
        figures = {"scores": charts.score_histogram(scores, rejected, self.record.cut)}
        figures["map"] = charts.domain_map(self._places[0], self._places[1], self._points, self.record.classes)
        return figures | ({"losses": charts.training_curves(self.record.history)} if self.record.history else {})

    def against_labels(self) -> dict[str, Figure]:
        if not self.labelled:
            return {}
        truth, predicted = self._numbers("answer"), self._numbers("prediction")
        figures = {"confusion": charts.confusion_matrix(truth, predicted, self.record.classes)}
        figures |= compared({"": self})
        figures["confidences"] = charts.confidences(truth, self._column("confidence"), self._column("unknown_score"))
        by_key = {integrity.path_key(row["path"]): row for row in self.labelled}
        keys = self._points.get("target_paths", np.empty(0)).tolist()  # Format 1 has none.
        if shown := {place: by_key[key] for place, key in enumerate(keys) if key in by_key}:
            labels, answers = (np.array([row[name] for row in shown.values()]) for name in ("label", "answer"))
            figures["true-map"] = charts.true_map(self._places[1][list(shown)], labels, answers == UNKNOWN_NAME)
        return figures

    def open_set_columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        truth = self._numbers("answer")
        mixed = 0 < (truth == UNKNOWN).sum() < len(truth)
        return (truth, self._numbers("closest"), self._column("unknown_score")) if mixed else None

    @cached_property
    def _points(self) -> dict[str, np.ndarray]:
        saved = files.read_tensors(integrity.require_whole(self.run, self.record, run_format.MAP))
        return {name: values.numpy() for name, values in saved.items()}

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return charts.map_places(self._points)

    def _column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.labelled])

    def _numbers(self, name: str) -> np.ndarray:
        """A class that checked labels brought is no source class."""
        number = {label: place for place, label in enumerate(self.record.classes)}
        return np.array([number.get(row[name], UNKNOWN) for row in self.labelled])


def compared(runs: Mapping[str, RunFigures]) -> dict[str, Figure]:
    figures = {}
    if columns := {name: found for name, run in runs.items() if (found := run.open_set_columns())}:
        figures["ccr-fpr"] = charts.ccr_against_fpr(columns)
    if curves := _curves({name: run.record.oracle_curve for name, run in runs.items()}):
        figures["oracle"] = charts.overlaid(curves, "step", "score against the target's labels (oracle)")
    if len(runs) > 1 and (curves := _curves({name: run.record.history for name, run in runs.items()})):
        figures["losses"] = charts.overlaid(curves, "step", "total loss")
    return figures


def _curves(runs: Mapping[str, list[dict[str, float]]]) -> dict[str, np.ndarray]:
    """For each run that has any points: its steps, and the sum of its other values."""
    return {
        name: np.array([(point["step"], sum(point.values()) - point["step"]) for point in points]).T
        for name, points in runs.items()
        if points
    }
