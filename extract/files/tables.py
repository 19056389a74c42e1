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
_MOST_TITLE_LINES = 50  # Above a header. It bounds the search in a file that has none.
_SEPARATORS = "\t;|,"  # The earlier one wins a tie. The comma is last because it may be a decimal mark.
_SEPARATOR_SAMPLE = 200  # Lines.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")
_GUARDED_STARTS = frozenset((*_FORMULA_STARTS, "'", " "))  # `guard` changes no text that starts otherwise.


def read_text(path: Path, limit: int, as_typed: bool = True) -> str:
    """The text of a file of at most `limit` bytes.

    If it is `as_typed` by a person, every line end becomes `\\n`. Otherwise a program wrote it, and a `\\r` is kept,
    since it may be part of a cell.
    """
    from bs4 import UnicodeDammit

    if status_of(path).size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MEGABYTE} MB. Check that it is the right file.")
    if path.is_file():
        refuse_pointer(path)
    content = bytes_of(path)
    if not content:  # UnicodeDammit would warn that it had to replace some characters.
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file. From a spreadsheet, save it as 'CSV UTF-8'.")
    if not as_typed and "\n" in text:
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def separator_of(text: str) -> str:
    """The separator that is on the most lines, outside quotes. For a single column it is the comma."""
    first_lines = text[:MEGABYTE].split("\n")[:_SEPARATOR_SAMPLE]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in first_lines]

    def lines_with(separator: str) -> int:
        return sum(separator in line for line in unquoted)

    commonest = max(_SEPARATORS, key=lines_with)
    return commonest if lines_with(commonest) else ","


def split_rows(
    text: str, separator: str, origin: Path, first_line: int = 1, as_typed: bool = True, comments: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not empty. `origin` is for messages.

    A table `as_typed` by a person may have spare spaces, and `comments` on lines that start with `# `.
    """
    lines_of_row: list[str] = []

    def lines() -> Iterator[str]:
        for match in re.finditer(r"[^\n]*\n", text if text.endswith("\n") else f"{text}\n"):
            lines_of_row.append(match[0])
            yield match[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=as_typed)
    line = first_line
    try:
        for row in reader:
            _require_closed_quotes(row, lines_of_row, separator, as_typed)
            cells = [unguard(cell.strip() if as_typed else cell) for cell in row]
            if any(cells) and not (as_typed and _is_remark(cells, comments)):
                yield line, cells
            line = first_line + reader.line_num
            lines_of_row.clear()
    except csv.Error:
        raise InputError(f"{origin}, line {line}: a quote opens that is not closed. Close it, or remove it.") from None


def _require_closed_quotes(row: list[str], lines: list[str], separator: str, as_typed: bool) -> None:
    """Raise csv.Error if a stray quote has made one row of these `lines`, or has taken in the file's last line end."""
    if len(lines) > 1:
        # A quoted cell may hold a line break, but then the row must also pass a strict reading.
        next(csv.reader(lines, delimiter=separator, skipinitialspace=as_typed, strict=True))
        if as_typed and len(row) == 1:
            raise csv.Error
    elif as_typed and row and row[-1].endswith("\n"):
        raise csv.Error


def _is_remark(cells: list[str], comments: bool) -> bool:
    """Whether the row is a comment, or a Markdown fence around a table that was copied from a page."""
    is_comment = comments and cells[0].startswith("# ")
    return is_comment or "".join(cells).startswith("```")


def number_in(cell: str) -> float | None:
    """A cell's number, with a point or a comma as its decimal mark."""
    if "_" in cell:  # Python would read a name such as 1_2 as a number.
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def column_key(name: str) -> str:
    """A column's name without case, and without what separates its words."""
    return re.sub(r"[\s_.-]", "", name.casefold())


def read_table(
    path: Path, limit: int, wanted: Sequence[str], as_typed: bool = True, comments: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and cells of each row under the header, which has the `wanted` columns among its own.

    Cells are named by their column in lower case. A short row lacks its last ones.
    """
    text = read_text(path, limit, as_typed)
    rows = split_rows(text, separator_of(text), path, as_typed=as_typed, comments=comments)
    header = _find_header(rows, wanted, path)
    columns = _column_names(header)
    for name in wanted:
        if columns.count(name) > 1:
            raise InputError(f"{path} has more than one column called {name}. Rename or remove one.")

    for line, row in rows:
        if any(row[len(columns) :]):
            if row[0].startswith("# "):
                continue
            raise InputError(f"{path}, line {line}: more cells than the header has. Put quotes around a cell's text.")
        if row != header:  # Files that were joined repeat their header.
            yield line, dict(zip(columns, row, strict=False))


def _find_header(rows: Iterator[tuple[int, list[str]]], wanted: Sequence[str], path: Path) -> list[str]:
    """Read past any title, up to the first row that has the `wanted` columns, and return that."""
    for _, cells in islice(rows, _MOST_TITLE_LINES):
        if set(wanted) <= set(_column_names(cells)):
            return cells
    raise InputError(f"{path} needs a header with the columns {' and '.join(wanted)}. Put one in its first line.")


def _column_names(header: list[str]) -> list[str]:
    return [re.sub(r"[\s-]", "_", cell.casefold()) for cell in header]


def guard(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula. A number such as -5 is none."""
    is_formula = text.lstrip("' ").startswith(_FORMULA_STARTS) and not _NEGATIVE.fullmatch(text)
    return "'" + text if is_formula else text


def unguard(text: str) -> str:
    """Undo `guard`."""
    is_guarded = text.startswith("'") and text.lstrip("' ").startswith(_FORMULA_STARTS)
    return text[1:] if is_guarded else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table whole or not at all. Strings are guarded; numbers stay numbers."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(guard, header))
        writer.writerows(map(_guarded_row, rows))


def _guarded_row(row: Sequence[object]) -> list[object]:
    # A look at the first character saves a call for nearly every cell of a long table.
    return [guard(cell) if isinstance(cell, str) and cell[:1] in _GUARDED_STARTS else cell for cell in row]


def has_header(path: Path, header: Sequence[str]) -> bool:
    """Whether the file starts as `write_csv` starts it."""
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        start = file.read(1 << 16)  # Some other file may be one very long line.
    first_row = next(csv.reader(io.StringIO(start, newline="")), [])
    return first_row == [guard(name) for name in header]


def name_key(name: str) -> str:
    """A name without case, spaces, `_`, or the `-` and `+` between words. `A+`, `A-` and `-1` keep their signs."""
    folded = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<=[^+-])[+-]+(?=[^+-])", "", folded)
