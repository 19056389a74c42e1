"""A sweep's report: its tables, and the figures of its grid, which are also saved for print."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

from ..pages.privacy import Shortened
from ..pages.writing import embedded, figure_style, save_for_print, write_page
from ..system.run_files import REPORT
from .cells import Table
from .figures import grid_figures
from .names import absolute_paths, without_folders
from .rows import RunRow
from .tables import build_tables

# These two keep the page of a huge grid quick to write and to open. tables.md has every row.
_MOST_FIGURES = 60
_MOST_ROWS = 500
_MOST_COLUMNS = 6  # As many as fit across a printed page.
_HEADINGS_OF_MEANS = ("Avg", "Blind", "field")


def write_sweep_report(folder: Path, runs: Sequence[RunRow], failures: Sequence[str], warnings: Sequence[str]) -> Path:
    shortened = Shortened([folder.resolve(), *absolute_paths(runs)])
    return write_page(
        folder / REPORT,
        Path(__file__).with_suffix(".html"),
        name=folder.resolve().name,
        runs=len(runs),
        failures=[shortened(failure) for failure in failures],
        warnings=[shortened(warning) for warning in warnings],
        figures=_save_figures(folder, runs),
        tables=[(table, table.best(), _pieces(table)) for table in build_tables(runs)],
        most=_MOST_ROWS,
    )


def _save_figures(folder: Path, runs: Sequence[RunRow]) -> list[tuple[str, str]]:
    """Save the figures as heatmap-1.pdf and so on. Returns each one's title, and its picture for the page."""
    for_the_page = []
    counts = Counter[str]()
    with figure_style():
        for kind, title, figure in islice(grid_figures(without_folders(runs)), _MOST_FIGURES):
            counts[kind] += 1
            save_for_print(figure, folder / f"{kind}-{counts[kind]}")
            for_the_page.append((title, embedded(figure)))
    return for_the_page


def _pieces(table: Table) -> list[list[int]]:
    """The columns of each piece of a wide table. Its overall mean comes first in each, to be in view on any screen."""
    columns = list(range(len(table.header) - 1))
    last_heading = table.header[-1]
    ends_in_the_overall_mean = last_heading in _HEADINGS_OF_MEANS and table.header.count(last_heading) == 1
    mean = [columns.pop()] if ends_in_the_overall_mean else []

    pieces = max(1, math.ceil(len(columns) / _MOST_COLUMNS))
    edges = [len(columns) * piece // pieces for piece in range(pieces + 1)]
    return [mean + columns[start:end] for start, end in pairwise(edges)]
