"""The charts of one run, for its report and for print, and those that lay several runs over each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..extract.errors import InputError
from ..heads.core.metrics import UNKNOWN
from ..pages import charts
from ..pages.writing import figure_style, save_for_print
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


class OpenSetColumns(NamedTuple):
    """What a CCR-FPR curve needs of each scored image."""

    truth: np.ndarray
    closest: np.ndarray
    unknown_score: np.ndarray


@dataclass(frozen=True)
class RunFigures:
    """Draws a run's charts, each under its name in CAPTIONS."""

    run: StoredRun
    table: PredictionTable

    def without_labels(self) -> dict[str, Figure]:
        table = self.table
        record = self.run.record
        figures = {
            "scores": charts.score_histogram(table.unknown_score, table.prediction == UNKNOWN, record.cut),
            "map": self._map_by_prediction(),
        }
        if record.history:
            figures["losses"] = charts.training_curves(record.history)
        return figures

    def against_labels(self, with_confusion: bool = True) -> dict[str, Figure]:
        table = self.table
        if not len(table.scored):
            return {}
        figures = {}
        if with_confusion:
            confusion = Confusion.of(table)
            figures["confusion"] = charts.confusion_matrix(confusion.counts, confusion.names)
        figures |= _overlaid({"": self})
        closed_set = self.run.closed_set_confidence()[table.scored]
        figures["confidences"] = charts.confidences(table.truth, closed_set, table.unknown_score[table.scored])
        if (true_map := self._map_by_label()) is not None:
            figures["true-map"] = true_map
        return figures

    def open_set_columns(self) -> OpenSetColumns | None:
        """None unless the scored images include both known and unknown ones."""
        table = self.table
        is_unknown = table.truth == UNKNOWN
        if is_unknown.all() or not is_unknown.any():
            return None
        return OpenSetColumns(table.truth, table.closest[table.scored], table.unknown_score[table.scored])

    def _map_by_prediction(self) -> Figure:
        points = dict(self._points)
        if len(self._mapped_rows):  # The table may have been edited since the points were stored.
            points["target_class"] = self.table.prediction[self._mapped_rows]
        source_places, target_places = self._places
        return charts.domain_map(source_places, target_places, points, self.run.record.class_names)

    def _map_by_label(self) -> Figure | None:
        labels = self.table.label[self._mapped_rows]
        has_label = labels != NONE
        if not has_label.any():
            return None
        labels = labels[has_label]
        names = np.array(self.table.label_names)[labels]
        is_unknown = self.table.answer[labels] == UNKNOWN
        _, target_places = self._places
        return charts.true_map(target_places[has_label], names, is_unknown)

    @cached_property
    def _points(self) -> dict[str, np.ndarray]:
        """The embeddings and classes of the sample of both domains that the run keeps for its map."""
        return {name: values.numpy() for name, values in self.run.tensors(run_files.MAP).items()}

    @cached_property
    def _mapped_rows(self) -> np.ndarray:
        """The table's row for each target image on the map."""
        return self.table.rows_of(self._points["target_paths"])

    @cached_property
    def _places(self) -> Sequence[np.ndarray]:
        """Where t-SNE puts the source's points and the target's, each (points, 2)."""
        return charts.map_places(self._points)


def save_figures(runs: Sequence[StoredRun], folder: Path) -> list[Path]:
    """Save one run's charts for print, or the curves of several together."""
    names = [run.path.resolve().name for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in runs]
    by_name = {name: RunFigures(run, PredictionTable.read(run)) for name, run in zip(names, runs, strict=True)}

    with figure_style():
        if len(runs) == 1:
            (only,) = by_name.values()
            figures = only.without_labels() | only.against_labels()
        else:
            figures = _overlaid(by_name)
        if not figures:
            raise InputError("These runs have no curves to compare. They need labelled unknowns, or training steps.")
        files = []
        for name, figure in figures.items():
            files += save_for_print(figure, folder / f"unida-{name}")
    return files


def _overlaid(runs: Mapping[str, RunFigures]) -> dict[str, Figure]:
    """The charts that have a curve for each run, by its name. A single run has a fuller chart of its losses."""
    open_set = {}
    oracle_scores = {}
    losses = {}
    for name, one in runs.items():
        record = one.run.record
        if columns := one.open_set_columns():
            open_set[name] = columns
        if record.oracle_curve:
            oracle_scores[name] = _summed_curve(record.oracle_curve)
        if record.history and len(runs) > 1:
            losses[name] = _summed_curve(record.history)

    figures = {}
    if open_set:
        figures["ccr-fpr"] = charts.ccr_against_fpr(open_set)
    if oracle_scores:
        figures["oracle"] = charts.overlaid(oracle_scores, "step", "score against the target's labels (oracle)")
    if losses:
        figures["losses"] = charts.overlaid(losses, "step", "total loss")
    return figures


def _summed_curve(points: Sequence[Mapping[str, float]]) -> np.ndarray:
    """(2, points): each point's step, and the sum of its other values."""
    steps = [point["step"] for point in points]
    sums = [sum(point.values()) - point["step"] for point in points]
    return np.array([steps, sums])
