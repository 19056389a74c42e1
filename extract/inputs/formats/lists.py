"""A list with a path and a label on each line. One with a header is a table, and goes to `text_tables.py`."""

import re
from pathlib import Path

from ...errors import InputError
from ...files.decoding import is_at_hand
from ..image_finder import NamesNoImages
from ..kinds import LIST_SUFFIXES
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling, Row
from .table_rows import labelling_of
from .tags import split_tags
from .text_tables import IMAGE_SUFFIX_PATTERN, is_comment, table_in

_LINE = re.compile(
    rf"""["']?(?P<path>.+?{IMAGE_SUFFIX_PATTERN})["']?(?:(?P<gap>[\s,;|]+)(?P<label>.*))?""", re.IGNORECASE
)
_LINE_WITHOUT_A_SUFFIX = re.compile(r"(?P<path>.*[/\\].*?)(?P<gap>\s+)(?P<label>-?\d+)")
_SEVERAL_NUMBERS = re.compile(r"\d+(\s+[\d.]+)+|[\d.]+([,\s]+[\d.]+){3,}")
_PLAIN_PATH = re.compile(r"[\w./\\:~+-]+")


def recognises(file: LabelFile) -> bool:
    """A file without a list's suffix is one if one of its first lines is the path of an image, and at most a label."""
    if file.path.suffix.lower() in LIST_SUFFIXES:
        return True
    try:
        first_lines = file.text[:10_000].split("\n")[:5]
    except InputError:
        return False
    matches = (_LINE.fullmatch(line.strip()) for line in first_lines)
    paths = [match["path"] for match in matches if match]
    return any(_PLAIN_PATH.fullmatch(path) or is_at_hand(file.finder.root / path) for path in paths)


def recognises_ecotaxa(file: LabelFile) -> bool:
    return file.path.name.lower().startswith("ecotaxa")


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    table = table_in(file)
    if table and table.rows:
        return labelling_of(table, choice)

    rows = _rows(file, choice)
    if not rows:
        raise NamesNoImages(f"{file} names no images. Write one `path label` per line, or a header with `path` in it.")
    rows = _with_labels_from_the_front(rows, file.finder.root)

    # A list's labels count as a column called `label`, so that the user can choose them.
    has_labels = any(row.labels for row in rows)
    return Labelling(
        split_tags(rows, file.path, choice),
        "the list",
        chosen=has_labels and choice.names_column("label"),
        numbers="published",
        column="label" if has_labels else None,
        one_row_each=True,
    )


def _rows(file: LabelFile, choice: LabelChoice) -> list[Row]:
    rows: list[Row] = []
    for number, line in enumerate(file.text.split("\n"), 1):
        line = line.strip()
        match = _LINE.fullmatch(line) or _LINE_WITHOUT_A_SUFFIX.fullmatch(line)
        is_empty = not line.strip(",;|`")
        if is_empty or is_comment(match["path"] if match else line, file.finder.root):
            continue
        if not match:
            if not rows:  # Before the first image, such a line is a title.
                continue
            raise InputError(f"{file}, line {number}: '{line[:80]}' is not an image's path followed by a label.")

        label = (match["label"] or "").strip(" ,;|\t")
        if choice.wanted and _is_several_values(label, match["gap"] or ""):
            raise InputError(
                f"{file}, line {number}: '{label[:80]}' is more than one value. Keep only the label, or add a "
                "header that names the columns: `path` and `label`, and for a box `xmin`, `ymin`, `xmax`, `ymax`."
            )
        label = label.strip("\"'")
        rows.append(Row(number, match["path"], [label] if label else []))
    return rows


def _is_several_values(label: str, gap: str) -> bool:
    """Whether it is several numbers, or the separator in the `gap` before it comes again outside quotes."""
    if _SEVERAL_NUMBERS.fullmatch(label):
        return True
    separator = gap.strip(" ")[:1]
    return bool(separator) and separator in re.sub(r'"[^"]*"', "", label)


def _with_labels_from_the_front(rows: list[Row], root: Path) -> list[Row]:
    """Some lists have the label and then the path, so that a whole line was taken for a path.

    MXNet's have tabs, and a row's number before both.
    """
    first_line = rows[0].path
    if any(row.labels for row in rows) or is_at_hand(root / first_line):
        return rows
    separator = _separator_before_the_path(first_line, root)
    if separator is None:
        return rows

    split = []
    for row in rows:
        cells = row.path.split("\t") if separator == "\t" else row.path.split(separator, 1)
        *before, path = (cell.strip(' "') for cell in cells)
        label = before[-1] if before else ""
        split.append(Row(row.line, path, [label] if label else []))
    return split


def _separator_before_the_path(line: str, root: Path) -> str | None:
    if "\t" in line:
        return "\t"
    for separator in (",", ";", "|", " "):
        _, found, rest = line.partition(separator)
        if found and is_at_hand(root / rest.strip(' "')):
            return separator
    return None
