"""The figures of a sweep's grid: heat maps, line plots and maps of mean ranks."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..pages.writing import short
from .names import domain_name
from .rows import (
    UNLABELLED_METRIC,
    RunRow,
    by_split,
    count_scored_tasks,
    count_tasks,
    grouped,
    has_labels,
    main_metric,
    metric_name,
    overall_mean,
    point_of,
    score_of,
    seed_means,
    task_of,
)

_MOST_NAME_LENGTH = 40  # Characters of a variant's name in a title or a legend.
_MOST_NUMBERED_CELLS = 150  # A larger map has no room for a number in each cell.
_LIGHT_GREEN = 0.65  # In viridis, a colour with more green than this is light, and gets black text.


class GridFigure(NamedTuple):
    kind: str  # How the names of its files begin.
    title: str
    figure: Figure


def grid_figures(runs: Sequence[RunRow]) -> Iterator[GridFigure]:
    """Each figure is only drawn when it is asked for."""
    yield from _heat_maps(runs)
    yield from _line_plots(runs)
    yield from _rank_maps(runs)


def _grid_settings(run: RunRow) -> list[str]:
    return list(point_of(run))


def _value_of(run: RunRow, setting: str) -> str:
    return str(run["point"][setting])


def _score_label(metric: str) -> str:
    name = metric_name(metric)
    return name if metric == UNLABELLED_METRIC else f"{name} (oracle)"


def _heat_maps(runs: Sequence[RunRow]) -> Iterator[GridFigure]:
    """One for each split and each variant that takes two of the grid's settings."""
    with_two_settings = [run for run in runs if len(_grid_settings(run)) == 2]
    for (variant, split), its_runs in grouped(with_two_settings, lambda run: (run["variant"], run["split"])).items():
        title = f"{short(variant, _MOST_NAME_LENGTH)}, {split or 'all classes'}"
        yield GridFigure("heatmap", title, _heat_map(title, its_runs))


def _heat_map(title: str, runs: Sequence[RunRow]) -> Figure:
    metric = main_metric(runs)
    tasks = count_scored_tasks(runs)
    vertical, horizontal = _grid_settings(runs[0])
    means = {}
    for cell, its_runs in grouped(runs, lambda run: (_value_of(run, vertical), _value_of(run, horizontal))).items():
        mean = overall_mean(its_runs, metric, tasks)
        means[cell] = np.nan if mean is None else mean
    return _coloured_cells(means, "viridis", _score_label(metric), xlabel=horizontal, ylabel=vertical, title=title)


def _line_plots(runs: Sequence[RunRow]) -> Iterator[GridFigure]:
    """One for each split and each setting, with the variants that take only that one of the grid's settings."""
    with_one_setting = [run for run in runs if len(_grid_settings(run)) == 1]
    plots = grouped(with_one_setting, lambda run: (run["split"], _grid_settings(run)[0]))
    for (split, setting), its_runs in plots.items():
        title = f"{split or 'all classes'}, by {setting}"
        yield GridFigure("line", title, _line_plot(title, setting, its_runs))


def _line_plot(title: str, setting: str, runs: Sequence[RunRow]) -> Figure:
    """Values are evenly spaced, in the plan's order. The bars are the standard deviation over seeds."""
    metric = main_metric(runs)
    tasks = count_scored_tasks(runs)
    values = list(dict.fromkeys(_value_of(run, setting) for run in runs))
    positions = range(len(values))
    figure = Figure((5.2, 3.6))
    axes = figure.subplots()

    lines = []
    names = []
    for variant, its_runs in grouped(runs, lambda run: run["variant"]).items():
        by_value = grouped(its_runs, lambda run: _value_of(run, setting))
        means: list[float] = []
        spreads: list[float] = []
        for value in values:
            scores = list(seed_means(by_value.get(value, []), metric, tasks).values())
            means.append(float(np.mean(scores)) if scores else np.nan)
            spreads.append(float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0)
        line, _, _ = axes.errorbar(positions, means, spreads, marker="o", capsize=3)
        lines.append(line)
        names.append(short(variant, _MOST_NAME_LENGTH))

    axes.set(xlabel=setting, ylabel=_score_label(metric), title=title)
    axes.set_xticks(positions, [short(value.rpartition("/")[2]) for value in values])  # A backbone loses its folders.
    figure.legend(lines, names, frameon=False, loc="outside lower center", ncols=3)
    return figure


def _rank_maps(runs: Sequence[RunRow]) -> Iterator[GridFigure]:
    """One for each setting of the grid that has several values and was run on several tasks with labels."""
    metrics = {split: main_metric(split_runs) for split, split_runs in by_split(runs).items()}
    settings = dict.fromkeys(setting for run in runs for setting in _grid_settings(run))
    for setting in settings:
        its_runs = [run for run in runs if setting in _grid_settings(run) and has_labels(run)]
        values = {_value_of(run, setting) for run in its_runs}
        if count_tasks(its_runs) > 1 and len(values) > 1:
            title = f"Oracle: mean rank by {setting} for each target, in the tables' score; 1 is the best"
            yield GridFigure("ranks", title, _rank_map(setting, its_runs, metrics))


def _rank_map(setting: str, runs: Sequence[RunRow], metrics: Mapping[str, str]) -> Figure:
    ranks = mean_ranks(setting, runs, metrics)
    targets = {run["target"] for run in runs}
    short_names = {domain_name(target) for target in targets}
    if len(short_names) == len(targets):
        ranks = {(domain_name(target), value): rank for (target, value), rank in ranks.items()}
    return _coloured_cells(ranks, "viridis_r", "mean rank (oracle)", xlabel=setting, ylabel="target")


def mean_ranks(setting: str, runs: Sequence[RunRow], metrics: Mapping[str, str]) -> dict[tuple[str, str], float]:
    """For each target and value: its mean rank among runs that differ only in `setting` (MLNet, Figure 4a).

    `metrics` has the score of each split's table.
    """
    from scipy.stats import rankdata

    def all_but_the_setting(run: RunRow) -> tuple[Any, ...]:
        return run["variant"], run["split"], task_of(run), run["seed"], repr(run["point"] | {setting: None})

    ranks = defaultdict(list)
    for rivals in grouped(runs, all_but_the_setting).values():
        scores = np.array([score_of(run, metrics[run["split"]]) or 0 for run in rivals])
        for run, rank in zip(rivals, rankdata(-scores), strict=True):
            ranks[run["target"], _value_of(run, setting)].append(rank)
    return {cell: statistics.fmean(its_ranks) for cell, its_ranks in ranks.items()}


def _coloured_cells(cells: Mapping[tuple[str, str], float], colour_map: str, label: str, **axis_texts: str) -> Figure:
    """A map of `cells`, whose keys are the names of a row and a column. `label` is that of the colour bar."""
    rows = list(dict.fromkeys(row for row, _ in cells))
    columns = list(dict.fromkeys(column for _, column in cells))
    values = np.array([[cells.get((row, column), np.nan) for column in columns] for row in rows])

    figure = Figure((5.2, 4))
    axes = figure.subplots()
    image = axes.imshow(values, cmap=colour_map, aspect="auto", origin="lower", interpolation="none")
    figure.colorbar(image, label=label)
    axes.set(**axis_texts)
    axes.set_xticks(range(len(columns)), [short(column) for column in columns])
    axes.set_yticks(range(len(rows)), [short(row) for row in rows])

    if values.size <= _MOST_NUMBERED_CELLS:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            green = image.to_rgba(value)[1]
            colour = "black" if green > _LIGHT_GREEN else "white"
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour)
    return figure
