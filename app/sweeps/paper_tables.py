"""The tables that go into a paper as they are. No target label has chosen anything in them."""

from collections.abc import Mapping, Sequence
from functools import partial

from .cells import Line, Number, Table
from .choosing import Choice, choose, choose_settings, criterion_in_words, method_of, settings_of
from .notes import MEANINGS, QUOTED, hidden_rejections, protocol
from .rows import (
    OWN,
    SCENARIOS,
    Row,
    benchmark_and_scenario,
    grouped,
    headline,
    line_of,
    metric_name,
    printed_name,
    scored_tasks,
    seed_means,
    task_of,
)
from .task_columns import TaskColumns

# Each score with its heading. The first two sets are those of Jing, Liu and Ding (2021).
_OPEN_SET = {"os_star": "OS*", "os_diamond": "OS◇", "os": "OS"}
_RECOVERY = {"recovery_s": "S", "recovery_u": "U", "recovery_h": "H"}
_ABLATED = {
    "h_score": {"known_accuracy": "K", "unknown_accuracy": "U", "h_score": "H"},
    "recovery_h": _OPEN_SET | _RECOVERY,
    "closed_set_accuracy": {"closed_set_accuracy": "Acc."},
    "unknown_accuracy": {"unknown_accuracy": "U"},
    OWN: {OWN: "H or Acc."},
}
_OPEN_SET_LEGEND = "OS* is the accuracy on the seen classes, OS◇ that on the unseen ones, and OS that over all."
_RECOVERY_LEGEND = (
    "S and U are the accuracies of naming the seen and the unseen classes by their attributes, and H is their harmonic "
    "mean."
)
_LEGENDS = {
    "h_score": "K, U and H are the known accuracy, the unknown accuracy and the H-score.",
    "recovery_h": f"{_OPEN_SET_LEGEND} {_RECOVERY_LEGEND}",
    "closed_set_accuracy": "Acc. is the closed-set accuracy.",
    "unknown_accuracy": "U is the unknown accuracy.",
    OWN: MEANINGS[OWN],
}


def needs_a_main_table(runs: Sequence[Row]) -> bool:
    """Whether it would say more than the table of all lines of this split."""
    return headline(runs) == "recovery_h" or len(choose_settings(runs)) < len(set(map(line_of, runs)))


def main_tables(runs: Sequence[Row]) -> list[Table]:
    """Each method at its chosen setting, with the tasks across."""
    tables = []
    for split, mine in _labelled_splits(runs).items():
        if (metric := headline(mine)) == "recovery_h":
            tables.append(_main_table("Open-set accuracy", split, mine, _OPEN_SET, [_OPEN_SET_LEGEND]))
            tables.append(_main_table("Semantic recovery", split, mine, _RECOVERY, [_RECOVERY_LEGEND]))
        else:
            name = metric_name(metric)
            legend = [MEANINGS[metric]] if metric in MEANINGS else []
            tables.append(_main_table(name[0].upper() + name[1:], split, mine, {metric: ""}, legend))
    return tables


def _labelled_splits(runs: Sequence[Row]) -> dict[str, list[Row]]:
    splits = grouped(runs, lambda run: run["split"])
    return {split: mine for split, mine in splits.items() if headline(mine) != "unknown_share"}


def _main_table(title: str, split: str, runs: Sequence[Row], scores: Mapping[str, str], legend: list[str]) -> Table:
    tasks = TaskColumns(split, runs)
    choices = choose_settings(runs)
    header = [f"{task} {score}".strip() for task in tasks.headings for score in scores.values()]
    table = Table(f"{title} on {printed_name(split)}", ["", *header], ranked=True)
    if len(scores) > 1:
        table.groups = [task for task in tasks.headings for _ in scores]
    quoted = tasks.quoted(next(iter(scores)))
    table.rows += [Line(f"{name}‡", [*map(Number, row)]) for name, row in quoted.items()]
    for choice in choices:
        name = line_of(choice.runs[0], without=settings_of(choice.runs[0]))
        by_score = [tasks.means(choice.runs, score) for score in scores]
        cells = [number for of_a_task in zip(*by_score, strict=True) for number in of_a_task]
        table.rows.append(Line(name, cells, starts_a_block=choice is choices[0]))
    shown = [run for choice in choices for run in choice.runs]
    table.notes = [tasks.legend, *legend]
    if "closed_set_accuracy" in scores:
        table.notes += hidden_rejections(shown)
    table.notes += protocol(shown) if shown else []
    table.notes += _how_chosen({"": choices})
    if quoted:
        table.notes.append(f"‡ {QUOTED}")
    table.name_in_latex(runs)
    return table


def _how_chosen(choices: Mapping[str, Sequence[Choice]]) -> list[str]:
    """`choices` are those of each scenario."""
    made = [(scenario, choice) for scenario in choices for choice in choices[scenario] if len(choice.lines) > 1]
    if not made:
        return []
    chosen = [f"{choice.chosen} ({scenario})" if len(choices) > 1 else choice.chosen for scenario, choice in made]
    doubts = dict.fromkeys(doubt for _, choice in made for doubt in choice.doubts())
    criterion = criterion_in_words(made[0][1].runs)
    return [f"Chosen without target labels, by {criterion}: {'; '.join(chosen)}.", *doubts]


def ablation_tables(runs: Sequence[Row]) -> list[Table]:
    """Laid out as Table 3 of the MLNet paper: one for each benchmark, with its scenarios across."""
    ablated = {method_of(run) for run in runs if run["is_ablation"]}
    splits = _labelled_splits(runs) if ablated else {}
    benchmarks = grouped(splits, lambda split: benchmark_and_scenario(split)[0])
    tables = []
    for benchmark, its_splits in benchmarks.items():
        by_scenario = {benchmark_and_scenario(split)[1]: splits[split] for split in its_splits}
        in_order = {scenario.upper(): by_scenario[scenario] for scenario in ("", *SCENARIOS) if scenario in by_scenario}
        tables.append(_ablation_table(benchmark, in_order, ablated))
    return [table for table in tables if table.rows]


def _ablation_table(benchmark: str, scenarios: Mapping[str, Sequence[Row]], ablated: set[str]) -> Table:
    table = Table(f"Ablation on {printed_name(benchmark)}", [""], ranked=True)
    choices = {scenario: _full_methods(runs, ablated) for scenario, runs in scenarios.items()}
    lines = {scenario: _ablation_lines(runs, choices[scenario]) for scenario, runs in scenarios.items()}
    columns = []
    for scenario, runs in scenarios.items():
        for score, heading in _ABLATED[headline(runs)].items():
            columns.append((scenario, score, scored_tasks(runs)))
            table.header.append(f"{scenario} {heading}".strip())
            table.groups.append(scenario)
    previous = None
    for name, line in {name: line for of_one in lines.values() for name, line in of_one.items()}.items():
        seeds = [seed_means(lines[scenario].get(name, []), score, tasks) for scenario, score, tasks in columns]
        cells = [Number.mean_of(of_a_column.values()) for of_a_column in seeds]
        table.rows.append(Line(name, cells, starts_a_block=method_of(line[0]) != previous))
        previous = method_of(line[0])
    shown = [run for of_one in lines.values() for line in of_one.values() for run in line]
    if shown:
        table.notes = [*dict.fromkeys(_LEGENDS[headline(runs)] for runs in scenarios.values()), _tasks_averaged(shown)]
        table.notes += [*protocol(shown), *_how_chosen(choices)]
    table.name_in_latex(shown)
    return table


def _tasks_averaged(runs: Sequence[Row]) -> str:
    if (tasks := scored_tasks(runs)) > 1:
        return f"Each figure is the mean over {tasks} tasks."
    return f"The task is {TaskColumns('', runs).headings[0]}."


def _full_methods(runs: Sequence[Row], ablated: set[str]) -> list[Choice]:
    tasks = len(set(map(task_of, runs)))
    methods = grouped((run for run in runs if run["variant"] == run["full_variant"]), method_of)
    return [choose(method, mine, tasks) for method, mine in methods.items() if method in ablated]


def _ablation_lines(runs: Sequence[Row], choices: Sequence[Choice]) -> dict[str, Sequence[Row]]:
    """For each method, its ablations at the setting that was chosen for it, and last the full method."""
    lines: dict[str, Sequence[Row]] = {}
    for choice in choices:
        chosen = settings_of(choice.runs[0])
        ablations = [run for run in runs if run["is_ablation"] and method_of(run) == choice.method]
        at_its_setting = [run for run in ablations if _agree(settings_of(run), chosen)]
        lines |= grouped(at_its_setting, partial(line_of, without=chosen))
        lines[choice.method] = choice.runs
    return lines


def _agree(first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    return all(first[name] == second[name] for name in first.keys() & second.keys())
