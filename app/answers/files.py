"""The kinds of file that hold checked labels: tables, and Label Studio's exports. Each gives rows of one form."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..extract.errors import InputError, some
from ..extract.files.tables import MEGABYTE, read_table
from ..extract.inputs.class_names import leaf_of
from ..extract.inputs.formats import label_studio
from ..extract.inputs.formats.label_studio_values import choices_in
from ..extract.inputs.formats.records import as_cell
from ..extract.inputs.label_choice import LabelChoice, UnsettledLabels
from ..extract.inputs.label_file import read_json

MOST_BYTES = 256 * MEGABYTE  # A checked file's rows are all held in memory.

# The columns for the image and its label: unida's own, and then those of Label Studio's CSV export.
_COLUMNS = (("path", "label"), ("image", "label"), ("image", "choice"))
_JSON_STARTS = ('{"', '[{"')  # Label Studio writes a cell with several choices as JSON.


class FileRow(NamedTuple):
    where: str  # The file, and the line or task, for messages.
    cells: Mapping[str, str]
    labels: list[str]  # An export may give an image several.


def rows_in(file: Path) -> Iterator[FileRow]:
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give `checked=` a table with the columns path and label.")
    return _json_rows(file) if file.suffix.lower() == ".json" else _table_rows(file)


def _table_rows(file: Path) -> Iterator[FileRow]:
    image_column, label_column = _columns_of(file)
    for line, cells in read_table(file, MOST_BYTES, (image_column, label_column), comments=False):
        cell = cells.get(label_column, "")
        labels = choices_in(cell) if cell.startswith(_JSON_STARTS) else [cell]
        yield FileRow(f"{file}, line {line}", cells, [label for label in labels if label])


def _columns_of(file: Path) -> tuple[str, str]:
    for columns in _COLUMNS:
        with suppress(InputError):
            next(read_table(file, MOST_BYTES, columns), None)
            return columns
    return _COLUMNS[0]  # Reading then fails with a message that asks for these.


def _json_rows(file: Path) -> Iterator[FileRow]:
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is larger than the limit of {MOST_BYTES // MEGABYTE} MB. Export only one project.")
    tasks = read_json(file)
    try:
        if label_studio.are_tasks(tasks):
            yield from _full_export_rows(tasks, file)
        else:
            yield from _minimal_export_rows(tasks, file)
    except (KeyError, TypeError, AttributeError, IndexError):
        raise InputError(
            f"{file} is not Label Studio's export of some tasks. Export them as JSON, or as CSV."
        ) from None


def _full_export_rows(tasks: Sequence[label_studio.Task], file: Path) -> Iterator[FileRow]:
    """Read the export that Label Studio calls JSON, where a task has its data and its annotations apart."""
    choices = _choices_by_task(tasks, file)
    for number, task in enumerate(tasks, 1):
        cells = _as_cells(task["data"])
        cells["new_class"] = _typed_class(task)
        yield FileRow(f"{file}, task {number}", cells, choices.get(number, []))


def _minimal_export_rows(tasks: Sequence[Mapping[str, Any]], file: Path) -> Iterator[FileRow]:
    """Read the export that Label Studio calls JSON-MIN, where a task is as flat as a table's row."""
    for number, task in enumerate(tasks, 1):
        cells = _as_cells(task)
        labels = choices_in(cells.get("label") or cells.get("choice", ""))
        yield FileRow(f"{file}, task {number}", cells, labels)


def _as_cells(data: Mapping[str, Any]) -> dict[str, str]:
    cells = {key: as_cell(value) for key, value in data.items()}
    cells["image"] = label_studio.image_of(cells)
    return cells


def _typed_class(task: label_studio.Task) -> str:
    """Give what was typed into the box for a new class, which the labelling config of a review has."""
    for result in label_studio.results_of(task):
        if result.get("type") == "textarea" and result.get("from_name") == "new_class":
            lines = result["value"]["text"]
            return "".join(lines[:1])
    return ""


def _choices_by_task(tasks: Sequence[label_studio.Task], file: Path) -> dict[int, list[str]]:
    """Give every class that was chosen for a task's whole image, by the task's number from 1."""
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
