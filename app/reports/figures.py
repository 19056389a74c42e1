"""The charts of one run, for its report and for print, and those that lay several runs over each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..extract.errors import InputError
from ..heads.core.metrics import UNKNOWN
from ..pages import charts
from ..pages.writing import figure_style, save_for_print
from ..runs.record import RunRecord
from ..runs.stored import StoredRun
from ..runs.table import NONE, PredictionTable
from ..system import run_files
from .confusion import Confusion

CAPTIONS = {
    "scores": "Unknown scores. Two modes with the threshold between them are a good sign.",
    "map": "A t-SNE map of a sample of both domains, coloured by class.",
    "losses": "Training curves.",
    "confusion": "The confusion matrix.",
    "ccr-fpr": "The CCR-FPR curve, as the threshold moves. The area under it is UCR.",
    "confidences": "Closed-set against open-set confidence.",
    "true-map": "The same map of the target, coloured by true class.",
    "oracle": "The score during training. Picking a step from it would be an oracle choice.",
}


@dataclass(frozen=True)
class RunFigures:
    run: StoredRun
    table: PredictionTable

    @property
    def record(self) -> RunRecord:
        return self.run.record

    def plain(self) -> dict[str, Figure]:
        table = self.table
        figures = {"scores": charts.score_histogram(table.unknown_score, table.prediction == UNKNOWN, self.record.cut)}
        points = self._points | ({"target_class": table.prediction[self._mapped]} if len(self._mapped) else {})
        figures["map"] = charts.domain_map(self._places[0], self._places[1], points, self.record.class_names)
        return figures | ({"losses": charts.training_curves(self.record.history)} if self.record.history else {})

    def against_labels(self, confusion: bool = True) -> dict[str, Figure]:
        table = self.table
        scored = self.table.scored
        if not len(scored):
            return {}
        counted = Confusion.of(table)
        figures = {"confusion": charts.confusion_matrix(counted.counts, counted.names)} if confusion else {}
        figures |= compared({"": self})
        closed_set = self.run.closed_set_confidence()[scored]
        figures["confidences"] = charts.confidences(table.truth, closed_set, table.unknown_score[scored])
        labels = table.label[self._mapped]
        if (shown := labels != NONE).any():
            names = np.array(table.label_names)[labels[shown]]
            unknown = table.answer[labels[shown]] == UNKNOWN
            figures["true-map"] = charts.true_map(self._places[1][shown], names, unknown)
        return figures

    def open_set_columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        table = self.table
        mixed = 0 < (table.truth == UNKNOWN).sum() < len(table.truth)
        return (table.truth, table.closest[table.scored], table.unknown_score[table.scored]) if mixed else None

    @cached_property
    def _mapped(self) -> np.ndarray:
        """The table's row for each target image on the map."""
        return self.table.rows_of(self._points["target_paths"])

    @cached_property
    def _points(self) -> dict[str, np.ndarray]:
        return {name: values.numpy() for name, values in self.run.tensors(run_files.MAP).items()}

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return charts.map_places(self._points)


def save_figures(runs: Sequence[StoredRun], folder: Path) -> list[Path]:
    """One run's charts, or the curves of several together."""
    names = [run.path.resolve().name for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in runs]
    drawn = {name: RunFigures(run, PredictionTable.read(run)) for name, run in zip(names, runs, strict=True)}
    first = drawn[names[0]]
    with figure_style():
        figures = compared(drawn) if len(runs) > 1 else first.plain() | first.against_labels()
        if not figures:
            raise InputError("These runs have no curves to compare. They need labelled unknowns, or training steps.")
        return [file for name, figure in figures.items() for file in save_for_print(figure, folder / f"unida-{name}")]


def compared(runs: Mapping[str, RunFigures]) -> dict[str, Figure]:
    figures = {}
    if columns := {name: open_set for name, run in runs.items() if (open_set := run.open_set_columns())}:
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
