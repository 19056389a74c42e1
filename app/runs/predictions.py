"""A model's predictions as the rows of predictions.csv and attributes.csv.

To add a column to predictions.csv:

1. Name it last in `OPTIONAL_COLUMNS`. Stored runs lack it, and give None.
2. Give its values in `_cells`. `_parsed` reads it back as text or None, so convert a number there unless it is None.
3. Declare it last in the service's `Prediction` (shipping/service.py), with a type that allows None.
4. Describe it in docs/formats.md. A review's table and FiftyOne choose their own columns.

`_cells` has the `Predictions` with their `Scores`, but must not read their `probabilities`, which a large target does
not keep. A value that needs those must be a new field of `Scores`. Search heads/ and migration/ for `runner_up=` to
find the places that have to set it. It stays None for a user's own method.
"""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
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

MAX_TABLE_BYTES = 8192 * MEGABYTE  # Tens of millions of rows.
NEEDED_COLUMNS = ("path", "prediction", "closest", "unknown_score", "group", "confidence")
OPTIONAL_COLUMNS = ("status", "runner_up", "group_name")
COLUMNS = (*NEEDED_COLUMNS, *OPTIONAL_COLUMNS)
BOX_COLUMNS = ("annotation_id", "file", "left", "top", "width", "height")  # They follow where the images are boxes.
CHECKED = "checked"
SURE = "sure"
UNSURE = "unsure"
UNAUDITED = "unaudited"  # As certain as a sure prediction, but of an image that no audit stands for.
_AT_ONCE = 1 << 16  # Rows, so that a large target is never held as Python objects.
_RESTORE = "Restore it, or move it away and adapt again."

Row = dict[str, Any]


def prediction_rows(
    paths: Sequence[str | None], order: np.ndarray, record: RunRecord, predictions: Predictions, audited: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    """The cells of the `COLUMNS` for each image, in the given `order`. `audited` says which images may be sure."""
    predictions = replace(predictions, sample=None, blind=None)
    for start in range(0, len(order), _AT_ONCE):
        rows = order[start : start + _AT_ONCE]
        part = predictions.only(torch.from_numpy(rows).to(predictions.group.device))
        cells = _cells([paths[row] for row in rows.tolist()], record, part, audited[rows])
        yield from zip(*(cells[column] for column in COLUMNS), strict=True)


def _cells(
    paths: Sequence[str | None], record: RunRecord, predictions: Predictions, audited: np.ndarray
) -> dict[str, Iterable[Any]]:
    """Each column's cells. Groups count from 1. A stray has group 0, and a known image none."""
    names = np.array([*record.class_names, UNKNOWN_NAME], object)
    scores = predictions.scores
    predicted = predictions.prediction.cpu().numpy()
    groups = (predictions.group.cpu().numpy() + 1).astype(object)
    groups[predicted != UNKNOWN] = None
    return {
        "path": paths,
        "prediction": names[predicted],
        "closest": names[scores.closest.cpu().numpy()],
        "unknown_score": as_written(scores.unknown_score.cpu().numpy()).tolist(),
        "group": groups,
        "confidence": predictions.confidence.cpu().numpy().astype(float).round(4).tolist(),
        "status": _statuses(predictions, audited),
        "runner_up": [None] * len(paths) if scores.runner_up is None else names[scores.runner_up.cpu().numpy()],
        "group_name": map(record.group_names.get, groups),
    }


def _statuses(predictions: Predictions, audited: np.ndarray) -> np.ndarray:
    statuses = np.full(len(audited), None)
    if predictions.sure is not None:
        sure = predictions.sure.cpu().numpy()
        statuses[~sure] = UNSURE
        statuses[sure & audited] = SURE
        statuses[sure & ~audited] = UNAUDITED
    if predictions.checked is not None:
        statuses[predictions.checked.cpu().numpy()] = CHECKED
    return statuses


def as_written(unknown_score: np.ndarray) -> np.ndarray:
    """Rounded to the six digits of the table, so that scores worked out from that agree with the run's own."""
    return np.fromiter((float(f"{value:.6g}") for value in unknown_score.tolist()), float)


def has_boxes(paths: Sequence[str | None]) -> bool:
    return bool(paths and paths[0] and box_in(paths[0]))


def columns(top: int = 0) -> tuple[str, ...]:
    """The `COLUMNS`, and two more for each of the `top` likeliest answers."""
    names = list(COLUMNS)
    for place in range(1, top + 1):
        names += [f"class_{place}", f"probability_{place}"]
    return tuple(names)


def as_dictionary(row: Sequence[Any]) -> Row:
    top = (len(row) - len(COLUMNS)) // 2  # Any further cells are a class and a probability for each likely answer.
    cells = dict(zip(columns(top), row, strict=True))
    return cells | _box_cells(cells["path"])


def _box_cells(path: str | None) -> Row:
    box = box_in(path) if path else None
    if not (path and box):
        return {}
    file, _, _ = path.rpartition("#id=")
    annotation, *place = box
    return dict(zip(BOX_COLUMNS, (annotation, file, *place), strict=True))


def write_predictions(path: Path, rows: Iterable[Sequence[Any]], boxes: bool, top: int = 0) -> None:
    header = columns(top)
    if boxes:
        header += BOX_COLUMNS
        rows = map(_with_its_box, rows)
    write_csv(path, header, rows)


def _with_its_box(row: Sequence[Any]) -> list[Any]:
    box = _box_cells(row[COLUMNS.index("path")])
    return [*row, *(box.get(column) for column in BOX_COLUMNS)]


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
        ours = {*columns(top=len(header)), *BOX_COLUMNS}  # Its `top` is not known, but is less than that.
        if header[: len(NEEDED_COLUMNS)] != NEEDED_COLUMNS or not set(header) <= ours:
            return False
        prediction = header.index("prediction")
        closest = header.index("closest")
        group = header.index("group")
        for row in rows:
            if len(row) != len(header):
                return False
            expected = UNKNOWN_NAME if row[group] else row[closest]
            if row[prediction] != expected:
                return False
        return True
    return False


def each_prediction(run: RunFiles) -> Iterator[Row]:
    """The table may have been sorted, corrected or saved again from a spreadsheet. It must still have every image."""
    path = run.path / run_files.PREDICTIONS
    if not path.is_file():
        run.require_whole(path.name)
    changed = not run.is_whole(path.name)
    names = {*run.record.class_names, UNKNOWN_NAME}
    count = 0
    paths = []
    for line, cells in read_table(path, MAX_TABLE_BYTES, NEEDED_COLUMNS, as_typed=False):
        try:
            row = _parsed(cells)
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {line} is cut short or damaged. {_RESTORE}") from None
        if changed:
            paths.append(row["path"])
            strange = sorted({row["prediction"], row["closest"]} - names)
            if strange:
                raise InputError(f"{path} has {some(strange)}, and the source has no such class. {_RESTORE}")
        count += 1
        yield row | _box_cells(row["path"])
    if count != run.record.target.images:
        raise InputError(f"{path} has {count} rows, but the run had {run.record.target.images} images. {_RESTORE}")
    if changed:
        _require_the_runs_images(run, paths)
        log.warning("%s has changed since the run wrote it, and is read as it is now.", path)


def _parsed(cells: Mapping[str, str]) -> Row:
    row: Row = {name: cells[name] for name in NEEDED_COLUMNS}
    row |= {name: cells.get(name) or None for name in OPTIONAL_COLUMNS}
    group = cells["group"].removesuffix(".0")  # pandas writes a column with gaps as floats.
    row["group"] = int(group or STRAYS) if cells["prediction"] == UNKNOWN_NAME else None
    for name in ("unknown_score", "confidence"):
        row[name] = float(cells[name].replace(",", "."))  # A spreadsheet may have saved decimal commas.
    return row


def _require_the_runs_images(run: RunFiles, paths: Sequence[str]) -> None:
    if not run.has(run_files.IMAGES):
        return
    keys = run.tensors(run_files.IMAGES)["paths"].numpy()
    if not np.array_equal(np.sort(integrity.path_keys(paths)), np.sort(keys)):
        raise InputError(f"{run.path / run_files.PREDICTIONS} lists other images than the run had. {_RESTORE}")


def score_quantiles(unknown_scores: np.ndarray) -> list[float]:
    """Every other percentile. New images are compared with these, to see whether they have drifted."""
    return as_written(np.quantile(unknown_scores, np.linspace(0.01, 0.99, 50))).tolist()
