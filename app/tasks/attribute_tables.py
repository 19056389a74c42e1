"""Reading a table of class by attribute: CSV, TSV, AwA's text files, or the zero-shot benchmarks' .mat."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..domains.class_names import Names
from ..extract.errors import InputError, log, some
from ..extract.files.tables import MEGABYTE, name_key, number_in, read_text, separator_of, split_rows
from ..extract.files.vocabulary import read_names
from ..extract.inputs.array_files import open_arrays

MAX_TABLE_BYTES = 64 * MEGABYTE
_MISSING = -1.0  # AwA's mark.
_WORDS = dict.fromkeys(("yes", "y", "true", "x"), 1.0) | dict.fromkeys(("no", "n", "false"), 0.0)
_WORDS |= dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "?"), _MISSING)
_SUMS = {"total", "totals", "grandtotal", "subtotal", "sum", "average", "mean"}  # A spreadsheet's last row or column.
_NOTES = {"remark", "remarks", "note", "notes", "comment", "comments", "description", "descriptions"}
_AWA_MATRICES = ("predicate-matrix-binary.txt", "predicate-matrix-continuous.txt")


@dataclass(frozen=True)
class AttributeTable:
    """`values` is (classes, attributes), with NaN where a value is missing.

    A bare list of attributes has no classes at first, and the values that it then gets were not `given`.
    """

    path: Path
    classes: list[str]
    attributes: list[str]
    values: np.ndarray
    given: bool = True

    @cached_property
    def _names(self) -> Names:
        return Names(self.classes, str(self.path))

    def row(self, name: str) -> int | None:
        spelt = self._names.find(name)
        return None if spelt is None else self.classes.index(spelt)

    def source_rows(self, source: Sequence[str]) -> list[int]:
        if missing := [name for name in source if self.row(name) is None]:
            columns = Names(self.attributes, str(self.path))
            fix = "Transpose the table" if all(map(columns.find, missing)) else "Add a row for each source class"
            raise InputError(f"{self.path} has no row for {some(missing)}.{self._names.hint(missing[0])} {fix}.")
        return [self.row(name) or 0 for name in source]

    def scaled(self, source: Sequence[str]) -> np.ndarray:
        """Every row in 0 to 1. The scale and the missing values come from the source's rows alone."""
        seen = self.values[self.source_rows(source)]
        filled_in = ~np.isnan(seen)
        top = seen[filled_in].max(initial=0)
        if not top:
            raise InputError(f"{self.path} gives the source's classes no attribute at all. Fill in their rows.")
        # Where only "yes" is ever marked, an empty cell means no.
        means = np.nansum(seen, axis=0) / filled_in.sum(0).clip(1) if seen[filled_in].min() < top else 0
        filled = np.where(np.isnan(self.values), means, self.values)
        tops = np.where(filled_in, seen, 0).max(0)
        return (filled / np.maximum(1, top if _one_unit(seen, tops) else tops)).clip(0, 1).astype(np.float32)


def _one_unit(values: np.ndarray, tops: np.ndarray) -> bool:
    """Whether the columns share a scale, as AwA's 0 to 100: none is yes or no, and few are far below the largest."""
    yes_or_no = (tops == 1) & (np.isnan(values) | (values == 0) | (values == 1)).all(0)
    return not yes_or_no.any() and (tops[tops > 0] < tops.max() / 10).mean() < 0.25 and tops.max() <= 100


def read_attributes(file: str | Path) -> AttributeTable:
    path = Path(file).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a table of class by attribute, or AwA's folder.")
    if path.is_dir() or path.name.lower() in _AWA_MATRICES:
        attributes, rows = _from_awa(path)
    elif path.suffix.lower() == ".mat":
        attributes, rows = _from_matlab(path)
    else:
        attributes, rows = _from_table(path)
        if not rows:
            return AttributeTable(path, [], attributes, np.empty((0, len(attributes))), given=False)
    by_class: dict[str, list[float]] = {}
    for name, *cells in rows:
        values = [_value(cell) for cell in cells]
        for attribute, cell, value in zip(attributes, cells, values, strict=True):
            if value is None:
                raise InputError(
                    f"{path} has '{cell}' for {name}, {attribute}. Write a number from 0 up, yes or no, "
                    "or remove the column if it is not an attribute."
                )
        if by_class.setdefault(name, values) != values:  # type: ignore[arg-type]
            raise InputError(f"{path} has two different rows for '{name}'. Keep one.")
    array = np.array(list(by_class.values()))
    return AttributeTable(path, list(by_class), attributes, np.where(array == _MISSING, np.nan, array))


def _value(cell: str) -> float | None:
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    if (value := number_in(cell.removesuffix("%"))) is None:
        return None
    if cell.endswith("%"):
        value /= 100
    return value if value == _MISSING or 0 <= value < np.inf else None


def _from_table(path: Path) -> tuple[list[str], list[list[str]]]:
    text = re.sub(r"(?m)^# .*", "", read_text(path, MAX_TABLE_BYTES))
    rows = list(split_rows(text, separator_of(text), path))
    if not rows:
        raise InputError(
            f"{path} is empty, so it is not a table. Give a table of class by attribute, or a list of words."
        )
    if all(sum(map(bool, cells)) == 1 for _, cells in rows):
        return read_names(path), []
    while len(rows) > 1 and _is_title(rows[0][1], rows[1][1]):
        rows.pop(0)
    if len(rows) == 1:
        return list(dict.fromkeys(filter(None, rows[0][1]))), []
    (_, header), *body = rows
    body = [(line, cells) for line, cells in body if cells != header] or body
    if header[0] and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        header = ["", *header]  # R leaves out the corner cell.
    width = max(len(cells) for _, cells in rows)
    header, *grid = (cells + [""] * (width - len(cells)) for cells in (header, *(cells for _, cells in body)))
    used = [column for column in range(width) if header[column] or any(cells[column] for cells in grid)]
    asides = [column for column in used[1:] if _word(header[column]) in _SUMS | _NOTES]
    used = _class_column_first([column for column in used if column not in asides], header, grid)
    names = [header[column] for column in used[1:]]
    if "" in names or (all(_value(name) is not None for name in names) and len(set(names)) < len(names)):
        raise InputError(f"{path} has columns without a name. Put every attribute's name in the first row.")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{path} has more than one column called {some(repeated)}. Rename or remove one.")
    left_out = [header[column] for column in asides]
    classes = []
    for (line, cells), padded in zip(body, grid, strict=True):
        if _word(title := padded[used[0]] or padded[0]) in _SUMS:
            left_out.append(title)
        elif len(cells) <= used[-1] or not padded[used[0]]:
            raise InputError(f"{path}, line {line}: a row needs a class name and then {len(names)} values.")
        else:
            classes.append([padded[column] for column in used])
    if left_out:
        log.info("%s: left out %s, as neither a class nor an attribute.", path, some(left_out))
    return names, classes


def _word(cell: str) -> str:
    return name_key(cell.rstrip(":"))


def _is_title(cells: list[str], below: list[str]) -> bool:
    """A title is followed by another row of words, where a header is followed by values."""
    words = sum(_value(cell) is None for cell in below[1:])
    filled = sum(map(bool, cells))
    filled_below = sum(map(bool, below))
    return (filled == 1 and (bool(cells[0]) or words > 0)) or (filled < filled_below and 2 * words > filled_below)


def _class_column_first(used: list[int], header: list[str], grid: list[list[str]]) -> list[int]:
    """The classes are in the first column of words. Row numbers before them, as pandas writes, are left out."""
    grid = [cells for cells in grid if _SUMS.isdisjoint(map(_word, cells))]
    worded = [column for column in used if all(_value(cells[column]) is None for cells in grid)]
    if not worded or worded[0] == used[0] or header[used[0]].lower() in ("class", "label", "name"):
        return used
    counting = [[str(start + row) for row in range(len(grid))] for start in (0, 1) if start + len(grid) > 2]
    numbered = header[used[0]].lower() in ("", "id", "index") or [cells[used[0]] for cells in grid] in counting
    kept = used[1:] if numbered else used
    return [worded[0], *(column for column in kept if column != worded[0])]


def _from_awa(path: Path) -> tuple[list[str], list[list[str]]]:
    folder = path if path.is_dir() else path.parent
    files = {file.name.lower(): file for file in folder.iterdir()}

    def lines(*names: str) -> list[str]:
        for name in names:
            if name in files:
                return [line.strip() for line in read_text(files[name], MAX_TABLE_BYTES).split("\n") if line.strip()]
        raise InputError(f"{folder} has no {' or '.join(names)}. Give AwA's folder, or a CSV file.")

    classes = [re.sub(r"^\d+\s+", "", line) for line in lines("classes.txt")]
    attributes = [re.sub(r"^\d+\s+", "", line) for line in lines("predicates.txt")]
    matrix = [line.split() for line in (lines(*_AWA_MATRICES) if path.is_dir() else lines(path.name.lower()))]
    if not matrix or len(matrix) != len(classes) or any(len(row) != len(attributes) for row in matrix):
        raise InputError(
            f"The matrix in {folder} must have {len(classes)} rows of {len(attributes)} values, to match classes.txt "
            "and predicates.txt. Restore the files."
        )
    return attributes, [[name, *row] for name, row in zip(classes, matrix, strict=True)]


def _from_matlab(path: Path) -> tuple[list[str], list[list[str]]]:
    """att_splits.mat of Xian et al. (2017). It names no attribute, so their names are those in predicates.txt."""
    arrays = open_arrays(path)
    matrix = next((name for name in ("original_att", "att") if name in arrays.names), None)
    if matrix is None or "allclasses_names" not in arrays.names:
        raise InputError(f"{path} must hold att and allclasses_names, as att_splits.mat does. Or save it as CSV.")
    classes = [str(name).strip() for name in arrays.load("allclasses_names").ravel()]
    values = arrays.load(matrix)
    if values.ndim != 2 or len(classes) not in values.shape:
        raise InputError(f"{path} names {len(classes)} classes, but {matrix} has shape {values.shape}. Restore it.")
    values = values.T if values.shape[1] == len(classes) else values
    beside = path.with_name("predicates.txt")
    names = re.findall(r"(?m)^\s*(?:\d+\s+)?(\S.*)", read_text(beside, MAX_TABLE_BYTES)) if beside.is_file() else []
    if len(names) != values.shape[1]:
        names = [f"attribute {number + 1}" for number in range(values.shape[1])]
    return names, [[name, *map(str, row)] for name, row in zip(classes, values.tolist(), strict=True)]
