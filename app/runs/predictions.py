"""A model's predictions as the rows of predictions.csv and attributes.csv."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..domains.class_names import STRAYS, UNKNOWN_NAME
from ..extract.errors import InputError, some
from ..extract.files.file_kinds import box_in
from ..extract.files.tables import MEGABYTE, read_table, write_csv
from ..formats import run_files
from ..formats.run_record import RunRecord
from ..heads.core.metrics import UNKNOWN
from ..heads.model.predictions import Predictions
from ..tasks.selection import SelectedImages
from . import integrity

log = logging.getLogger("unida")
MAX_TABLE_BYTES = 8192 * MEGABYTE
FIRST_COLUMNS = ("path", "prediction", "closest", "unknown_score", "group", "confidence")
COLUMNS = (*FIRST_COLUMNS, "status", "runner_up", "group_name")
BOX_COLUMN = "annotation_id"  # It follows the others where the images are boxes.
CHECKED, SURE, UNSURE = "checked", "sure", "unsure"
UNAUDITED = "unaudited"  # As certain as a sure prediction, but of an image that no audit stands for.
CLOSE_CALL = 0.8  # With less confidence than this, an image is torn between its class and the runner-up.
_AT_ONCE = 1 << 16


def prediction_rows(
    paths: Sequence[str | None], order: np.ndarray, record: RunRecord, predictions: Predictions, audited: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    """Groups count from 1. A stray has group 0, and a known image none. `audited` says which images may be sure."""
    scores, names = predictions.scores, np.array([*class_names(record), UNKNOWN_NAME], object)
    words = {note["group"]: note["words"][0] for note in record.groups if note.get("words")}
    for start in range(0, len(order), _AT_ONCE):
        rows = order[start : start + _AT_ONCE]
        place = torch.from_numpy(rows).to(predictions.group.device)
        predicted, closest, runner_up, group, checked, sure, confidence, score = (
            np.full(len(rows), None) if column is None else column[place].cpu().numpy()
            for column in (
                *(predictions.prediction, scores.closest, scores.runner_up, predictions.group),
                *(predictions.checked, predictions.sure, scores.confidence, scores.unknown_score),
            )
        )
        status = sure if predictions.sure is None else np.where(sure, np.where(audited[rows], SURE, UNAUDITED), UNSURE)
        groups = np.where(predicted == UNKNOWN, (group + 1).astype(object), np.array(None)).tolist()
        yield from zip(
            (paths[row] for row in rows.tolist()),
            names[predicted],
            names[closest],
            as_written(score).tolist(),
            groups,
            confidence.astype(float).round(4).tolist(),
            np.where(checked.astype(bool), CHECKED, status.astype(object)).tolist(),
            runner_up if scores.runner_up is None else names[runner_up],
            map(words.get, groups),
            strict=True,
        )


def as_written(unknown_score: np.ndarray) -> np.ndarray:
    return np.fromiter((float(f"{value:.6g}") for value in unknown_score.tolist()), float)


def has_boxes(paths: Sequence[str | None]) -> bool:
    return bool(paths and paths[0] and box_in(paths[0]))


def as_dictionary(row: Sequence[Any]) -> dict[str, Any]:
    box = row[0] and box_in(row[0])
    return dict(zip(COLUMNS, row, strict=True)) | ({BOX_COLUMN: box.annotation} if box else {})


def write_predictions(path: Path, rows: Iterable[Sequence[Any]], boxes: bool) -> None:
    if boxes:
        rows = ([*row, as_dictionary(row).get(BOX_COLUMN)] for row in rows)
    write_csv(path, (*COLUMNS, BOX_COLUMN) if boxes else COLUMNS, rows)


def class_names(record: RunRecord) -> list[str]:
    """The source's classes, and then those that checked labels brought."""
    return [*record.classes, *record.new_classes]


def write_attributes(path: Path, images: SelectedImages, names: Sequence[str], predictions: Predictions) -> None:
    assert predictions.attributes is not None
    values = predictions.attributes.cpu().numpy()
    rows = ([images.paths[row], *values[row].astype(float).round(4).tolist()] for row in images.listed_order.tolist())
    write_csv(path, ["path", *names], rows)


def each_prediction(run: Path, record: RunRecord) -> Iterator[dict[str, Any]]:
    """The table may have been sorted, corrected or saved again from a spreadsheet. It must still have every image."""
    path, fix = run / run_files.PREDICTIONS, "Restore it, or adapt again with `overwrite=True`."
    if not path.is_file():
        integrity.require_whole(run, record, path.name)
    changed, names = bool(integrity.damage(run, record, path.name)), {*class_names(record), UNKNOWN_NAME}
    count, keys = 0, []
    for line, cells in read_table(path, MAX_TABLE_BYTES, FIRST_COLUMNS, as_typed=False):
        try:
            row: dict[str, Any] = {name: cells[name] for name in FIRST_COLUMNS}
            row |= {name: cells.get(name) or None for name in COLUMNS[len(FIRST_COLUMNS) :]}
            group = str(row["group"]).removesuffix(".0")  # pandas writes a column with gaps as floats.
            row["group"] = int(group or STRAYS) if row["prediction"] == UNKNOWN_NAME else None
            row |= {name: float(row[name].replace(",", ".")) for name in ("unknown_score", "confidence")}
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {line} is cut short or damaged. {fix}") from None
        if changed:
            keys.append(integrity.path_key(row["path"]))
            if odd := sorted({row["prediction"], row["closest"]} - names):
                raise InputError(f"{path} has {some(odd)}, and the source has no such class. {fix}")
        count += 1
        yield row | {BOX_COLUMN: cells[BOX_COLUMN]} if BOX_COLUMN in cells else row
    if count != record.target.images:
        raise InputError(f"{path} has {count} rows, but the run had {record.target.images} images. {fix}")
    if changed:
        images = integrity.read_images(run, record)
        if images and sorted(keys) != sorted(images[0].tolist()):
            raise InputError(f"{path} lists other images than the run had. {fix}")
        log.warning("%s has changed since the run wrote it, and is read as it is now.", path)
