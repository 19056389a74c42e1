"""A sweep's report: its tables, and the figures of its grid, which are also saved for print."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..pages.privacy import Shortened
from ..pages.writing import embedded, figure_style, save_for_print, short, write_page
from ..system.run_files import REPORT
from .cells import Table
from .rows import (
    OWN,
    Row,
    domain_name,
    grouped,
    headline,
    metric_name,
    point_of,
    score_of,
    scored_tasks,
    seed_means,
    task_of,
    whole_paths,
    without_folders,
)
from .tables import build_tables

_MOST_FIGURES = 60
_MOST_LINES = 500
_MOST_COLUMNS = 6  # As many as fit across a printed page.
_MEANS = ("Avg", "Blind", "field")


def _pieces(table: Table) -> list[list[int]]:
    """The cells of each piece of a wide table. Its overall mean comes first, and so is in view on any screen."""
    cells = list(range(len(table.header) - 1))
    mean = [cells.pop()] if table.header[-1] in _MEANS and table.header.count(table.header[-1]) == 1 else []
    count = max(1, -(-len(cells) // _MOST_COLUMNS))
    return [mean + cells[len(cells) * piece // count : len(cells) * (piece + 1) // count] for piece in range(count)]


def write_sweep_report(folder: Path, runs: Sequence[Row], failures: Sequence[str], warnings: Sequence[str]) -> Path:
    figures = []
    counts = Counter[str]()
    shortened = Shortened([folder.resolve(), *whole_paths(runs)])
    failures = list(map(shortened, failures))
    warnings = list(map(shortened, warnings))
    with figure_style():
        for kind, title, figure in islice(grid_figures(without_folders(runs)), _MOST_FIGURES):
            counts[kind] += 1
            save_for_print(figure, folder / f"{kind}-{counts[kind]}")
            figures.append((title, embedded(figure)))
    tables = [(table, table.best(), _pieces(table)) for table in build_tables(runs)]
    page = {"tables": tables, "figures": figures, "failures": failures, "warnings": warnings, "runs": len(runs)}
    page["name"] = folder.resolve().name
    return write_page(folder / REPORT, Path(__file__).with_suffix(".html"), most=_MOST_LINES, **page)


def grid_figures(runs: Sequence[Row]) -> Iterator[tuple[str, str, Figure]]:
    """Each figure with its kind and its title."""

    def with_settings(count: int) -> list[Row]:
        return [run for run in runs if len(_settings(run)) == count]

    for (variant, split), mine in grouped(with_settings(2), lambda run: (run["variant"], run["split"])).items():
        title = f"{short(variant, 40)}, {split or 'all classes'}"
        yield "heatmap", title, _heat_map(title, mine)
    for (split, setting), mine in grouped(with_settings(1), lambda run: (run["split"], *_settings(run))).items():
        title = f"{split or 'all classes'}, by {setting}"
        yield "line", title, _line_plot(title, setting, mine)
    metrics = {split: headline(mine) for split, mine in grouped(runs, lambda run: run["split"]).items()}
    for setting in dict.fromkeys(name for run in runs for name in _settings(run)):
        mine = [run for run in runs if setting in _settings(run) and score_of(run, OWN) is not None]
        if len(set(map(task_of, mine))) > 1 and len({str(run["point"][setting]) for run in mine}) > 1:
            title = f"Oracle: mean rank by {setting} for each target, in the tables' score; 1 is the best"
            yield "ranks", title, _rank_map(setting, mine, metrics)


def mean_ranks(setting: str, runs: Sequence[Row], metrics: Mapping[str, str]) -> dict[tuple[str, str], float]:
    """For each target and value: its mean rank among runs that differ only in `setting` (MLNet, Figure 4a).

    `metrics` has the score of each split's table.
    """
    from scipy.stats import rankdata

    def experiment(run: Row) -> tuple:
        return run["variant"], run["split"], task_of(run), run["seed"], repr(run["point"] | {setting: None})

    ranks: dict[tuple[str, str], list[float]] = {}
    for rivals in grouped(runs, experiment).values():
        scores = [-(score_of(run, metrics[run["split"]]) or 0) for run in rivals]
        for run, rank in zip(rivals, rankdata(scores), strict=True):
            ranks.setdefault((run["target"], str(run["point"][setting])), []).append(rank)
    return {key: statistics.fmean(values) for key, values in ranks.items()}


def _settings(run: Row) -> list[str]:
    return list(point_of(run))


def _score_label(metric: str) -> str:
    return metric_name(metric) + ("" if metric == "unknown_share" else " (oracle)")


def _line_plot(title: str, setting: str, runs: Sequence[Row]) -> Figure:
    """Values are evenly spaced, in the plan's order. The bars are the standard deviation over seeds."""
    metric = headline(runs)
    tasks = scored_tasks(runs)
    values = list(dict.fromkeys(str(run["point"][setting]) for run in runs))
    figure = Figure((5.2, 3.6))
    axes = figure.subplots()
    lines = []
    names = []
    for variant, mine in grouped(runs, lambda run: run["variant"]).items():
        by_value = grouped(mine, lambda run: str(run["point"][setting]))
        seeds = [list(seed_means(by_value.get(value, []), metric, tasks).values()) or [np.nan] for value in values]
        spread = [np.std(means, ddof=len(means) > 1) for means in seeds]
        lines.append(axes.errorbar(range(len(values)), list(map(np.mean, seeds)), spread, marker="o", capsize=3)[0])
        names.append(short(variant, 40))
    axes.set(xlabel=setting, ylabel=_score_label(metric), title=title)
    axes.set_xticks(range(len(values)), [short(value.rpartition("/")[2]) for value in values])
    figure.legend(lines, names, frameon=False, loc="outside lower center", ncols=3)
    return figure


def _heat_map(title: str, runs: Sequence[Row]) -> Figure:
    metric = headline(runs)
    tasks = scored_tasks(runs)
    (up, across) = _settings(runs[0])
    cells = grouped(runs, lambda run: (str(run["point"][up]), str(run["point"][across])))
    means = {key: statistics.fmean(seed_means(mine, metric, tasks).values() or [np.nan]) for key, mine in cells.items()}
    return _coloured(means, "viridis", _score_label(metric), xlabel=across, ylabel=up, title=title)


def _rank_map(setting: str, runs: Sequence[Row], metrics: Mapping[str, str]) -> Figure:
    ranks = mean_ranks(setting, runs, metrics)
    targets = {run["target"] for run in runs}
    if len(set(map(domain_name, targets))) == len(targets):
        ranks = {(domain_name(target), value): rank for (target, value), rank in ranks.items()}
    return _coloured(ranks, "viridis_r", "mean rank (oracle)", xlabel=setting, ylabel="target")


def _coloured(cells: dict[tuple[str, str], float], colours: str, label: str, **names: str) -> Figure:
    rows, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    values = np.array([[cells.get((row, column), np.nan) for column in columns] for row in rows])
    figure = Figure((5.2, 4))
    axes = figure.subplots()
    image = axes.imshow(values, cmap=colours, aspect="auto", origin="lower", interpolation="none")
    figure.colorbar(image, label=label)
    axes.set(**names)
    axes.set_xticks(range(len(columns)), list(map(short, columns)))
    axes.set_yticks(range(len(rows)), list(map(short, rows)))
    if values.size <= 150:
        for row, column in np.argwhere(np.isfinite(values)):
            light = image.to_rgba(values[row, column])[1] > 0.65
            axes.text(column, row, f"{values[row, column]:.1f}", ha="center", va="center", color="k" if light else "w")
    return figure
