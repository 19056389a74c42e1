"""All of a sweep's tables, and those of them that show every configuration's scores."""

import statistics
from collections.abc import Mapping, Sequence

from ..extract.errors import counted
from ..tasks.conditions import CONDITIONS
from .cells import Number, Table, TableRow, numbers
from .comparisons import against_the_paper, choices, differences
from .names import without_folders
from .notes import QUOTED, published_label, table_notes
from .paper_tables import ablation_tables, main_tables, needs_a_main_table
from .rows import (
    H_OR_ACCURACY,
    UNLABELLED_METRIC,
    RunRow,
    by_configuration,
    by_split,
    configuration_of,
    count_scored_tasks,
    grouped,
    main_metric,
    metric_name,
    overall_mean,
    score_of,
)
from .scenario_tables import scenario_tables
from .task_columns import TaskColumns

_LEAST_CONDITIONS = 10  # That is nearly all of them. The mean over only a few is not shown as a field score.


def build_tables(runs: Sequence[RunRow]) -> list[Table]:
    """Every table that has something to show, in the order in which they are printed."""
    runs = without_folders(runs)
    splits = by_split(runs)

    tables = []
    for split_runs in splits.values():
        if needs_a_main_table(split_runs):
            tables += main_tables(split_runs)
    tables += ablation_tables(runs)
    tables += [_by_task(split, split_runs, main_metric(split_runs)) for split, split_runs in splits.items()]
    tables += _backbone_tables(splits)
    tables += scenario_tables(runs)
    tables += _condition_tables(runs)
    tables += _h3_tables(runs)
    tables.append(against_the_paper(splits))
    tables += [differences(split, split_runs) for split, split_runs in splits.items()]
    tables.append(choices(splits))

    for table in tables:
        table.take_latex_names(runs)
    return [table for table in tables if table.rows]


def _h3_tables(runs: Sequence[RunRow]) -> list[Table]:
    splits = by_split(run for run in runs if score_of(run, "h_score") is not None)
    return [_by_task(split, split_runs, "h3_score") for split, split_runs in splits.items()]


def _by_task(split: str, runs: Sequence[RunRow], metric: str) -> Table:
    """Every configuration, with the tasks across."""
    columns = TaskColumns(split, runs)
    title = f"{split or 'All classes'}: {metric_name(metric)}"
    table = Table(title, ["", *columns.headings], ranked=metric != UNLABELLED_METRIC)

    quoted = columns.quoted(metric)
    for name, figures in quoted.items():
        table.rows.append(TableRow(f"{name} (quoted)", numbers(figures), aside=True))
    for name, its_runs in by_configuration(runs).items():
        means = columns.means(its_runs, metric)
        table.rows.append(TableRow(name, means))
        if metric == "closed_set_accuracy":
            with_rejection = columns.means(its_runs, "known_accuracy")
            if with_rejection != means:
                table.rows.append(TableRow("with rejection on", with_rejection, aside=True))
        table.rows += _published_rows(its_runs[0], means, columns, metric)

    table.notes = [columns.legend, *table_notes(runs, metric)]
    if quoted:
        table.notes.append(QUOTED)
    return table


def _published_rows(run: RunRow, means: Sequence[Number], columns: TaskColumns, metric: str) -> list[TableRow]:
    """The MLNet paper's figures for the run's configuration, if it has any, and how far `means` are from them."""
    published = run["published"]
    figures = columns.published(published["name"], metric) if published else []
    if not any(figures):
        return []
    distances = [Number.difference(mean.value, figure) for mean, figure in zip(means, figures, strict=True)]
    return [
        TableRow(published_label(published), numbers(figures), aside=True),
        TableRow("distance", distances, aside=True),
    ]


def _backbone_tables(splits: Mapping[str, Sequence[RunRow]]) -> list[Table]:
    tables = []
    for split, runs in splits.items():
        backbones = list(dict.fromkeys(run["backbone"] for run in runs))
        if len(backbones) > 1:
            tables.append(_by_backbone(split, runs, backbones))
    return tables


def _by_backbone(split: str, runs: Sequence[RunRow], backbones: Sequence[str]) -> Table:
    """Every configuration, with the backbones across."""
    metric = main_metric(runs)
    tasks = count_scored_tasks(runs)
    table = Table(f"{split or 'All classes'}: {metric_name(metric)} by backbone", ["", *backbones], ranked=True)
    for name, its_runs in grouped(runs, lambda run: configuration_of(run, without=["backbone"])).items():
        by_backbone = grouped(its_runs, lambda run: run["backbone"])
        means = [Number.over_seeds(by_backbone.get(backbone, []), metric, tasks) for backbone in backbones]
        table.rows.append(TableRow(name, means))
    table.notes = [f"The mean over {counted(tasks, 'task')}.", *table_notes(runs, metric)]
    return table


def _condition_of(run: RunRow) -> str:
    """Such as `long-tail` for the split `office31-opda/long-tail`."""
    return run["split"].rpartition("/")[2]


def _split_before_the_condition(run: RunRow) -> str:
    return run["split"].rpartition("/")[0]


def _condition_tables(runs: Sequence[RunRow]) -> list[Table]:
    with_a_condition = [run for run in runs if _condition_of(run) in CONDITIONS]
    splits = grouped(with_a_condition, _split_before_the_condition)
    return [_by_condition(split, split_runs) for split, split_runs in splits.items()]


def _by_condition(split: str, runs: Sequence[RunRow]) -> Table:
    """Every configuration that has all of the field conditions, with those across, and last their mean."""
    tasks = count_scored_tasks(runs)
    present = {_condition_of(run) for run in runs}
    conditions = [condition for condition in CONDITIONS if condition in present]
    table = Table(f"{split or 'All classes'}: field score", ["", *conditions, "field"], ranked=True)
    if len(conditions) < _LEAST_CONDITIONS:
        return table

    for name, its_runs in by_configuration(runs).items():
        by_condition = grouped(its_runs, _condition_of)
        found = [overall_mean(by_condition.get(condition, []), H_OR_ACCURACY, tasks) for condition in conditions]
        means = [mean for mean in found if mean is not None]
        if len(means) == len(conditions):
            field_score = statistics.fmean(means)
            table.rows.append(TableRow(name, numbers([*means, field_score])))
    table.notes = ["H, or with nothing known the share that is rejected.", *table_notes(runs)]
    return table
