"""A sweep's report: its tables, and the figures of its grid, which are also saved for print."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ..formats.run_files import REPORT
from ..pages.writing import embedded, figure_style, save_for_print, write_page
from .cells import Table
from .charts import grid_figures
from .rows import Row
from .tables import build_tables

_MOST_FIGURES, _MOST_LINES = 60, 500
_MOST_COLUMNS = 6  # As many as fit across a printed page.
_MEANS = ("Avg", "Blind", "field")


def _pieces(table: Table) -> list[list[int]]:
    """The cells of each piece of a wide table. Its overall mean comes first, and so is in view on any screen."""
    cells = list(range(len(table.header) - 1))
    mean = [cells.pop()] if table.header[-1] in _MEANS and table.header.count(table.header[-1]) == 1 else []
    count = max(1, -(-len(cells) // _MOST_COLUMNS))
    return [mean + cells[len(cells) * piece // count : len(cells) * (piece + 1) // count] for piece in range(count)]


def write_sweep_report(folder: Path, runs: Sequence[Row], failures: Sequence[str], warnings: Sequence[str]) -> Path:
    for stale in list(folder.iterdir()):
        if re.fullmatch(r"(heatmap|line|ranks)-\d+\.(png|pdf)", stale.name):
            stale.unlink()
    figures, counts = [], Counter[str]()
    with figure_style():
        for kind, title, figure in islice(grid_figures(runs), _MOST_FIGURES):
            counts[kind] += 1
            save_for_print(figure, folder / f"{kind}-{counts[kind]}")
            figures.append((title, embedded(figure)))
    tables = [(table, table.best(), _pieces(table)) for table in build_tables(runs)]
    page = {"tables": tables, "figures": figures, "failures": failures, "warnings": warnings, "runs": len(runs)}
    page["name"] = folder.resolve().name
    return write_page(folder / REPORT, Path(__file__).with_suffix(".html"), most=_MOST_LINES, **page)
