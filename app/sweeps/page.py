"""A sweep's report: its tables, and the figures of its grid, which are also saved for print."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ..report.pages import embedded, figure_style, save_for_print, write_page
from ..storage.run_format import REPORT
from .charts import grid_figures
from .rows import Row
from .tables import build_tables

_MOST_FIGURES, _MOST_LINES = 60, 500


def write_sweep_report(folder: Path, runs: Sequence[Row], failures: Sequence[str]) -> Path:
    for stale in list(folder.iterdir()):
        if re.fullmatch(r"(heatmap|line|ranks)-\d+\.(png|pdf)", stale.name):
            stale.unlink()
    figures, counts = [], Counter[str]()
    with figure_style():
        for kind, title, figure in islice(grid_figures(runs), _MOST_FIGURES):
            counts[kind] += 1
            save_for_print(figure, folder / f"{kind}-{counts[kind]}")
            figures.append((title, embedded(figure)))
    page = {"tables": build_tables(runs), "figures": figures, "failures": failures, "runs": len(runs)}
    return write_page(folder / REPORT, Path(__file__).with_suffix(".html"), most=_MOST_LINES, **page)
