"""A run's report: what goes on the page."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.names import UNKNOWN_NAME
from ..extract.errors import counted
from ..extract.tables import read_table
from ..heads.metrics import UNKNOWN
from ..report import charts
from ..report.pages import embedded, figure_style, write_page
from ..report.thumbnails import MOST_THUMBNAILS, thumbnails
from ..storage import files, run_format
from . import integrity
from .group_notes import group_line
from .predictions import MAX_TABLE_BYTES
from .summary import findings, method_line, named_scores

_MOST_CLASSES, _MOST_GROUPS, _MOST_LINES = 400, 100, 500
_IN_A_STRIP = 12
Prediction = Mapping[str, Any]


def write_run_report(
    run: Path, record: Mapping[str, Any], predictions: Sequence[Prediction], metrics: Mapping[str, float | None] | None
) -> Path:
    classes, groups = _strips(record, predictions)
    shown = [row["path"] for strip in (*classes, *groups) for row in strip["rows"]]
    labels = {}
    if metrics is not None:
        file = integrity.require_whole(run, record, run_format.LABELS)
        labels = {row["path"]: row for _, row in read_table(file, MAX_TABLE_BYTES, ["path"], as_typed=False)}
    labelled = [{**row, **labels[row["path"]]} for row in predictions if row["path"] in labels]
    with figure_style():
        figures = _figures(run, record, predictions)
        scored_figures = _scored_figures(record["classes"], labelled) if labelled else []
    skipped = [entry | {"domain": domain} for domain in ("source", "target") for entry in record[domain]["skipped"]]
    return write_page(
        run / run_format.REPORT,
        Path(__file__).with_suffix(".html"),
        record=record,
        method=method_line(record),
        findings=findings(record),
        classes=classes,
        groups=groups,
        pictures=thumbnails(
            run / run_format.THUMBNAILS, record["target"]["root"], integrity.digests_of(run, record, shown)
        ),
        figures=figures,
        scores=named_scores(metrics),
        scored_figures=scored_figures,
        accuracies=_accuracies(labelled),
        skipped=skipped,
        most=_MOST_LINES,
    )


def _strips(record: Mapping[str, Any], predictions: Sequence[Prediction]) -> tuple[list[dict], list[dict]]:
    """For the largest classes and groups, evenly spaced images from the surest to the least sure."""
    members = defaultdict(list)
    for row in sorted(predictions, key=lambda row: row["unknown_score"]):
        members[row["group"] or row["prediction"]].append(row)
    names = sorted((name for name in record["classes"] if name in members), key=lambda name: -len(members[name]))
    names, notes = names[:_MOST_CLASSES], record["groups"][:_MOST_GROUPS]
    length = min(_IN_A_STRIP, MOST_THUMBNAILS // (len(names) + len(notes)))

    def strip(title: str, rows: list[Prediction]) -> dict[str, Any]:
        places = np.linspace(0, len(rows) - 1, min(length, len(rows))).round().astype(int)
        return {"title": title, "rows": [rows[place] for place in places]}

    classes = [strip(f"{name}, {counted(len(members[name]), 'image')}", members[name]) for name in names]
    return classes, [strip(group_line(note), members[note["group"]][::-1]) for note in notes]


def _figures(run: Path, record: Mapping[str, Any], predictions: Sequence[Prediction]) -> list[tuple[str, str]]:
    scores = np.array([row["unknown_score"] for row in predictions])
    rejected = np.array([row["group"] is not None for row in predictions])
    points = {
        name: values.numpy()
        for name, values in files.read_tensors(integrity.require_whole(run, record, run_format.MAP)).items()
    }
    figures = {
        "Unknown scores. Two modes with the threshold between them are a good sign.": charts.score_histogram(
            scores, rejected, record["cut"]
        ),
        "A t-SNE map of a sample of both domains, coloured by class.": charts.domain_map(points, record["classes"]),
    }
    if record["history"]:
        figures["Training curves."] = charts.training_curves(record["history"])
    return [(caption, embedded(figure)) for caption, figure in figures.items()]


def _scored_figures(classes: Sequence[str], rows: Sequence[Prediction]) -> list[tuple[str, str]]:
    number = {name: place for place, name in enumerate(classes)} | {UNKNOWN_NAME: UNKNOWN}
    truth, predicted, closest = (
        np.array([number[row[key]] for row in rows]) for key in ("answer", "prediction", "closest")
    )
    scores, confidence = (np.array([row[key] for row in rows]) for key in ("unknown_score", "confidence"))
    figures = {"The confusion matrix.": charts.confusion_matrix(truth, predicted, classes)}
    if 0 < (truth == UNKNOWN).sum() < len(truth):
        figures["The CCR-FPR curve, as the threshold moves."] = charts.ccr_against_fpr(truth, closest, scores)
    figures["Closed-set against open-set confidence."] = charts.confidences(truth, confidence, scores)
    return [(caption, embedded(figure)) for caption, figure in figures.items()]


def _accuracies(rows: Sequence[Prediction]) -> list[tuple[str, bool, int, float]]:
    """Each target class: its name, whether the source has it, its size and its accuracy."""
    sizes = Counter((row["answer"] == UNKNOWN_NAME, row["label"]) for row in rows)
    right = Counter(row["label"] for row in rows if row["prediction"] == row["answer"])
    return [(label, not unknown, size, 100 * right[label] / size) for (unknown, label), size in sorted(sizes.items())]
