"""Tables that set a benchmark's scenarios side by side: CDA, PDA, ODA and OPDA."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from .cells import Number, Table, TableRow, numbers
from .names import SCENARIOS
from .notes import hidden_rejections, protocol, published_label, table_notes
from .published import PUBLISHED_METRICS, published_mean
from .rows import RunRow, by_configuration, count_scored_tasks, grouped, overall_mean, seed_means

_CLOSED_SET = ("cda", "pda")  # The target has no new classes.
_OPEN_SET = ("oda", "opda")
_OPEN_SET_HEADINGS = {"known_accuracy": "K", "unknown_accuracy": "U", "h_score": "H", "h3_score": "H³"}
# The blind score is the mean of these. Rejection is on in all four, as it must be when the scenario is not known.
_BLIND_METRICS = {"opda": "h_score", "oda": "h_score", "pda": "known_accuracy", "cda": "known_accuracy"}


class _Column(NamedTuple):
    heading: str
    scenario: str
    metric: str


def scenario_tables(runs: Sequence[RunRow]) -> list[Table]:
    """Two tables for each benchmark that was run in several scenarios."""
    tables = []
    for benchmark, its_runs in grouped(runs, lambda run: run["split"].rpartition("-")[0]).items():
        scenario_splits = {run["split"] for run in its_runs if _scenario_of(run) in SCENARIOS}
        if len(scenario_splits) > 1:
            tables += [_averages(benchmark, its_runs), _all_scenarios(benchmark, its_runs)]
    return tables


def _scenario_of(run: RunRow) -> str:
    return run["split"].rpartition("-")[2]


def _in_scenario(runs: Sequence[RunRow], scenario: str) -> list[RunRow]:
    return [run for run in runs if _scenario_of(run) == scenario]


def _averages(benchmark: str, runs: Sequence[RunRow]) -> Table:
    """The configurations that have all four scenarios, laid out as Table 2 of the MLNet paper."""
    table = Table(f"{benchmark}: averages", ["", "CDA", "PDA", "Avg", "ODA", "OPDA", "Avg"], ranked=True)
    tasks = count_scored_tasks(runs)
    first_means = None
    for name, its_runs in by_configuration(runs).items():
        closed_set = _means_and_average(its_runs, _CLOSED_SET, "closed_set_accuracy", tasks)
        open_set = _means_and_average(its_runs, _OPEN_SET, "h_score", tasks)
        if closed_set is None or open_set is None:
            continue
        means = closed_set + open_set
        table.rows.append(TableRow(name, numbers(means)))
        if first_means is None:
            first_means = means
        else:
            gains = [Number.difference(mean, first) for mean, first in zip(means, first_means, strict=True)]
            table.rows.append(TableRow("gain on the first", gains, aside=True))

    legend = "CDA and PDA: closed-set accuracy. ODA and OPDA: H-score."
    table.notes = [legend, *hidden_rejections(runs), *protocol(runs)]
    return table


def _means_and_average(runs: Sequence[RunRow], scenarios: Sequence[str], metric: str, tasks: int) -> list[float] | None:
    """Each scenario's mean, and last the average of those. None if a scenario has no mean."""
    means = []
    for scenario in scenarios:
        mean = overall_mean(_in_scenario(runs, scenario), metric, tasks)
        if mean is None:
            return None
        means.append(mean)
    return [*means, statistics.fmean(means)]


def _all_scenarios(benchmark: str, runs: Sequence[RunRow]) -> Table:
    """Every configuration in every scenario, with the blind score if all four were run."""
    tasks = count_scored_tasks(runs)
    splits = {run["split"] for run in runs}
    scenarios = [scenario for scenario in SCENARIOS if f"{benchmark}-{scenario}" in splits]
    has_blind_score = len(scenarios) == len(SCENARIOS)
    columns = _columns(scenarios)
    table = Table(f"{benchmark}: all scenarios", ["", *(column.heading for column in columns)], ranked=True)
    if has_blind_score:
        table.header.append("Blind")

    for name, its_runs in by_configuration(runs).items():
        means = [Number.over_seeds(_in_scenario(its_runs, column.scenario), column.metric, tasks) for column in columns]
        published = its_runs[0]["published"]
        figures = _published_means(published["name"], benchmark, columns, tasks) if published else []
        if has_blind_score:
            means.append(_blind_score(its_runs, tasks))
            figures.append(None)  # The paper has no blind score.
        table.rows.append(TableRow(name, means))
        if any(figures):
            table.rows.append(TableRow(published_label(published), numbers(figures), aside=True))

    legend = "CDA and PDA: closed-set accuracy. K, U, H, H³: known and unknown accuracy, H-score, H³-score."
    if has_blind_score:
        legend += " Blind: rejection stays on in all four scenarios."
    table.notes = [legend]
    if any(scenario in _CLOSED_SET for scenario in scenarios):
        table.notes += hidden_rejections(runs)
    table.notes += table_notes(runs)
    return table


def _columns(scenarios: Sequence[str]) -> list[_Column]:
    columns = []
    for scenario in scenarios:
        if scenario in _CLOSED_SET:
            columns.append(_Column(scenario.upper(), scenario, "closed_set_accuracy"))
        else:
            for metric, heading in _OPEN_SET_HEADINGS.items():
                columns.append(_Column(f"{scenario.upper()} {heading}", scenario, metric))
    return columns


def _published_means(name: str, benchmark: str, columns: Sequence[_Column], tasks: int) -> list[float | None]:
    return [
        published_mean(name, f"{benchmark}-{column.scenario}", tasks) if column.metric in PUBLISHED_METRICS else None
        for column in columns
    ]


def _blind_score(runs: Sequence[RunRow], tasks: int) -> Number:
    """The mean over the four scenarios, for the seeds that have all of them."""
    scenarios = [seed_means(_in_scenario(runs, scenario), metric, tasks) for scenario, metric in _BLIND_METRICS.items()]
    seeds = [seed for seed in scenarios[0] if all(seed in means for means in scenarios)]
    blind_scores = [statistics.fmean(means[seed] for means in scenarios) for seed in seeds]
    return Number.mean_of(blind_scores)
