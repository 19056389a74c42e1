"""The benchmarks' own files of attributes: AwA's text files, and the zero-shot benchmarks' .mat."""

import re
from pathlib import Path
from typing import NamedTuple

from ..extract.errors import InputError
from ..extract.files.tables import MEGABYTE, read_text
from ..extract.inputs.array_files import open_arrays

MAX_TABLE_BYTES = 64 * MEGABYTE  # A table is read whole. A larger file is more likely the wrong one.
AWA_MATRICES = ("predicate-matrix-binary.txt", "predicate-matrix-continuous.txt")  # A folder gives the first it has.


class ClassRow(NamedTuple):
    name: str
    cells: list[str]  # One for each attribute.


class TextTable(NamedTuple):
    """A table of class by attribute whose cells are still text. A bare list of attributes has no rows."""

    attributes: list[str]
    rows: list[ClassRow]


def read_awa(path: Path) -> TextTable:
    """Read the folder of Animals with Attributes, or one of the matrices in it."""
    folder = path if path.is_dir() else path.parent
    files = {file.name.lower(): file for file in folder.iterdir()}

    def lines_of_first(*names: str) -> list[str]:
        for name in names:
            if name in files:
                lines = read_text(files[name], MAX_TABLE_BYTES).split("\n")
                return [line.strip() for line in lines if line.strip()]
        raise InputError(f"{folder} has no {' or '.join(names)}. Give AwA's folder, or a CSV file.")

    classes = [_without_number(line) for line in lines_of_first("classes.txt")]
    attributes = [_without_number(line) for line in lines_of_first("predicates.txt")]
    matrix_names = AWA_MATRICES if path.is_dir() else (path.name.lower(),)
    matrix = [line.split() for line in lines_of_first(*matrix_names)]
    if not matrix or len(matrix) != len(classes) or any(len(row) != len(attributes) for row in matrix):
        raise InputError(
            f"The matrix in {folder} must have {len(classes)} rows of {len(attributes)} values, to match classes.txt "
            "and predicates.txt. Restore the files."
        )
    rows = [ClassRow(name, cells) for name, cells in zip(classes, matrix, strict=True)]
    return TextTable(attributes, rows)


def _without_number(line: str) -> str:
    return re.sub(r"^\d+\s+", "", line)


def read_matlab(path: Path) -> TextTable:
    """Read att_splits.mat of Xian et al. (2017)."""
    arrays = open_arrays(path)
    matrix = next((name for name in ("original_att", "att") if name in arrays.names), None)
    if matrix is None or "allclasses_names" not in arrays.names:
        raise InputError(f"{path} must hold att and allclasses_names, as att_splits.mat does. Or save it as CSV.")

    classes = [str(name).strip() for name in arrays.load("allclasses_names").ravel()]
    values = arrays.load(matrix)
    if values.ndim != 2 or len(classes) not in values.shape:
        raise InputError(f"{path} names {len(classes)} classes, but {matrix} has shape {values.shape}. Restore it.")
    if values.shape[1] == len(classes):
        values = values.T

    rows = [ClassRow(name, list(map(str, row))) for name, row in zip(classes, values.tolist(), strict=True)]
    return TextTable(_attribute_names_beside(path, count=values.shape[1]), rows)


def _attribute_names_beside(path: Path, count: int) -> list[str]:
    """The .mat file names no attribute. They are named as in predicates.txt if that fits, and otherwise numbered."""
    predicates = path.with_name("predicates.txt")
    if predicates.is_file():
        names = re.findall(r"(?m)^\s*(?:\d+\s+)?(\S.*)", read_text(predicates, MAX_TABLE_BYTES))
        if len(names) == count:
            return names
    return [f"attribute {number + 1}" for number in range(count)]
