"""What the cells of a checked file mean: writing those that a review adds, and reading a row as an answer."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, counted, some
from ..extract.files.tables import name_key
from ..extract.inputs.image_finder import is_address, path_in
from .files import FileRow, rows_in
from .table import GROUP, Answer

NEW = "new:"  # Before a label, this says that the class is meant to be new, and is no misspelling.

# Both cells start with a letter, so that no spreadsheet takes them for numbers.
_FINGERPRINT = re.compile(r"x(?P<digest>[0-9a-f]{32})")
_ASKED = re.compile(r"t(?P<target>\w{8}|)_(?P<classes>\w{8})")


def fingerprint_cell(digest: bytes) -> str:
    """Give the cell `fingerprint`, which names an image by its content. It is empty if the digest is all zeros."""
    return f"x{digest.hex()}" if any(digest) else ""


def asked_cell(digests: np.ndarray, classes: Iterable[str]) -> str:
    """Give the cell `asked`, which records the target and the classes of the run that a review is of."""
    target = id_of_target(digests) if digests.any() else ""
    return f"t{target}_{classes_id(classes)}"


def id_of_target(digests: np.ndarray) -> str:
    """Give a target's id: a short hash of its images' `digests`, (images, 16), whatever their order and copies."""
    distinct = np.unique(np.ascontiguousarray(digests).view("V16"))
    return hashlib.sha256(distinct.tobytes()).hexdigest()[:8]


def classes_id(classes: Iterable[str]) -> str:
    """Give a short hash of a set of classes."""
    names = "\0".join(sorted(set(classes)))
    return hashlib.sha256(names.encode(errors="replace")).hexdigest()[:8]


def filled_name(table: Path) -> str:
    """Give the name under which the review page saves the filled table."""
    return f"{table.stem}-labelled.csv"


def read_checked(files: Sequence[str | Path]) -> tuple[list[list[Answer]], list[str]]:
    """Give the rows of each file that has any label, and warnings about the files. A row's label may be empty."""
    rounds = []
    warnings = []
    for name in files:
        file = Path(name).expanduser()
        rows, ambiguous = _read_file(file)
        if ambiguous:
            images = counted(len(ambiguous), "image")
            warnings.append(f"{file} gives {images} several labels, and so none: {some(ambiguous)}.")
        if any(row.label for row in rows):
            rounds.append(rows)
        else:
            warnings.append(_blank_file_warning(file))
    return rounds, warnings


def _blank_file_warning(file: Path) -> str:
    warning = f"No row of {file} has a label, so it changed nothing."
    if file.suffix.lower() == ".csv":
        warning += f" The review page saves your labels as {filled_name(file)}, among the browser's downloads."
    return warning


def _read_file(file: Path) -> tuple[list[Answer], list[str]]:
    """Give the file's rows, and the paths of those with several labels."""
    answers = []
    ambiguous = []
    is_from_label_studio = False
    for row in rows_in(file):
        is_from_label_studio = "image" in row.cells
        labels = _labels_in(row)
        answer = _as_answer(row, labels[0] if len(labels) == 1 else "")
        answers.append(answer)
        if len(labels) > 1:
            ambiguous.append(answer.path)

    is_own_table = file.suffix.lower() == ".csv" and not is_from_label_studio
    if is_own_table and any(answer.label for answer in answers):
        answers = [_unknown_if_emptied(answer) for answer in answers]
    return answers, ambiguous


def _labels_in(row: FileRow) -> list[str]:
    """List the row's distinct labels. A class that was typed in Label Studio overrules any that was chosen there."""
    typed = row.cells.get("new_class")
    labels = [NEW + typed] if typed else list(dict.fromkeys(row.labels))
    if "\n" in "".join(labels):
        raise InputError(f"{row.where}: a quote opens that is not closed. Close it, or remove it.")
    return labels


def _as_answer(row: FileRow, label: str) -> Answer:
    cells = row.cells
    path = cells.get("path") or cells.get("image", "")
    fingerprint = _FINGERPRINT.fullmatch(cells.get("fingerprint", "").lower())
    asked = _ASKED.fullmatch(cells.get("asked", "").lower())
    covers = _FINGERPRINT.findall(cells.get("covers", "").lower())
    foreseen = bool(label) and name_key(label.removeprefix(NEW)) == name_key(cells.get("prediction", ""))
    return Answer(
        label=label,
        path=path_in(path) if is_address(path) else path,
        digest=bytes.fromhex(fingerprint["digest"]) if fingerprint else b"",
        sample=cells.get("sample", "").casefold(),
        asked_target=asked["target"] if asked else "",
        asked_classes=asked["classes"] if asked else "",
        foreseen=foreseen,
        where=row.where,
        covers=tuple(map(bytes.fromhex, covers)),
    )


def _unknown_if_emptied(answer: Answer) -> Answer:
    """A named group's table comes with its labels filled in, so an empty one says that the image does not belong."""
    if answer.sample == GROUP and not answer.label:
        return replace(answer, label=UNKNOWN_NAME)
    return answer
