"""A model's predictions as the rows of predictions.csv and attributes.csv."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...data.tasks.names import STRAYS, UNKNOWN_NAME
from ...data.tasks.selection import SelectedImages
from ...extract.errors import InputError, some
from ...extract.files.tables import MEGABYTE, read_table, write_csv
from ...heads.core.metrics import UNKNOWN
from ...heads.fitted.model import Predictions
from ...storage import run_format
from ...storage.run_record import RunRecord
from . import integrity

log = logging.getLogger("unida")
MAX_TABLE_BYTES = 8192 * MEGABYTE
FIRST_COLUMNS = ("path", "prediction", "closest", "unknown_score", "group", "confidence")
COLUMNS = (*FIRST_COLUMNS, "status", "runner_up", "group_name")
CHECKED, SURE, UNSURE = "checked", "sure", "unsure"


def prediction_rows(
    paths: Sequence[str | None], order: Iterable[int], record: RunRecord, predictions: Predictions
) -> Iterator[tuple[Any, ...]]:
    """Groups count from 1. A stray has group 0, and a known image none."""
    scores, names = predictions.scores, [*class_names(record), UNKNOWN_NAME]
    columns = (predictions.prediction, scores.closest, scores.unknown_score, predictions.group, scores.confidence)
    predicted, closest, unknown_score, group, confidence = (column.tolist() for column in columns)
    checked, sure, runner_up = (
        None if column is None else column.tolist()
        for column in (predictions.checked, predictions.sure, scores.runner_up)
    )
    words = {note["group"]: note["words"][0] for note in record.groups if note.get("words")}
    for row in order:
        status = None if sure is None else SURE if sure[row] else UNSURE
        yield (
            paths[row],
            names[predicted[row]],
            names[closest[row]],
            float(f"{unknown_score[row]:.6g}"),
            group[row] + 1 if predicted[row] == UNKNOWN else None,
            round(confidence[row], 4),
            CHECKED if checked and checked[row] else status,
            names[runner_up[row]] if runner_up else None,
            words.get(group[row] + 1),
        )


def class_names(record: RunRecord) -> list[str]:
    """The source's classes, and then those that checked labels brought."""
    return [*record.classes, *record.new_classes]


def write_attributes(path: Path, images: SelectedImages, names: Sequence[str], predictions: Predictions) -> None:
    assert predictions.attributes is not None
    values = predictions.attributes.cpu().numpy()
    rows = ([images.paths[row], *values[row].astype(float).round(4).tolist()] for row in images.listed_order.tolist())
    write_csv(path, ["path", *names], rows)


def read_predictions(run: Path, record: RunRecord) -> list[dict[str, Any]]:
    """The table may have been sorted, corrected or saved again from a spreadsheet. It must still have every image."""
    path, fix = run / run_format.PREDICTIONS, "Restore it, or adapt again with `overwrite=True`."
    if not path.is_file():
        integrity.require_whole(run, record, path.name)
    rows = []
    for line, cells in read_table(path, MAX_TABLE_BYTES, FIRST_COLUMNS, as_typed=False):
        try:
            row: dict[str, Any] = {name: cells[name] for name in FIRST_COLUMNS}
            row |= {name: cells.get(name) or None for name in COLUMNS[len(FIRST_COLUMNS) :]}
            group = str(row["group"]).removesuffix(".0")  # pandas writes a column with gaps as floats.
            row["group"] = int(group or STRAYS) if row["prediction"] == UNKNOWN_NAME else None
            row |= {name: float(row[name].replace(",", ".")) for name in ("unknown_score", "confidence")}
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {line} is cut short or damaged. {fix}") from None
        rows.append(row)
    if len(rows) != record.target.images:
        raise InputError(f"{path} has {len(rows)} rows, but the run had {record.target.images} images. {fix}")
    if integrity.damage(run, record, path.name):
        images, names = integrity.read_images(run, record), {*class_names(record), UNKNOWN_NAME}
        if images and sorted(integrity.path_key(row["path"]) for row in rows) != sorted(images[0].tolist()):
            raise InputError(f"{path} lists other images than the run had. {fix}")
        if odd := sorted({row[key] for row in rows for key in ("prediction", "closest")} - names):
            raise InputError(f"{path} has {some(odd)}, and the source has no such class. {fix}")
        log.warning("%s has changed since the run wrote it, and is read as it is now.", path)
    return rows
