"""The tables that go into a paper as they are. No target label has chosen anything in them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from .cells import Number, Table, TableRow, numbers
from .choosing import Choice, choose, choose_settings, criterion_in_words, method_of, tuned_settings
from .names import SCENARIOS, benchmark_of, printed_name, scenario_of
from .notes import MEANINGS, QUOTED, hidden_rejections, protocol
from .rows import (
    H_OR_ACCURACY,
    UNLABELLED_METRIC,
    RunRow,
    by_configuration,
    by_split,
    configuration_of,
    count_scored_tasks,
    count_tasks,
    grouped,
    main_metric,
    metric_name,
)
from .task_columns import TaskColumns

# The metrics in the two tables of Jing, Liu and Ding (2021), each with its heading.
_OPEN_SET = {"os_star": "OS*", "os_diamond": "OS◇", "os": "OS"}
_RECOVERY = {"recovery_s": "S", "recovery_u": "U", "recovery_h": "H"}
# For each main metric, the columns of an ablation table.
_ABLATION_COLUMNS = {
    "h_score": {"known_accuracy": "K", "unknown_accuracy": "U", "h_score": "H"},
    "recovery_h": _OPEN_SET | _RECOVERY,
    "closed_set_accuracy": {"closed_set_accuracy": "Acc."},
    "unknown_accuracy": {"unknown_accuracy": "U"},
    H_OR_ACCURACY: {H_OR_ACCURACY: "H or Acc."},
}
_OPEN_SET_LEGEND = "OS* is the accuracy on the seen classes, OS◇ that on the unseen ones, and OS that over all."
_RECOVERY_LEGEND = (
    "S and U are the accuracies of naming the seen and the unseen classes by their attributes, and H is their harmonic "
    "mean."
)
_ABLATION_LEGENDS = {
    "h_score": "K, U and H are the known accuracy, the unknown accuracy and the H-score.",
    "recovery_h": f"{_OPEN_SET_LEGEND} {_RECOVERY_LEGEND}",
    "closed_set_accuracy": "Acc. is the closed-set accuracy.",
    "unknown_accuracy": "U is the unknown accuracy.",
    H_OR_ACCURACY: MEANINGS[H_OR_ACCURACY],
}


def needs_a_main_table(runs: Sequence[RunRow]) -> bool:
    """Whether a split's main table would differ from its table of all configurations."""
    has_fewer_rows = len(choose_settings(runs)) < len(by_configuration(runs))
    return has_fewer_rows or main_metric(runs) == "recovery_h"


def main_tables(runs: Sequence[RunRow]) -> list[Table]:
    """Each method at its chosen setting, with the tasks across."""
    tables = []
    for split, split_runs in _labelled_splits(runs).items():
        metric = main_metric(split_runs)
        if metric == "recovery_h":
            tables.append(_main_table("Open-set accuracy", split, split_runs, _OPEN_SET, _OPEN_SET_LEGEND))
            tables.append(_main_table("Semantic recovery", split, split_runs, _RECOVERY, _RECOVERY_LEGEND))
        else:
            name = metric_name(metric)
            title = name[0].upper() + name[1:]
            tables.append(_main_table(title, split, split_runs, {metric: ""}, MEANINGS.get(metric)))
    return tables


def _labelled_splits(runs: Sequence[RunRow]) -> dict[str, list[RunRow]]:
    splits = by_split(runs)
    return {split: split_runs for split, split_runs in splits.items() if main_metric(split_runs) != UNLABELLED_METRIC}


def _main_table(
    title: str, split: str, runs: Sequence[RunRow], metrics: Mapping[str, str], legend: str | None
) -> Table:
    """`metrics` are the columns under each task, with their headings."""
    columns = TaskColumns(split, runs)
    table = Table(f"{title} on {printed_name(split)}", [""], ranked=True)
    for task in columns.headings:
        for heading in metrics.values():
            table.header.append(f"{task} {heading}".strip())
            if len(metrics) > 1:
                table.groups.append(task)

    first_metric = next(iter(metrics))
    quoted = columns.quoted(first_metric)
    for name, figures in quoted.items():
        table.rows.append(TableRow(f"{name}‡", numbers(figures)))
    choices = choose_settings(runs)
    for choice in choices:
        name = configuration_of(choice.runs[0], without=tuned_settings(choice.runs[0]))
        by_metric = [columns.means(choice.runs, metric) for metric in metrics]
        cells = [number for of_one_task in zip(*by_metric, strict=True) for number in of_one_task]
        table.rows.append(TableRow(name, cells, starts_a_block=choice is choices[0]))

    shown = [run for choice in choices for run in choice.runs]
    table.notes = [columns.legend]
    if legend:
        table.notes.append(legend)
    if "closed_set_accuracy" in metrics:
        table.notes += hidden_rejections(shown)
    if shown:
        table.notes += protocol(shown)
    table.notes += _how_chosen({"": choices})
    if quoted:
        table.notes.append(f"‡ {QUOTED}")
    table.take_latex_names(runs)
    return table


def _how_chosen(choices_by_scenario: Mapping[str, Sequence[Choice]]) -> list[str]:
    """Notes on what was chosen, by which criterion, and with what doubts."""
    names_the_scenario = len(choices_by_scenario) > 1
    chosen = []
    doubts = []
    criterion = None
    for scenario, choices in choices_by_scenario.items():
        for choice in choices:
            if choice.has_alternatives:
                chosen.append(f"{choice.chosen} ({scenario})" if names_the_scenario else choice.chosen)
                doubts += choice.doubts()
                criterion = criterion_in_words(choice.runs)
    if not chosen:
        return []
    return [f"Chosen without target labels, by {criterion}: {'; '.join(chosen)}.", *dict.fromkeys(doubts)]


def ablation_tables(runs: Sequence[RunRow]) -> list[Table]:
    """One table for each benchmark, with its scenarios across, laid out as Table 3 of the MLNet paper."""
    ablated_methods = {method_of(run) for run in runs if run["is_ablation"]}
    if not ablated_methods:
        return []

    splits = _labelled_splits(runs)
    tables = []
    for benchmark, its_splits in grouped(splits, benchmark_of).items():
        by_scenario = {scenario_of(split): splits[split] for split in its_splits}
        in_order = {scenario.upper(): by_scenario[scenario] for scenario in ("", *SCENARIOS) if scenario in by_scenario}
        tables.append(_ablation_table(benchmark, in_order, ablated_methods))
    return [table for table in tables if table.rows]


class _AblationColumn(NamedTuple):
    scenario: str
    heading: str
    metric: str
    tasks: int  # How many tasks its means must cover.


def _ablation_table(benchmark: str, scenarios: Mapping[str, Sequence[RunRow]], ablated_methods: set[str]) -> Table:
    """`scenarios` has the runs of each. Every scenario chooses the full method's setting for itself."""
    columns = _ablation_columns(scenarios)
    headings = [f"{column.scenario} {column.heading}".strip() for column in columns]
    groups = [column.scenario for column in columns]
    table = Table(f"Ablation on {printed_name(benchmark)}", ["", *headings], ranked=True, groups=groups)

    choices = {scenario: _choose_full_methods(runs, ablated_methods) for scenario, runs in scenarios.items()}
    rows = {scenario: _ablation_rows(runs, choices[scenario]) for scenario, runs in scenarios.items()}
    method_of_row = {}
    shown: list[RunRow] = []
    for rows_of_a_scenario in rows.values():
        for name, runs in rows_of_a_scenario.items():
            method_of_row[name] = method_of(runs[0])
            shown += runs

    method_above = None
    for name, method in method_of_row.items():
        cells = []
        for column in columns:
            runs = rows[column.scenario].get(name, [])
            cells.append(Number.over_seeds(runs, column.metric, column.tasks))
        table.rows.append(TableRow(name, cells, starts_a_block=method != method_above))
        method_above = method

    if shown:
        legends = dict.fromkeys(_ABLATION_LEGENDS[main_metric(runs)] for runs in scenarios.values())
        table.notes = [*legends, _tasks_in_words(shown), *protocol(shown), *_how_chosen(choices)]
    table.take_latex_names(shown)
    return table


def _ablation_columns(scenarios: Mapping[str, Sequence[RunRow]]) -> list[_AblationColumn]:
    columns = []
    for scenario, runs in scenarios.items():
        tasks = count_scored_tasks(runs)
        for metric, heading in _ABLATION_COLUMNS[main_metric(runs)].items():
            columns.append(_AblationColumn(scenario, heading, metric, tasks))
    return columns


def _tasks_in_words(runs: Sequence[RunRow]) -> str:
    tasks = count_scored_tasks(runs)
    if tasks > 1:
        return f"Each figure is the mean over {tasks} tasks."
    return f"The task is {TaskColumns('', runs).headings[0]}."


def _choose_full_methods(runs: Sequence[RunRow], ablated_methods: set[str]) -> list[Choice]:
    """Only the full variant's points of the grid are candidates, since the ablations were run at those."""
    tasks = count_tasks(runs)
    methods = grouped((run for run in runs if run["variant"] == run["full_variant"]), method_of)
    return [choose(method, method_runs, tasks) for method, method_runs in methods.items() if method in ablated_methods]


def _ablation_rows(runs: Sequence[RunRow], choices: Sequence[Choice]) -> dict[str, Sequence[RunRow]]:
    """The runs of each row: a method's ablations at the setting that was chosen for it, and then the full method."""
    rows: dict[str, Sequence[RunRow]] = {}
    for choice in choices:
        chosen = tuned_settings(choice.runs[0])
        ablations = [run for run in runs if run["is_ablation"] and method_of(run) == choice.method]
        at_that_setting = [run for run in ablations if _agree(tuned_settings(run), chosen)]
        rows |= grouped(at_that_setting, partial(configuration_of, without=chosen))
        rows[choice.method] = choice.runs
    return rows


def _agree(first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    """Whether the settings that both have are equal."""
    return all(first[name] == second[name] for name in first.keys() & second.keys())
