"""A model's predictions as the rows of predictions.csv and attributes.csv."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..domains.class_names import STRAYS, UNKNOWN_NAME
from ..extract.errors import InputError, log, some
from ..extract.files.file_kinds import box_in
from ..extract.files.tables import MEGABYTE, read_table, write_csv
from ..extract.images import ImageSet
from ..heads.core.metrics import UNKNOWN
from ..heads.model.model import Predictions
from ..system import run_files
from . import integrity
from .integrity import RunFiles
from .record import RunRecord

MAX_TABLE_BYTES = 8192 * MEGABYTE
NEEDED_COLUMNS = ("path", "prediction", "closest", "unknown_score", "group", "confidence")
COLUMNS = (*NEEDED_COLUMNS, "status", "runner_up", "group_name")
BOX_COLUMNS = ("annotation_id", "file", "left", "top", "width", "height")  # They follow where the images are boxes.
CHECKED = "checked"
SURE = "sure"
UNSURE = "unsure"
UNAUDITED = "unaudited"  # As certain as a sure prediction, but of an image that no audit stands for.
_AT_ONCE = 1 << 16

Row = dict[str, Any]


def prediction_rows(
    paths: Sequence[str | None], order: np.ndarray, record: RunRecord, predictions: Predictions, audited: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    """Groups count from 1. A stray has group 0, and a known image none. `audited` says which images may be sure."""
    names = np.array([*record.class_names, UNKNOWN_NAME], object)
    for start in range(0, len(order), _AT_ONCE):
        rows = order[start : start + _AT_ONCE]
        part = replace(predictions, sample=None, blind=None).only(torch.from_numpy(rows).to(predictions.group.device))
        predicted = part.prediction.cpu().numpy()
        scores = part.scores
        status = np.full(len(rows), None)
        if part.sure is not None:
            status[:] = np.where(part.sure.cpu().numpy(), np.where(audited[rows], SURE, UNAUDITED), UNSURE).tolist()
        if part.checked is not None:
            status[part.checked.cpu().numpy()] = CHECKED
        groups = np.where(predicted == UNKNOWN, (part.group.cpu().numpy() + 1).astype(object), np.array(None)).tolist()
        yield from zip(
            (paths[row] for row in rows.tolist()),
            names[predicted],
            names[scores.closest.cpu().numpy()],
            as_written(scores.unknown_score.cpu().numpy()).tolist(),
            groups,
            part.confidence.cpu().numpy().astype(float).round(4).tolist(),
            status,
            [None] * len(rows) if scores.runner_up is None else names[scores.runner_up.cpu().numpy()],
            map(record.group_names.get, groups),
            strict=True,
        )


def as_written(unknown_score: np.ndarray) -> np.ndarray:
    return np.fromiter((float(f"{value:.6g}") for value in unknown_score.tolist()), float)


def has_boxes(paths: Sequence[str | None]) -> bool:
    return bool(paths and paths[0] and box_in(paths[0]))


def columns(top: int = 0) -> tuple[str, ...]:
    """With two more for each of the `top` likeliest answers."""
    return *COLUMNS, *(f"{name}_{place}" for place in range(1, top + 1) for name in ("class", "probability"))


def as_dictionary(row: Sequence[Any]) -> Row:
    names = columns((len(row) - len(COLUMNS)) // 2)
    return dict(zip(names, row, strict=True)) | _box_cells(row[0])


def _box_cells(path: str | None) -> Row:
    if not (path and (box := box_in(path))):
        return {}
    return dict(zip(BOX_COLUMNS, (box.annotation, path.rpartition("#id=")[0], *box[1:]), strict=True))


def write_predictions(path: Path, rows: Iterable[Sequence[Any]], boxes: bool, top: int = 0) -> None:
    if boxes:
        rows = ([*row, *map(_box_cells(row[0]).get, BOX_COLUMNS)] for row in rows)
    write_csv(path, (*columns(top), *BOX_COLUMNS) if boxes else columns(top), rows)


def write_attributes(path: Path, images: ImageSet, names: Sequence[str], predictions: Predictions) -> None:
    assert predictions.attributes is not None
    values = predictions.attributes.cpu().numpy()
    rows = ([images.paths[row], *values[row].astype(float).round(4).tolist()] for row in images.listed_order.tolist())
    write_csv(path, ["path", *names], rows)


def looks_unedited(file: Path) -> bool:
    """For a table without a checksum: whether it has only our columns, and each prediction fits the rest of its row."""
    with file.open(newline="", encoding="utf-8", errors="replace") as text, suppress(csv.Error):
        rows = csv.reader(text)
        header = tuple(next(rows, ()))
        if header[: len(NEEDED_COLUMNS)] != NEEDED_COLUMNS or not {*header} <= {*columns(len(header)), *BOX_COLUMNS}:
            return False
        prediction, closest, group = map(header.index, ("prediction", "closest", "group"))
        return all(
            len(row) == len(header) and row[prediction] == (UNKNOWN_NAME if row[group] else row[closest])
            for row in rows
        )
    return False


def each_prediction(run: RunFiles) -> Iterator[Row]:
    """The table may have been sorted, corrected or saved again from a spreadsheet. It must still have every image."""
    path = run.path / run_files.PREDICTIONS
    record = run.record
    fix = "Restore it, or move it away and adapt again."
    if not path.is_file():
        run.require_whole(path.name)
    changed = not run.is_whole(path.name)
    names = {*record.class_names, UNKNOWN_NAME}
    count = 0
    paths = []
    for line, cells in read_table(path, MAX_TABLE_BYTES, NEEDED_COLUMNS, as_typed=False):
        try:
            row: Row = {name: cells[name] for name in NEEDED_COLUMNS}
            row |= {name: cells.get(name) or None for name in COLUMNS[len(NEEDED_COLUMNS) :]}
            group = str(row["group"]).removesuffix(".0")  # pandas writes a column with gaps as floats.
            row["group"] = int(group or STRAYS) if row["prediction"] == UNKNOWN_NAME else None
            row |= {name: float(row[name].replace(",", ".")) for name in ("unknown_score", "confidence")}
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {line} is cut short or damaged. {fix}") from None
        if changed:
            paths.append(row["path"])
            if odd := sorted({row["prediction"], row["closest"]} - names):
                raise InputError(f"{path} has {some(odd)}, and the source has no such class. {fix}")
        count += 1
        yield row | _box_cells(row["path"])
    if count != record.target.images:
        raise InputError(f"{path} has {count} rows, but the run had {record.target.images} images. {fix}")
    if changed:
        if run_files.IMAGES in record.files:
            keys = run.tensors(run_files.IMAGES)["paths"].numpy()
            if not np.array_equal(np.sort(integrity.path_keys(paths)), np.sort(keys)):
                raise InputError(f"{path} lists other images than the run had. {fix}")
        log.warning("%s has changed since the run wrote it, and is read as it is now.", path)


def score_quantiles(unknown_scores: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in np.quantile(unknown_scores, np.linspace(0.01, 0.99, 50))]
