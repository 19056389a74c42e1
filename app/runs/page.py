"""A run's report: what goes on the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.names import UNKNOWN_NAME
from ..extract.tables import read_table
from ..heads.metrics import UNKNOWN
from ..report import charts
from ..report.pages import embedded, figure_style, write_page
from ..report.thumbnails import thumbnails
from ..storage import files, run_format
from . import integrity
from .galleries import Galleries, Prediction
from .predictions import MAX_TABLE_BYTES
from .samples import source_examples
from .summary import findings, method_line, named_scores

_MOST_LINES = 500


def write_run_report(
    run: Path, record: Mapping[str, Any], predictions: Sequence[Prediction], metrics: Mapping[str, float | None] | None
) -> Path:
    galleries, root, stored = Galleries.of(record, predictions), record["target"]["root"], source_examples(run, record)
    digests = integrity.digests_of(run, record, galleries.pictured()) if root else {}
    wanted = {path: (Path(root, path), digest) for path, digest in digests.items()}
    examples = {name: [f"\0{name}\0{place}" for place in range(count)] for name, count in galleries.examples.items()}
    for name, keys in examples.items():
        wanted |= dict(zip(keys, stored.get(name, []), strict=False))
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
        galleries=galleries,
        examples=examples,
        pictures=thumbnails(run / run_format.THUMBNAILS, wanted),
        figures=figures,
        scores=named_scores(metrics),
        scored_figures=scored_figures,
        accuracies=_accuracies(labelled, record["new_classes"]),
        skipped=skipped,
        most=_MOST_LINES,
    )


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
    truth, predicted, closest = (  # A class that checked labels brought is no source class.
        np.array([number.get(row[key], UNKNOWN) for row in rows]) for key in ("answer", "prediction", "closest")
    )
    scores, confidence = (np.array([row[key] for row in rows]) for key in ("unknown_score", "confidence"))
    figures = {"The confusion matrix.": charts.confusion_matrix(truth, predicted, classes)}
    if 0 < (truth == UNKNOWN).sum() < len(truth):
        figures["The CCR-FPR curve, as the threshold moves."] = charts.ccr_against_fpr(truth, closest, scores)
    figures["Closed-set against open-set confidence."] = charts.confidences(truth, confidence, scores)
    return [(caption, embedded(figure)) for caption, figure in figures.items()]


def _accuracies(rows: Sequence[Prediction], new_classes: Sequence[str]) -> list[tuple[str, bool, int, float]]:
    """Each target class: its name, whether the source has it, its size and its accuracy."""
    as_scored = dict.fromkeys(new_classes, UNKNOWN_NAME)
    sizes = Counter((row["answer"] == UNKNOWN_NAME, row["label"]) for row in rows)
    right = Counter(
        row["label"] for row in rows if as_scored.get(row["prediction"], row["prediction"]) == row["answer"]
    )
    return [(label, not unknown, size, 100 * right[label] / size) for (unknown, label), size in sorted(sizes.items())]
