"""A run's report: what goes on the page. Its counts and scores come from the run's tables as they are now."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..extract.errors import log
from ..heads.core.metrics import UNKNOWN
from ..pages.privacy import Shortened
from ..pages.writing import embedded, figure_style, write_page
from ..runs import integrity
from ..runs.groups import blank_note
from ..runs.predictions import CHECKED
from ..runs.record import RunRecord
from ..runs.score_names import SCORE_MEANINGS, SCORE_NAMES
from ..runs.stored import StoredRun
from ..runs.table import STATUSES, PredictionTable
from ..system import run_files
from ..system.notes import noted_warnings, noting_warnings
from . import summary
from .changes import change_lines
from .confusion import ClassAccuracy, Confusion, Mistake, accuracies, commonest_mistakes
from .figures import CAPTIONS, RunFigures
from .finder import Finder
from .galleries import Galleries
from .pictures import Pictures
from .verdict import Verdict

_MOST_LINES = 500  # Of a table on the page, which names the file that has the rest.
_MOST_MISTAKES = 10  # The confusion matrix below them has the rest.

Scores = Mapping[str, float | None]


@noting_warnings()
def write_run_report(run: StoredRun, root: str | Path | None = None) -> Path:
    """Write report.html. `root` is the target's folder, if that has moved."""
    stored_scores = run.metrics()
    table = PredictionTable.read(run)
    nearest = run.nearest()
    damage = run.damage(name for name in run_files.RESULTS if name != run_files.PREDICTIONS)
    if damage:
        log.warning("This run is damaged: %s. Restore that, or adapt again.", integrity.damage_in_words(damage))
    record = _recounted(run.record, table) if table.edited else run.record

    finder = Finder.of(table, nearest)
    closed_set = table.confidence if run_files.IMAGES in damage else run.closed_set_confidence()
    galleries = Galleries.of(record, table, finder.rows, closed_set)
    pictures = Pictures.of(run, root, table, nearest, finder, galleries)

    scores = _current_scores(table, stored_scores)
    # Folders such as dates are no classes, and scores against them would only mislead.
    is_scored = scores.get("known_accuracy") is not None
    figures = _captioned_figures(RunFigures(run, table), is_scored)

    shortened = Shortened(_whole_paths(run))
    data = finder.data(table, nearest)
    data["folders"] = [shortened(folder) for folder in data["folders"]]
    data["threshold"] = record.cut
    data["source_pictures"] = pictures.nearest_sources

    return write_page(
        run.path / run_files.REPORT,
        Path(__file__).with_suffix(".html"),
        run=run.path.resolve().name,
        record=record,
        table=table,
        shortened=shortened,
        verdict=Verdict.of(record, scores, len(table.scored), _as_in_a_command(run.path)),
        warnings=_warnings(record, scores),
        method=summary.method_line(record),
        findings=summary.findings(record),
        changes=change_lines(record.changes) if record.changes else [],
        scoring=_Scoring.of(table, scores) if is_scored else None,
        data=data,
        listed=finder.rows,
        statuses={number: STATUSES[number] for number in np.unique(table.status).tolist() if STATUSES[number]},
        checked_status=STATUSES.index(CHECKED),
        galleries=galleries,
        pictures=pictures,
        figures=figures,
        skipped=_skipped_files(record),
        most_lines=_MOST_LINES,
    )


class _Score(NamedTuple):
    name: str
    value: float
    meaning: str


@dataclass(frozen=True)
class _Scoring:
    """The sections that need the target's labels."""

    scores: list[_Score]
    mistakes: list[Mistake]
    confusion: Confusion
    accuracies: list[ClassAccuracy]

    @classmethod
    def of(cls, table: PredictionTable, scores: Scores) -> "_Scoring":
        shown = []
        for key, name in SCORE_NAMES.items():
            value = scores.get(key)
            if value is not None:
                shown.append(_Score(name, value, SCORE_MEANINGS[key]))
        return cls(shown, commonest_mistakes(table, _MOST_MISTAKES), Confusion.of(table), accuracies(table))


def _current_scores(table: PredictionTable, stored: Scores | None) -> Scores:
    """The table's scores. Those that only the run could work out are added, unless an edit has outdated them."""
    if not len(table.scored):
        return {}
    if stored and not table.edited:
        return {**stored, **table.scores()}
    return table.scores()


def _recounted(record: RunRecord, table: PredictionTable) -> RunRecord:
    """What the record would have said of a table that has been edited."""
    stored_notes = {note["group"]: note for note in record.groups}
    sizes = Counter(table.group[table.group > 0].tolist())
    groups = []
    for group, size in sorted(sizes.items()):
        note = stored_notes.get(group, blank_note(group, size)).copy()
        note["images"] = size
        groups.append(note)

    unknown = int((table.prediction == UNKNOWN).sum())
    in_new_classes = int((table.prediction >= table.source_classes).sum())
    predicted = {table.names[number] for number in np.unique(table.prediction) if number != UNKNOWN}
    return replace(
        record,
        groups=groups,
        unknown_images=unknown,
        unknown_share=unknown / len(table.paths),
        unknown_range=None,
        absent_classes=[name for name in record.absent_classes if name not in predicted],
        checked=replace(record.checked, in_new_classes=in_new_classes) if record.checked else None,
    )


def _captioned_figures(run_figures: RunFigures, is_scored: bool) -> list[tuple[str, str]]:
    """Each chart's caption and data URI. The page has its own confusion matrix, as a table."""

    def captioned(figures: Mapping[str, Figure]) -> list[tuple[str, str]]:
        return [(CAPTIONS[name], embedded(figure)) for name, figure in figures.items()]

    with figure_style():
        figures = captioned(run_figures.without_labels())
        if is_scored:
            figures += captioned(run_figures.against_labels(with_confusion=False))
    return figures


def _warnings(record: RunRecord, scores: Scores) -> list[str]:
    """The run's warnings, and those that making this report has given so far."""
    warnings = list(record.warnings)
    if scores and scores["known_accuracy"] is None:
        rightly_unknown = f"If they are, {scores['unknown_accuracy']:.0f}% are rightly unknown."
        warnings.append(f"{summary.NO_CLASS_MATCHES} {rightly_unknown}")
    warnings += noted_warnings()
    warnings += record.notes
    return list(dict.fromkeys(warnings))


def _skipped_files(record: RunRecord) -> list[dict[str, str]]:
    of_source = [entry | {"domain": "source"} for entry in record.source.skipped]
    of_target = [entry | {"domain": "target"} for entry in record.target.skipped]
    return of_source + of_target


def _as_in_a_command(run: Path) -> str:
    """The run's path as it was typed, unless that is a whole path, which a report does not tell."""
    return run.name if run.is_absolute() else str(run)


def _whole_paths(run: StoredRun) -> list[str | Path | None]:
    """The whole paths that a run's messages may name."""
    record = run.record
    domains = [*record.source.absolute, *record.target.absolute, record.source.root, record.target.root]
    backbones = [part.backbone for part in record.features.plain_parts] if record.features else []
    parent = record.changes.parent if record.changes else None
    return [run.path.resolve(), *domains, *backbones, parent]
