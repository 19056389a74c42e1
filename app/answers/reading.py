"""Reading the files in which a user hands over checked labels: tables, and Label Studio's exports."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, counted, some
from ..extract.files.tables import MEGABYTE, name_key, read_table
from ..extract.inputs.class_names import leaf_of
from ..extract.inputs.finding import is_address, path_in
from ..extract.inputs.formats import label_studio
from ..extract.inputs.formats.label_studio_values import choices_in
from ..extract.inputs.formats.records import as_cell
from ..extract.inputs.label_choice import LabelChoice, UnsettledLabels
from ..extract.inputs.rows import read_json
from .table import GROUP, Answer

NEW = "new:"
MOST_BYTES = 256 * MEGABYTE
_FINGERPRINT = re.compile(r"x([0-9a-f]{32})")

Cells = Mapping[str, str]


def fingerprint_cell(digest: bytes) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"x{digest.hex()}" if any(digest) else ""


def target_mark(digests: np.ndarray) -> str:
    return hashlib.sha256(np.unique(np.ascontiguousarray(digests).view("V16")).tobytes()).hexdigest()[:8]


def classes_mark(classes: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(sorted(set(classes))).encode(errors="replace")).hexdigest()[:8]


def asked_cell(digests: np.ndarray, classes: Iterable[str]) -> str:
    return f"t{target_mark(digests) if digests.any() else ''}_{classes_mark(classes)}"


def filled_name(table: Path) -> str:
    """What the review page calls the file that it saves."""
    return f"{table.stem}-labelled.csv"


def read_checked(files: Sequence[str | Path]) -> tuple[list[list[Answer]], list[str]]:
    """The rows of each file that has a label, and what is to be said of the files. A row's label may be empty."""
    rounds = []
    warnings = list[str]()
    for file in (Path(name).expanduser() for name in files):
        rows, torn = _read_file(file)
        if torn:
            warnings.append(f"{file} gives {counted(len(torn), 'image')} several labels, and so none: {some(torn)}.")
        if any(row.label for row in rows):
            rounds.append(rows)
        else:
            warnings.append(f"No row of {file} has a label, so it changed nothing.")
            if file.suffix.lower() == ".csv":
                warnings[-1] += (
                    f" The review page saves your labels as {filled_name(file)}, among the browser's downloads."
                )
    return rounds, warnings


def _read_file(file: Path) -> tuple[list[Answer], list[str]]:
    """Its rows, and the paths of those with several labels."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give `checked=` a table with the columns path and label.")
    rows = list[Answer]()
    torn = list[str]()
    exported = False
    for where, cells, labels in _from_json(file) if file.suffix.lower() == ".json" else _from_table(file):
        exported = "image" in cells
        path = cells.get("path") or cells.get("image", "")
        path = path_in(path) if is_address(path) else path
        labels = [NEW + cells["new_class"]] if cells.get("new_class") else list(dict.fromkeys(labels))
        if len(labels) > 1:
            torn.append(path)
        if "\n" in "".join(labels):
            raise InputError(f"{where}: a quote opens that is not closed. Close it, or remove it.")
        digest = _FINGERPRINT.fullmatch(cells.get("fingerprint", "").lower())
        asked = re.fullmatch(r"t(\w{8}|)_(\w{8})", cells.get("asked", "").lower())
        label = labels[0] if len(labels) == 1 else ""
        answer = Answer(
            label=label,
            path=path,
            digest=bytes.fromhex(digest[1]) if digest else b"",
            sample=cells.get("sample", "").casefold(),
            asked_target=asked[1] if asked else "",
            asked_classes=asked[2] if asked else "",
            foreseen=bool(label) and name_key(label.removeprefix(NEW)) == name_key(cells.get("prediction", "")),
            where=where,
            covers=tuple(map(bytes.fromhex, _FINGERPRINT.findall(cells.get("covers", "").lower()))),
        )
        rows.append(answer)
    if file.suffix.lower() == ".csv" and not exported and any(row.label for row in rows):
        # Emptying a cell of a named group says that the image is not of that class.
        rows = [replace(row, label=UNKNOWN_NAME) if row.sample == GROUP and not row.label else row for row in rows]
    return rows, torn


def _from_table(file: Path) -> Iterator[tuple[str, Cells, list[str]]]:
    columns = ("path", "label")
    for others in (columns, ("image", "label"), ("image", "choice")):
        with suppress(InputError):
            next(read_table(file, MOST_BYTES, others), None)
            columns = others
            break
    for line, cells in read_table(file, MOST_BYTES, columns, comments=False):
        label = cells.get(columns[1], "")
        labels = choices_in(label) if label.startswith(('{"', '[{"')) else [label]
        yield f"{file}, line {line}", cells, list(filter(None, labels))


def _choices(tasks: Sequence[label_studio.Task], file: Path) -> dict[int, list[str]]:
    """By the task's number, all that its annotators chose as the class."""
    questions = label_studio.answers_by_question(tasks)
    questions = {name: rows for name, rows in questions.items() if rows[0].region is None}
    try:
        question = label_studio.question_of(questions, file, LabelChoice())
    except UnsettledLabels:
        raise InputError(
            f"{file} answers several questions: {some(sorted(questions))}. Export it as CSV, and rename the column "
            "with the classes to `label`."
        ) from None
    choices: dict[int, list[str]] = {}
    for row in questions.get(question, []):
        choices.setdefault(row.line, []).extend(map(leaf_of, row.labels))
    return choices


def _from_json(file: Path) -> Iterator[tuple[str, Cells, list[str]]]:
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is larger than the limit of {MOST_BYTES // MEGABYTE} MB. Export only one project.")
    tasks = read_json(file)
    try:
        full = label_studio.are_tasks(tasks)
        choices = _choices(tasks, file) if full else {}
        for number, task in enumerate(tasks):
            cells = {key: as_cell(value) for key, value in (task["data"] if full else task).items()}
            cells["image"] = label_studio.image_of(cells)
            if full:
                typed = (
                    result["value"]["text"]
                    for result in label_studio.results_of(task)
                    if result.get("type") == "textarea" and result.get("from_name") == "new_class"
                )
                cells["new_class"] = "".join(next(typed, [])[:1])
            labels = choices.get(number + 1, []) if full else choices_in(cells.get("label") or cells.get("choice", ""))
            yield f"{file}, task {number + 1}", cells, labels
    except (KeyError, TypeError, AttributeError, IndexError):
        raise InputError(
            f"{file} is not Label Studio's export of some tasks. Export them as JSON, or as CSV."
        ) from None
