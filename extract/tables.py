"""Text tables as people type them and spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import charset_normalizer

from .errors import InputError

MEGABYTE = 1 << 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_text(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes, with `\\n` line ends."""
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MEGABYTE} MB. Check that it is the right file.")
    match = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not a text file. From a spreadsheet, save it as 'CSV UTF-8'.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def split_rows(text: str, separator: str, origin: Path) -> list[tuple[int, list[str]]]:
    """The line number and cells of every row that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [unguard(cell.strip()) for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{origin}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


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


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read back what `write_csv` wrote."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = ([unguard(cell) for cell in row] for row in csv.reader(file))
    return [dict(zip(header, row, strict=False)) for row in rows]
