"""All of a sweep's tables. A cell is the mean ± standard deviation over seeds."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ..extract.errors import counted
from ..tasks.conditions import CONDITIONS
from .cells import Line, Number, Table
from .comparisons import against_the_paper, choices, differences
from .notes import QUOTED, hidden_rejections, protocol, table_notes
from .paper_tables import ablation_tables, main_tables, needs_a_main_table
from .published import published_mean
from .rows import (
    OWN,
    SCENARIOS,
    Row,
    grouped,
    headline,
    line_of,
    metric_name,
    score_of,
    scored_tasks,
    seed_means,
    without_folders,
)
from .task_columns import TaskColumns

_LEAST_CONDITIONS = 10  # The mean of fewer is no field score.
_BLIND = {"opda": "h_score", "oda": "h_score", "pda": "known_accuracy", "cda": "known_accuracy"}


def build_tables(runs: Sequence[Row]) -> list[Table]:
    runs = without_folders(runs)
    splits = grouped(runs, lambda run: run["split"])
    tables = [table for split, mine in splits.items() if needs_a_main_table(mine) for table in main_tables(mine)]
    tables += ablation_tables(runs)
    tables += [_by_task(split, mine, headline(mine)) for split, mine in splits.items()]
    tables += [
        _by_backbone(split, mine) for split, mine in splits.items() if len({run["backbone"] for run in mine}) > 1
    ]
    for benchmark, mine in grouped(runs, lambda run: run["split"].rpartition("-")[0]).items():
        if len({run["split"] for run in mine if run["split"].rpartition("-")[2] in _BLIND}) > 1:
            tables += [_averages(benchmark, mine), _by_scenario(benchmark, mine)]
    uneven = (run for run in runs if run["split"].rpartition("/")[2] in CONDITIONS)
    tables += [_by_condition(*group) for group in grouped(uneven, lambda run: run["split"].rpartition("/")[0]).items()]
    with_h = grouped((run for run in runs if score_of(run, "h_score") is not None), lambda run: run["split"])
    tables += [_by_task(split, mine, "h3_score") for split, mine in with_h.items()]
    tables.append(against_the_paper(splits))
    tables += [*(differences(split, mine) for split, mine in splits.items()), choices(splits)]
    for table in tables:
        table.name_in_latex(runs)
    return [table for table in tables if table.rows]


def _paper_label(published: Mapping[str, Any]) -> str:
    return f"published {published['name']}" + (" †" if published["differs"] else "")


def _by_task(split: str, runs: Sequence[Row], metric: str) -> Table:
    """Every line, with any published figures under it."""
    tasks = TaskColumns(split, runs)
    title = f"{split or 'All classes'}: {metric_name(metric)}"
    table = Table(title, ["", *tasks.headings], ranked=metric != "unknown_share")
    quoted = tasks.quoted(metric)
    table.rows += [Line(f"{name} (quoted)", [*map(Number, row)], aside=True) for name, row in quoted.items()]
    for line, mine in grouped(runs, line_of).items():
        ours = tasks.means(mine, metric)
        table.rows.append(Line(line, ours))
        if metric == "closed_set_accuracy" and (rejecting := tasks.means(mine, "known_accuracy")) != ours:
            table.rows.append(Line("with rejection on", rejecting, aside=True))
        if (published := mine[0]["published"]) and any(theirs := tasks.published(published["name"], metric)):
            pairs = zip((number.value for number in ours), theirs, strict=True)
            gaps = [Number(None if a is None or b is None else a - b, signed=True) for a, b in pairs]
            table.rows.append(Line(_paper_label(published), [*map(Number, theirs)], aside=True))
            table.rows.append(Line("distance", gaps, aside=True))
    table.notes = [tasks.legend, *table_notes(runs, metric), *([QUOTED] if quoted else [])]
    return table


def _by_scenario(benchmark: str, runs: Sequence[Row]) -> Table:
    """Every line in every scenario, with the blind score."""
    tasks = scored_tasks(runs)
    splits = {run["split"] for run in runs}
    present = [kind for kind in SCENARIOS if f"{benchmark}-{kind}" in splits]
    open_set = {" K": "known_accuracy", " U": "unknown_accuracy", " H": "h_score", " H³": "h3_score"}
    columns = [
        (kind, suffix, metric)
        for kind in present
        for suffix, metric in (open_set if _BLIND[kind] == "h_score" else {"": "closed_set_accuracy"}).items()
    ]
    blind = len(present) == len(_BLIND)
    header = [kind.upper() + suffix for kind, suffix, _ in columns]
    table = Table(f"{benchmark}: all scenarios", ["", *header, "Blind"] if blind else ["", *header], ranked=True)
    for line, mine in grouped(runs, line_of).items():
        by_kind = grouped(mine, lambda run: run["split"].rpartition("-")[2])
        row = [Number.mean_of(seed_means(by_kind.get(kind, []), metric, tasks).values()) for kind, _, metric in columns]
        if blind:
            parts = [seed_means(by_kind.get(kind, []), metric, tasks) for kind, metric in _BLIND.items()]
            seeds = [seed for seed in parts[0] if all(seed in part for part in parts)]
            row.append(Number.mean_of(statistics.fmean(part[seed] for part in parts) for seed in seeds))
        table.rows.append(Line(line, row))
        if published := mine[0]["published"]:
            theirs = [
                published_mean(published["name"], f"{benchmark}-{kind}", tasks) if suffix in ("", " H") else None
                for kind, suffix, _ in columns
            ]
            if any(theirs):
                cells = [*theirs, None] if blind else theirs
                table.rows.append(Line(_paper_label(published), [*map(Number, cells)], aside=True))
    legend = "CDA and PDA: closed-set accuracy. K, U, H, H³: known and unknown accuracy, H-score, H³-score."
    if blind:
        legend += " Blind: rejection stays on in all four scenarios."
    table.notes = [legend, *(hidden_rejections(runs) if {"cda", "pda"} & set(present) else []), *table_notes(runs)]
    return table


def _averages(benchmark: str, runs: Sequence[Row]) -> Table:
    """Laid out as Table 2 of the MLNet paper."""
    table = Table(f"{benchmark}: averages", ["", "CDA", "PDA", "Avg", "ODA", "OPDA", "Avg"], ranked=True)
    tasks = scored_tasks(runs)
    first = None
    for line, mine in grouped(runs, line_of).items():
        by_kind = grouped(mine, lambda run: run["split"].rpartition("-")[2])
        means = list[float]()
        for kinds, metric in ((("cda", "pda"), "closed_set_accuracy"), (("oda", "opda"), "h_score")):
            both = [seed_means(by_kind.get(kind, []), metric, tasks).values() for kind in kinds]
            means += [*map(statistics.fmean, both), statistics.fmean(map(statistics.fmean, both))] if all(both) else []
        if len(means) == 6:
            table.rows.append(Line(line, [*map(Number, means)]))
            if first:
                gains = [Number(mean - base, signed=True) for mean, base in zip(means, first, strict=True)]
                table.rows.append(Line("gain on the first", gains, aside=True))
            first = first or means
    table.notes = [
        "CDA and PDA: closed-set accuracy. ODA and OPDA: H-score.",
        *hidden_rejections(runs),
        *protocol(runs),
    ]
    return table


def _by_backbone(split: str, runs: Sequence[Row]) -> Table:
    metric = headline(runs)
    tasks = scored_tasks(runs)
    backbones = list(dict.fromkeys(run["backbone"] for run in runs))
    table = Table(f"{split or 'All classes'}: {metric_name(metric)} by backbone", ["", *backbones], ranked=True)
    lines = grouped(runs, lambda run: line_of({**run, "point": run["point"] | {"backbone": None}}))
    for line, mine in lines.items():
        by_backbone = grouped(mine, lambda run: run["backbone"])
        means = [Number.mean_of(seed_means(by_backbone.get(name, []), metric, tasks).values()) for name in backbones]
        table.rows.append(Line(line, means))
    table.notes = [f"The mean over {counted(tasks, 'task')}.", *table_notes(runs, metric)]
    return table


def _by_condition(split: str, runs: Sequence[Row]) -> Table:
    tasks = scored_tasks(runs)
    conditions = [name for name in CONDITIONS if any(run["split"].rpartition("/")[2] == name for run in runs)]
    table = Table(f"{split or 'All classes'}: field score", ["", *conditions, "field"], ranked=True)
    for line, mine in grouped(runs, line_of).items():
        by_condition = grouped(mine, lambda run: run["split"].rpartition("/")[2])
        parts = [seed_means(by_condition.get(name, []), OWN, tasks).values() for name in conditions]
        if all(parts) and len(parts) >= _LEAST_CONDITIONS:
            means = list(map(statistics.fmean, parts))
            table.rows.append(Line(line, [*map(Number, (*means, statistics.fmean(means)))]))
    table.notes = ["H, or with nothing known the share that is rejected.", *table_notes(runs)]
    return table
