"""A table of class by attribute, from any of the files that can hold one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..domains.class_names import Names
from ..extract.errors import InputError, some
from .attribute_files import AWA_MATRICES, ClassRow, read_awa, read_matlab
from .attribute_spreadsheets import MISSING, read_spreadsheet, value_in


@dataclass(frozen=True)
class AttributeTable:
    """`values` is (classes, attributes), with NaN where a value is missing.

    A bare list of attributes has no classes at first. Its values are later estimated from text, and are not `given`.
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
        """The row of each of the source's classes, which must all have one."""
        rows = [self.row(name) for name in source]
        missing = [name for name, row in zip(source, rows, strict=True) if row is None]
        if missing:
            columns = Names(self.attributes, str(self.path))
            is_transposed = all(columns.find(name) for name in missing)
            fix = "Transpose the table" if is_transposed else "Add a row for each source class"
            raise InputError(f"{self.path} has no row for {some(missing)}.{self._names.hint(missing[0])} {fix}.")
        return [row for row in rows if row is not None]

    def scaled(self, source: Sequence[str]) -> np.ndarray:
        """(classes, attributes) from 0 to 1. The scale and the missing values come from the source's rows alone."""
        of_source = self.values[self.source_rows(source)]
        present = ~np.isnan(of_source)
        largest = of_source[present].max(initial=0)
        if not largest:
            raise InputError(f"{self.path} gives the source's classes no attribute at all. Fill in their rows.")

        only_yes_is_written = of_source[present].min() == largest
        if only_yes_is_written:  # Then an empty cell means no.
            values = np.where(np.isnan(self.values), 0, self.values)
        else:
            column_means = np.nansum(of_source, axis=0) / present.sum(0).clip(1)
            values = np.where(np.isnan(self.values), column_means, self.values)

        column_maxima = np.where(present, of_source, 0).max(0)
        scale = largest if _share_a_scale(of_source, column_maxima) else column_maxima
        return (values / np.maximum(1, scale)).clip(0, 1).astype(np.float32)


def _share_a_scale(values: np.ndarray, column_maxima: np.ndarray) -> bool:
    """Whether the columns are in one unit, as AwA's 0 to 100: none is yes or no, and few are far below the largest."""
    zero_or_one = np.isnan(values) | (values == 0) | (values == 1)
    yes_or_no = (column_maxima == 1) & zero_or_one.all(0)
    largest = column_maxima.max()
    far_below = column_maxima[column_maxima > 0] < largest / 10
    return not yes_or_no.any() and far_below.mean() < 0.25 and largest <= 100


def read_attributes(file: str | Path) -> AttributeTable:
    """Read a CSV or TSV file, a list of words, AwA's folder or a .mat file."""
    path = Path(file).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a table of class by attribute, or AwA's folder.")
    if path.is_dir() or path.name.lower() in AWA_MATRICES:
        text = read_awa(path)
    elif path.suffix.lower() == ".mat":
        text = read_matlab(path)
    else:
        text = read_spreadsheet(path)
        if not text.rows:
            return AttributeTable(path, [], text.attributes, np.empty((0, len(text.attributes))), given=False)

    by_class: dict[str, list[float]] = {}
    for row in text.rows:
        values = _values_of(row, text.attributes, path)
        if row.name in by_class and by_class[row.name] != values:
            raise InputError(f"{path} has two different rows for '{row.name}'. Keep one.")
        by_class.setdefault(row.name, values)
    matrix = np.array(list(by_class.values()))
    return AttributeTable(path, list(by_class), text.attributes, np.where(matrix == MISSING, np.nan, matrix))


def _values_of(row: ClassRow, attributes: list[str], path: Path) -> list[float]:
    values = []
    for attribute, cell in zip(attributes, row.cells, strict=True):
        value = value_in(cell)
        if value is None:
            raise InputError(
                f"{path} has '{cell}' for {row.name}, {attribute}. Write a number from 0 up, yes or no, "
                "or remove the column if it is not an attribute."
            )
        values.append(value)
    return values
