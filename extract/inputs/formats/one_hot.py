"""Flags, which are a table's columns of 0 and 1 or of true and false, and the classes that one-hot flags give."""

from collections.abc import Sequence
from functools import lru_cache

from ...errors import InputError
from ...files.tables import name_key, number_in
from .tables import Table

_NO_CLASS = {"unlabeled", "unlabelled", "nolabel"}  # Roboflow gives the images without a label a column.
# The share of the rows in which exactly one flag must be set. Two flags that have nothing to do with each other often
# differ by chance, and more seldom do.
_LEAST_SHARE_OF_TWO = 0.9
_LEAST_SHARE_OF_MORE = 0.75


def is_a_flag(table: Table, column: int) -> bool:
    """About a tenth of the cells may be slips, such as #REF!, so that `check_flags` gets to name them."""
    cells = table.cells(column)
    slips = sum(_bit(cell) is None for cell in cells)
    most_slips = (len(cells) + 4) // 10
    filled = sum(map(bool, cells))
    return slips <= most_slips and 2 * slips < filled


def varies(table: Table, flag: int) -> bool:
    return len({_bit(cell) for cell in table.cells(flag)}) > 1


def are_one_hot(table: Table, flags: Sequence[int]) -> bool:
    if len(flags) < 2:
        return False
    set_in_each_row = (sum(bool(_bit(row[flag])) for flag in flags) for row in table.rows.values())
    rows_with_one = sum(count == 1 for count in set_in_each_row)
    least_share = _LEAST_SHARE_OF_TWO if len(flags) == 2 else _LEAST_SHARE_OF_MORE
    return rows_with_one >= least_share * len(table.rows)


def check_flags(table: Table, flags: Sequence[int]) -> None:
    for row in table.rows.values():
        for flag in flags:
            if _bit(row[flag]) is None:
                raise InputError(
                    f"{table.origin} has '{row[flag]}' for {row[table.image_column]}, {table.header[flag]}. "
                    "Write 0 or 1 there."
                )


def one_hot_labels(table: Table, flags: Sequence[int]) -> list[list[str]]:
    """For each row, the names of the flags that are set."""
    classes = [flag for flag in flags if name_key(table.header[flag]) not in _NO_CLASS]
    return [[table.header[flag] for flag in classes if _bit(row[flag])] for row in table.rows.values()]


@lru_cache(1024)
def _bit(cell: str) -> bool | None:
    """Whether a cell is set, or None if it is neither set nor clear."""
    number = number_in(cell)
    if number is not None:
        return {0.0: False, 1.0: True}.get(number)
    return {"true": True, "false": False, "": False}.get(cell.lower())
