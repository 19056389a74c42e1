"""A model's predictions as the rows of predictions.csv and attributes.csv."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..data.names import UNKNOWN_NAME
from ..data.selection import SelectedImages
from ..extract.tables import read_csv, write_csv
from ..heads.model import Predictions

COLUMNS = ("path", "prediction", "closest", "unknown_score", "group", "confidence")


def prediction_rows(
    images: SelectedImages, classes: Sequence[str], predictions: Predictions
) -> Iterator[tuple[Any, ...]]:
    """In the domain's own order. Groups count from 1, and a known image has none."""
    scores, names = predictions.scores, [*classes, UNKNOWN_NAME]
    columns = (predictions.prediction, scores.closest, scores.unknown_score, predictions.group, scores.confidence)
    predicted, closest, unknown_score, group, confidence = (column.tolist() for column in columns)
    for row in images.listed_order.tolist():
        yield (
            images.paths[row],
            names[predicted[row]],
            names[closest[row]],
            float(f"{unknown_score[row]:.6g}"),
            group[row] + 1 or None,
            round(confidence[row], 4),
        )


def write_attributes(path: Path, images: SelectedImages, names: Sequence[str], predictions: Predictions) -> None:
    assert predictions.attributes is not None
    values = predictions.attributes.cpu().numpy()
    rows = ([images.paths[row], *values[row].astype(float).round(4).tolist()] for row in images.listed_order.tolist())
    write_csv(path, ["path", *names], rows)


def read_predictions(path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = list(read_csv(path))
    for row in rows:
        row["group"] = int(row["group"]) if row["group"] else None
        row["unknown_score"], row["confidence"] = float(row["unknown_score"]), float(row["confidence"])
    return rows
