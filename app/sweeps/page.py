"""A sweep's report: its tables, and heat maps for a grid of two settings."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..report.pages import embedded, figure_style, rendered, short, write_page
from ..storage.files import write_whole
from ..storage.run_format import REPORT
from .tables import Row, build_tables, grouped, headline, metric_name, seed_means, task_of

_MOST_MAPS, _MOST_LINES = 40, 500


def write_sweep_report(folder: Path, runs: Sequence[Row], failures: Sequence[str]) -> Path:
    gridded = [run for run in runs if sum(value is not None for value in run["point"].values()) == 2]
    maps = list(grouped(gridded, lambda run: (run["variant"], run["split"])).items())[:_MOST_MAPS]
    for stale in range(1, _MOST_MAPS + 1):
        (folder / f"heatmap-{stale}.png").unlink(missing_ok=True)
    figures = []
    with figure_style():
        for number, ((variant, split), mine) in enumerate(maps, 1):
            title = f"{short(variant, 40)}, {split or 'all classes'}"
            figure = _heat_map(title, mine)
            write_whole(folder / f"heatmap-{number}.png", rendered(figure, "png"))
            figures.append((title, embedded(figure)))
    page = {"tables": build_tables(runs), "figures": figures, "failures": failures, "runs": len(runs)}
    return write_page(folder / REPORT, Path(__file__).with_suffix(".html"), most=_MOST_LINES, **page)


def _heat_map(title: str, runs: Sequence[Row]) -> Figure:
    metric, tasks = headline(runs), len(set(map(task_of, runs)))
    up, across = (name for name, value in runs[0]["point"].items() if value is not None)
    rows, columns = (list(dict.fromkeys(str(run["point"][name]) for run in runs)) for name in (up, across))
    values = np.full((len(rows), len(columns)), np.nan)
    for (row, column), mine in grouped(runs, lambda run: (str(run["point"][up]), str(run["point"][across]))).items():
        if means := seed_means(mine, metric, tasks):
            values[rows.index(row), columns.index(column)] = statistics.fmean(means.values())
    figure = Figure((5.2, 4))
    axes = figure.subplots()
    image = axes.imshow(values, cmap="viridis", aspect="auto", origin="lower", interpolation="none")
    figure.colorbar(image, label=metric_name(metric) + ("" if metric == "unknown_share" else " (oracle)"))
    axes.set(xlabel=across, ylabel=up, title=title)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    for row, column in np.argwhere(np.isfinite(values)) if values.size <= 150 else ():
        colour = "black" if np.greater(image.norm(values[row, column]), 0.6) else "white"
        axes.text(column, row, f"{values[row, column]:.1f}", ha="center", va="center", color=colour)
    return figure
