"""Reads a text table that is mostly numbers, as features and their labels are saved."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..files.tables import MEGABYTE, column_key, number_in, read_text, separator_of, split_rows
from .column_names import LABEL_COLUMNS

_MAX_TABLE_BYTES = 4096 * MEGABYTE  # The whole text is held in memory.
_FIRST_ROWS = 50  # Titles and the header are looked for among so many.


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_columns(file: Path) -> dict[str, np.ndarray]:
    """Each column by its name, or without a header by its number from 0. Row numbers without a name are left out."""
    text = read_text(file, _MAX_TABLE_BYTES)
    rows = map(_Row._make, split_rows(text, _separator(text), file))
    first_rows = _without_titles(list(islice(rows, _FIRST_ROWS)))

    if len(first_rows) > 1 and _is_header(first_rows[0].cells, first_rows[1].cells):
        header = first_rows.pop(0).cells
    else:
        header = [""] * len(first_rows[0].cells)
    example = first_rows[0].cells
    header = _aligned(header, example)

    columns = _parse(chain(first_rows, rows), len(header), _text_columns(header, example), file)
    return _by_name(columns, header, file)


def _separator(text: str) -> str:
    separator = separator_of(text)
    if separator in text:
        return separator
    last_word = text[-200:].split()[-1]
    return separator if number_in(last_word) is None else " "  # As numpy.savetxt writes.


def _without_titles(rows: list[_Row]) -> list[_Row]:
    """A title has one cell, above rows of three or more."""
    while len(rows) > 1 and rows[0].filled == 1 and rows[-1].filled > 2:
        rows = rows[1:]
    return rows


def _is_header(cells: Sequence[str], below: Sequence[str]) -> bool:
    above_numbers = [cell for cell, under in zip(cells, below, strict=False) if number_in(under) is not None]
    has_words_above_numbers = any(cell and number_in(cell) is None for cell in above_numbers)
    numbers = [cell for cell in cells if number_in(cell) is not None]
    counts_its_columns = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))  # As pandas does.
    names_the_labels = any(column_key(cell) in LABEL_COLUMNS for cell in cells)
    return has_words_above_numbers or counts_its_columns or names_the_labels


def _aligned(header: list[str], example: Sequence[str]) -> list[str]:
    """The header with a cell for each column of the `example` row, and none for empty columns at the end."""
    if any(header) and len(example) == len(header) + 1 and example[-1]:
        header = ["", *header]  # R leaves out the corner cell.
    while header and not header[-1] and not any(example[len(header) - 1 :]):
        header = header[:-1]
    return header


def _text_columns(header: Sequence[str], example: Sequence[str]) -> list[int]:
    """The columns that may hold text. Every cell of the others must be a number."""
    columns = []
    for column, (name, cell) in enumerate(zip(header, example, strict=False)):
        is_outer = column in (0, len(header) - 1)
        if is_outer or number_in(cell) is None or column_key(name) in LABEL_COLUMNS:
            columns.append(column)
    return columns


def _parse(rows: Iterable[_Row], width: int, text_columns: Sequence[int], file: Path) -> list[np.ndarray]:
    """An array for each column. A row at a time becomes float32, with zeros in the place of any text."""
    texts: dict[int, list[str]] = {column: [] for column in text_columns}
    numbers = []
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise InputError(f"{file}, line {line}: {len(cells)} cells, where the other rows have {width}. Fix it.")
        for column in text_columns:
            texts[column].append(cells[column])
            cells[column] = "0"
        try:
            numbers.append(np.array([cell.replace(",", ".") for cell in cells[:width]], np.float32))
        except ValueError:
            wrong = next(cell for cell in cells if number_in(cell) is None)
            raise InputError(f"{file}, line {line}: '{wrong[:40]}' is not a number. Fix or remove that row.") from None

    columns = list(np.stack(numbers, axis=1))
    for column, cells in texts.items():
        values = [number_in(cell or "nan") for cell in cells]
        columns[column] = np.array(cells if None in values else values)
    return columns


def _by_name(columns: Sequence[np.ndarray], header: Sequence[str], file: Path) -> dict[str, np.ndarray]:
    names = [name or str(column) for column, name in enumerate(header)]
    starts_with_row_numbers = any(header) and header[0] in ("", "Unnamed: 0") and columns[0].dtype.kind == "f"
    if starts_with_row_numbers:
        names = names[1:]
        columns = columns[1:]
    if len(set(names)) < len(names):
        raise InputError(f"{file} has two columns with one name. Give each its own, or remove the header.")
    return dict(zip(names, columns, strict=True))
