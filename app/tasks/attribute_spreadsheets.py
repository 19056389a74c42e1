"""A table of attributes as a person types it or a spreadsheet saves it, with its titles, totals and notes."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..extract.errors import InputError, log, some
from ..extract.files.tables import name_key, number_in, read_text, separator_of, split_rows
from ..extract.files.vocabulary import read_names
from .attribute_files import MAX_TABLE_BYTES, ClassRow, TextTable

MISSING = -1.0  # AwA's files write this for a missing value.
_VALUE_OF_WORD = {
    **dict.fromkeys(("yes", "y", "true", "x"), 1.0),
    **dict.fromkeys(("no", "n", "false"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "?"), MISSING),
}
# The headings of rows and columns that are neither a class nor an attribute.
_TOTALS = {"total", "totals", "grandtotal", "subtotal", "sum", "average", "mean"}
_NOTES = {"remark", "remarks", "note", "notes", "comment", "comments", "description", "descriptions"}


class _Line(NamedTuple):
    number: int  # In the file, for messages.
    cells: list[str]


def value_in(cell: str) -> float | None:
    """The attribute's value that a cell gives, which may be MISSING. None if the cell holds anything else."""
    if cell.lower() in _VALUE_OF_WORD:
        return _VALUE_OF_WORD[cell.lower()]
    value = number_in(cell.removesuffix("%"))
    if value is None:
        return None
    if cell.endswith("%"):
        value /= 100
    return value if value == MISSING or 0 <= value < np.inf else None


def read_spreadsheet(path: Path) -> TextTable:
    """Read a CSV or TSV file. A single column or a single row is a bare list of attributes."""
    text = re.sub(r"(?m)^# .*", "", read_text(path, MAX_TABLE_BYTES))
    lines = [_Line(number, cells) for number, cells in split_rows(text, separator_of(text), path)]
    if not lines:
        raise InputError(
            f"{path} is empty, so it is not a table. Give a table of class by attribute, or a list of words."
        )
    if all(_count_filled(line.cells) == 1 for line in lines):
        return TextTable(read_names(path), rows=[])

    while len(lines) > 1 and _is_title(lines[0].cells, below=lines[1].cells):
        lines.pop(0)
    if len(lines) == 1:
        attributes = dict.fromkeys(cell for cell in lines[0].cells if cell)
        return TextTable(list(attributes), rows=[])
    return _table_of(lines, path)


def _table_of(lines: list[_Line], path: Path) -> TextTable:
    """The first line is the header."""
    header, body = _header_and_body(lines)
    width = max(len(line.cells) for line in lines)
    header = _padded(header, width)
    grid = [_padded(line.cells, width) for line in body]

    used = [column for column in range(width) if header[column] or any(cells[column] for cells in grid)]
    totals_and_notes = [column for column in used[1:] if _heading(header[column]) in _TOTALS | _NOTES]
    used = [column for column in used if column not in totals_and_notes]
    columns = _class_column_first(used, header, grid)
    class_column, *attribute_columns = columns
    attributes = [header[column] for column in attribute_columns]
    _require_distinct_names(attributes, path)

    left_out = [header[column] for column in totals_and_notes]
    rows = []
    for line, cells in zip(body, grid, strict=True):
        title = cells[class_column] or cells[0]
        is_cut_short = len(line.cells) <= columns[-1]
        if _heading(title) in _TOTALS:
            left_out.append(title)
        elif is_cut_short or not cells[class_column]:
            raise InputError(f"{path}, line {line.number}: a row needs a class name and then {len(attributes)} values.")
        else:
            rows.append(ClassRow(cells[class_column], [cells[column] for column in attribute_columns]))
    if left_out:
        log.info("%s: left out %s, as neither a class nor an attribute.", path, some(left_out))
    return TextTable(attributes, rows)


def _is_title(cells: list[str], below: list[str]) -> bool:
    """A title is followed by another row of words, where a header is followed by values."""
    filled = _count_filled(cells)
    filled_below = _count_filled(below)
    words_below = sum(_is_word(cell) for cell in below[1:])
    if filled == 1 and (cells[0] or words_below):
        return True
    return filled < filled_below and 2 * words_below > filled_below


def _header_and_body(lines: list[_Line]) -> tuple[list[str], list[_Line]]:
    header = lines[0].cells
    body = [line for line in lines[1:] if line.cells != header] or lines[1:]  # Joined files repeat their header.
    rows_are_one_longer = all(len(line.cells) == len(header) + 1 and line.cells[-1] for line in body)
    if header[0] and rows_are_one_longer:  # R leaves out the corner cell.
        header = ["", *header]
    return header, body


def _class_column_first(columns: list[int], header: list[str], grid: list[list[str]]) -> list[int]:
    """The classes are in the first column of words. Row numbers before them, as pandas writes, are left out."""
    grid = [cells for cells in grid if _TOTALS.isdisjoint(map(_heading, cells))]
    first = columns[0]
    of_words = [column for column in columns if all(_is_word(cells[column]) for cells in grid)]
    if not of_words or of_words[0] == first or header[first].lower() in ("class", "label", "name"):
        return columns

    class_column = of_words[0]
    if header[first].lower() in ("", "id", "index") or _counts_the_rows([cells[first] for cells in grid]):
        columns = columns[1:]
    return [class_column, *(column for column in columns if column != class_column)]


def _counts_the_rows(cells: list[str]) -> bool:
    """Whether a column counts up from 0 or 1. It must reach 2, since a 0 and a 1 may be an attribute's values."""
    for start in (0, 1):
        numbers = range(start, start + len(cells))
        if numbers.stop > 2 and cells == list(map(str, numbers)):
            return True
    return False


def _require_distinct_names(attributes: list[str], path: Path) -> None:
    repeated = sorted({name for name in attributes if attributes.count(name) > 1})
    looks_like_values = bool(repeated) and not any(map(_is_word, attributes))
    if "" in attributes or looks_like_values:
        raise InputError(f"{path} has columns without a name. Put every attribute's name in the first row.")
    if repeated:
        raise InputError(f"{path} has more than one column called {some(repeated)}. Rename or remove one.")


def _is_word(cell: str) -> bool:
    return value_in(cell) is None


def _heading(cell: str) -> str:
    return name_key(cell.rstrip(":"))


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))
