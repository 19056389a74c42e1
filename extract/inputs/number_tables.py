"""A text table that is mostly numbers, as features and their labels are saved."""

from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files.tables import MEGABYTE, column_key, number_in, read_text, separator_of, split_rows
from .class_names import LABEL_COLUMNS

MAX_TABLE_BYTES = 4096 * MEGABYTE


def read_columns(file: Path) -> dict[str, np.ndarray]:
    """Each column by its name, or without a header by its number from 0. Row numbers without a name are left out."""
    text = read_text(file, MAX_TABLE_BYTES)
    separator = separator_of(text)
    if separator not in text and number_in(text[-200:].split()[-1]) is not None:  # As numpy.savetxt writes.
        separator = " "
    rows = split_rows(text, separator, file)
    start = list(islice(rows, 50))
    while len(start) > 1 and sum(map(bool, start[0][1])) == 1 < sum(map(bool, start[-1][1])) - 1:
        start.pop(0)  # A title.
    first = start[0][1]
    header = start.pop(0)[1] if len(start) > 1 and _is_header(first, start[1][1]) else [""] * len(first)
    example = start[0][1]
    if any(header) and len(example) == len(header) + 1 and example[-1]:
        header = ["", *header]  # R leaves out the corner cell.
    while header and not header[-1] and not "".join(example[len(header) - 1 :]):
        header = header[:-1]
    # Only the outer columns and the named ones can be text. They are kept as they are, and the rest as floats.
    texts: dict[int, list[str]] = {
        column: []
        for column, cell in enumerate(example[: len(header)])
        if number_in(cell) is None or column in (0, len(header) - 1) or column_key(header[column]) in LABEL_COLUMNS
    }
    numbers = []
    for line, cells in chain(start, rows):
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise InputError(
                f"{file}, line {line}: {len(cells)} cells, where the other rows have {len(header)}. Fix it."
            )
        for column, kept in texts.items():
            kept.append(cells[column])
            cells[column] = "0"
        try:
            numbers.append(np.array([cell.replace(",", ".") for cell in cells[: len(header)]], np.float32))
        except ValueError:
            wrong = next(cell for cell in cells if number_in(cell) is None)
            raise InputError(f"{file}, line {line}: '{wrong[:40]}' is not a number. Fix or remove that row.") from None
    columns = list(np.stack(numbers, axis=1))
    for column, kept in texts.items():
        values = [number_in(cell or "nan") for cell in kept]
        columns[column] = np.array(kept if None in values else values)
    names = [name or str(column) for column, name in enumerate(header)]
    if any(header) and header[0] in ("", "Unnamed: 0") and columns[0].dtype.kind == "f":
        names = names[1:]
        columns = columns[1:]
    if len(set(names)) < len(names):
        raise InputError(f"{file} has two columns with one name. Give each its own, or remove the header.")
    return dict(zip(names, columns, strict=True))


def _is_header(cells: list[str], below: list[str]) -> bool:
    """A header has words above numbers, or counts its columns as pandas does."""
    counts = [cell for cell in cells if number_in(cell) is not None]
    above_numbers = [cell for cell, under in zip(cells, below, strict=False) if number_in(under) is not None]
    worded = any(cell and number_in(cell) is None for cell in above_numbers)
    counting = len(counts) > 2 and counts == [str(number) for number in range(len(counts))]
    return worded or counting or any(column_key(cell) in LABEL_COLUMNS for cell in cells)
