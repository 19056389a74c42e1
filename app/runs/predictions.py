"""A model's predictions as the rows of predictions.csv and attributes.csv."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data.names import UNKNOWN_NAME
from ..data.selection import SelectedImages
from ..extract.errors import InputError, some
from ..extract.tables import MEGABYTE, read_table, write_csv
from ..heads.model import Predictions
from ..storage import run_format
from . import integrity

log = logging.getLogger("unida")
MAX_TABLE_BYTES = 8192 * MEGABYTE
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


def read_predictions(run: Path, record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The table may have been sorted, corrected or saved again from a spreadsheet. It must still have every image."""
    path, fix = run / run_format.PREDICTIONS, "Restore it, or adapt again with --overwrite."
    if not path.is_file():
        integrity.require_whole(run, record, path.name)
    rows = []
    for line, cells in read_table(path, MAX_TABLE_BYTES, COLUMNS, as_typed=False):
        try:
            row: dict[str, Any] = {name: cells[name] for name in COLUMNS}
            row["group"] = int(row["group"] or 1) if row["prediction"] == UNKNOWN_NAME else None
            row |= {name: float(row[name].replace(",", ".")) for name in ("unknown_score", "confidence")}
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {line} is cut short or damaged. {fix}") from None
        rows.append(row)
    if len(rows) != record["target"]["images"]:
        raise InputError(f"{path} has {len(rows)} rows, but the run had {record['target']['images']} images. {fix}")
    if integrity.damage(run, record, path.name):
        images, names = integrity.read_images(run, record), {*record["classes"], UNKNOWN_NAME}
        if images and sorted(integrity.path_key(row["path"]) for row in rows) != sorted(images[0].tolist()):
            raise InputError(f"{path} lists other images than the run had. {fix}")
        if odd := sorted({row[key] for row in rows for key in ("prediction", "closest")} - names):
            raise InputError(f"{path} has {some(odd)}, and the source has no such class. {fix}")
        log.warning("%s has changed since the run wrote it, and is read as it is now.", path)
    return rows
