"""A model's answers as the rows of predictions.csv and attributes.csv."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .extract.tables import read_csv, write_csv
from .heads.model import Answers
from .names import UNKNOWN_NAME
from .selection import Selection

COLUMNS = ("path", "prediction", "closest", "unknown_score", "group", "confidence")


def prediction_rows(images: Selection, classes: Sequence[str], answers: Answers) -> Iterator[tuple[Any, ...]]:
    """In the domain's own order. Groups count from 1, and a known image has none."""
    scores, names = answers.scores, [*classes, UNKNOWN_NAME]
    columns = (answers.prediction, scores.closest, scores.unknown_score, answers.group, scores.confidence)
    predicted, closest, strangeness, group, confidence = (column.tolist() for column in columns)
    for row in images.listed_order.tolist():
        yield (
            images.paths[row],
            names[predicted[row]],
            names[closest[row]],
            float(f"{strangeness[row]:.6g}"),
            group[row] + 1 or None,
            round(confidence[row], 4),
        )


def write_attributes(path: Path, images: Selection, names: Sequence[str], answers: Answers) -> None:
    assert answers.attributes is not None
    values = answers.attributes.cpu().numpy()
    rows = ([images.paths[row], *values[row].astype(float).round(4).tolist()] for row in images.listed_order.tolist())
    write_csv(path, ["path", *names], rows)


def read_predictions(path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = list(read_csv(path))
    for row in rows:
        row["group"] = int(row["group"]) if row["group"] else None
        row["unknown_score"], row["confidence"] = float(row["unknown_score"]), float(row["confidence"])
    return rows
