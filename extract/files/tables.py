"""Text tables as people type them and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..errors import InputError
from .archives import bytes_of, status_of
from .file_kinds import refuse_pointer
from .writing import replacing

MEGABYTE = 1 << 20
_MOST_TITLE_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")
_GUARDED_STARTS = frozenset((*_FORMULA_STARTS, "'", " "))


def read_text(path: Path, limit: int, as_typed: bool = True) -> str:
    """The text of a file of at most `limit` bytes, with `\\n` line ends. Unless `as_typed`, a cell keeps its own."""
    from bs4 import UnicodeDammit

    if status_of(path)[1] > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MEGABYTE} MB. Check that it is the right file.")
    if path.is_file():
        refuse_pointer(path)
    text = UnicodeDammit(bytes_of(path), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file. From a spreadsheet, save it as 'CSV UTF-8'.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if as_typed or "\n" not in text else text


def separator_of(text: str) -> str:
    """The separator is on the most lines. On a tie the comma loses, because it may be a decimal mark."""
    sample = [re.sub(r'"[^"]*"', "", line) for line in text[:MEGABYTE].split("\n")[:200]]
    lines = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    return max(lines, key=lines.__getitem__) if any(lines.values()) else ","


def split_rows(
    text: str, separator: str, origin: Path, first_line: int = 1, as_typed: bool = True, comments: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row with any. A table `as_typed` may have `comments` and spare spaces."""
    raw: list[str] = []

    def lines() -> Iterator[str]:
        for match in re.finditer(r"[^\n]*\n", text if text.endswith("\n") else f"{text}\n"):
            raw.append(match[0])
            yield raw[-1]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=as_typed)
    line = first_line
    try:
        for row in reader:
            # A quoted cell may hold a line break, but then its quotes must be in order.
            if len(raw) > 1:
                next(csv.reader(raw, delimiter=separator, skipinitialspace=as_typed, strict=True))
                if as_typed and len(row) == 1:
                    raise csv.Error
            elif as_typed and row and row[-1].endswith("\n"):
                raise csv.Error
            cells = [unguard(cell.strip() if as_typed else cell) for cell in row]
            is_fence = as_typed and "".join(cells).startswith("```")  # Around a table that was copied from a page.
            if any(cells) and not is_fence and not (as_typed and comments and cells[0].startswith("# ")):
                yield line, cells
            line = first_line + reader.line_num
            raw.clear()
    except csv.Error:
        raise InputError(f"{origin}, line {line}: a quote opens that is not closed. Close it, or remove it.") from None


def number_in(cell: str) -> float | None:
    """A cell's number, with a point or a comma as its decimal mark."""
    try:
        return None if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return None


def column_key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def read_table(
    path: Path, limit: int, wanted: Sequence[str], as_typed: bool = True, comments: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and cells of each row under the header, which has the `wanted` columns among its own.

    Cells are named by their column in lower case. A short row lacks its last ones.
    """
    text = read_text(path, limit, as_typed)
    rows = split_rows(text, separator_of(text), path, as_typed=as_typed, comments=comments)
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
            if row[0].startswith("# "):
                continue
            raise InputError(f"{path}, line {line}: more cells than the header has. Put quotes around a cell's text.")
        if row != cells:  # Files that were joined repeat their header.
            yield line, dict(zip(header, row, strict=False))


def guard(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula. A number such as -5 is none."""
    is_formula = text.lstrip("' ").startswith(_FORMULA_STARTS) and not _NEGATIVE.fullmatch(text)
    return "'" + text if is_formula else text


def unguard(text: str) -> str:
    """Undo `guard`."""
    return text[1:] if text.startswith("'") and text.lstrip("' ").startswith(_FORMULA_STARTS) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table whole or not at all. Strings are guarded; numbers stay numbers."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(guard, header))
        writer.writerows(
            [guard(cell) if isinstance(cell, str) and cell[:1] in _GUARDED_STARTS else cell for cell in row]
            for row in rows
        )


def has_header(path: Path, header: Sequence[str]) -> bool:
    """Whether the file starts as `write_csv` starts it."""
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        return next(csv.reader(io.StringIO(file.read(1 << 16), newline="")), []) == list(map(guard, header))


def name_key(name: str) -> str:
    """A name without case, spaces, `_`, or the `-` and `+` between words. `A+`, `A-` and `-1` keep their signs."""
    folded = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<=[^+-])[+-]+(?=[^+-])", "", folded)
