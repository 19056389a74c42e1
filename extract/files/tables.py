"""Text tables as people type them and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..errors import InputError
from .file_kinds import refuse_pointer

MEGABYTE = 1 << 20
_MOST_TITLE_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_text(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes, with `\\n` line ends."""
    from bs4 import UnicodeDammit

    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MEGABYTE} MB. Check that it is the right file.")
    refuse_pointer(path)
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file. From a spreadsheet, save it as 'CSV UTF-8'.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def separator_of(text: str) -> str:
    """The separator is on the most lines. On a tie the comma loses, because it may be a decimal mark."""
    sample = [re.sub(r'"[^"]*"', "", line) for line in text[:MEGABYTE].split("\n")[:200]]
    lines = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    return max(lines, key=lines.__getitem__) if any(lines.values()) else ","


def split_rows(
    text: str, separator: str, origin: Path, first_line: int = 1, as_typed: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row with any. A table `as_typed` may have comments and spare spaces."""
    # The last line shows up inside any quote that is still open.
    lines = (match[0] for match in re.finditer(r"[^\n]*\n", f"{text}\n{separator}\n"))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=as_typed), first_line
    try:
        for row in reader:
            spans = first_line + reader.line_num > line + 1
            if spans and as_typed and (len(row) == 1 or any(separator in cell.partition("\n")[2] for cell in row)):
                raise csv.Error
            cells = [unguard(cell.strip() if as_typed else cell) for cell in row]
            if any(cells) and not (as_typed and cells[0].startswith("# ")):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(f"{origin}, line {line}: a quote opens that is not closed. Close it, or remove it.") from None


def column_key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def read_table(
    path: Path, limit: int, wanted: Sequence[str], as_typed: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and cells of each row under the header, which has the `wanted` columns among its own.

    Cells are named by their column in lower case. A short row lacks its last ones.
    """
    text = read_text(path, limit)
    rows = split_rows(text, separator_of(text), path, as_typed=as_typed)
    for _, cells in islice(rows, _MOST_TITLE_LINES):
        header = [re.sub(r"[\s-]", "_", cell.casefold()) for cell in cells]
        if set(wanted) <= set(header):
            break
    else:
        raise InputError(f"{path} needs a header with the columns {' and '.join(wanted)}. Put one in its first line.")
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path} has more than one column called {twice[0]}. Rename or remove one.")
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: more cells than the header has. Put quotes around a cell's text.")
        if row != cells:  # Files that were joined repeat their header.
            yield line, dict(zip(header, row, strict=False))


def guard(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip("' ").startswith(_FORMULA_STARTS) else text


def unguard(text: str) -> str:
    """Undo `guard`."""
    return text[1:] if text.startswith("'") and text.lstrip("' ").startswith(_FORMULA_STARTS) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table whole or not at all. Strings are guarded; numbers stay numbers."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(map(guard, header))
            writer.writerows([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
