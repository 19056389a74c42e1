"""A sweep's runs as the papers' tables: tasks across, and the mean ± standard deviation over seeds."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from ..extract.errors import counted
from ..runs.summary import SCORE_NAMES
from .published import published_figure, published_mean

Row = Mapping[str, Any]  # A run, as sweep.json keeps it.
_BLIND = {"opda": "h_score", "oda": "h_score", "pda": "known_accuracy", "cda": "known_accuracy"}
_ORACLE = "These scores use the target's labels, so a setting picked from them is an oracle choice."
_DIFFERS = "† The paper trains torchvision's V1 ResNet-50 end to end; these runs differ from it in: {}."


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def grouped(runs: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def headline(runs: Sequence[Row]) -> str:
    """The score that the papers report for these runs' scenario, or the best that there is without labels."""
    for metric in ("recovery_h", "h_score", "closed_set_accuracy", "unknown_accuracy"):
        if any(run["scores"].get(metric) is not None for run in runs):
            return metric
    return "unknown_share"


def metric_name(metric: str) -> str:
    return SCORE_NAMES.get(metric, "estimated share of unknowns")


def seed_means(runs: Sequence[Row], metric: str, tasks: int) -> dict[int, float]:
    """Each seed's mean over the tasks, leaving out a seed that lacks one: its mean would not compare."""
    scored = grouped((run for run in runs if run["scores"].get(metric) is not None), lambda run: run["seed"])
    whole = {seed: mine for seed, mine in scored.items() if len(mine) == tasks}
    return {seed: statistics.fmean(run["scores"][metric] for run in mine) for seed, mine in whole.items()}


def task_of(run: Row) -> tuple[str, str]:
    return run["source"], run["target"]


def build_tables(runs: Sequence[Row]) -> list[Table]:
    splits = grouped(runs, lambda run: run["split"])
    tables = [_by_task(split, mine) for split, mine in splits.items()]
    for benchmark, mine in grouped(runs, lambda run: run["split"].rpartition("-")[0]).items():
        if len({run["split"] for run in mine if run["split"].rpartition("-")[2] in _BLIND}) > 1:
            tables.append(_by_scenario(benchmark, mine))
    choices = _choices(splits)
    return tables + ([choices] if choices.rows else [])


def _line_of(run: Row) -> str:
    return ", ".join(
        [run["variant"], *(f"{name}={value}" for name, value in run["point"].items() if value is not None)]
    )


def _cell(values: Iterable[float]) -> str:
    values = list(values)
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else "-"
    return f"{statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}"


def _domain_name(given: str) -> str:
    parts = (
        [part for part in PurePath(given).with_suffix("").parts if part.lower() != "images"]
        if given.strip("./")
        else []
    )
    return (parts[-1] if parts else given).removeprefix("source_").removeprefix("target_")


def _protocol(runs: Sequence[Row]) -> str:
    modes = dict.fromkeys(f"{run['backbone']}, {'end to end' if run['end_to_end'] else 'cached'}" for run in runs)
    seeds = len({run["seed"] for run in runs})
    return f"{'; '.join(modes)}. Last step, {counted(seeds, 'seed')}."


def _paper_label(published: Mapping[str, Any]) -> str:
    return f"  published {published['name']}" + (" †" if published["differs"] else "")


def _notes(runs: Sequence[Row], labelled: bool = True) -> list[str]:
    differs = sorted({what for run in runs if run["published"] for what in run["published"]["differs"]})
    several = labelled and len(set(map(_line_of, runs))) > 1
    notes = [_protocol(runs)]
    if differs:
        notes.append(_DIFFERS.format(", ".join(differs)))
    return [*notes, _ORACLE] if several else notes


def _by_task(split: str, runs: Sequence[Row]) -> Table:
    metric, tasks = headline(runs), list(dict.fromkeys(map(task_of, runs)))
    names = {given: _domain_name(given) for task in tasks for given in task}
    if len(set(names.values())) < len(names):
        names = {given: given for given in names}
    brief = len({name[:1].upper() for name in names.values()}) == len(names) > 2
    header = [f"{names[s][0]}2{names[t][0]}".upper() if brief else f"{names[s]} → {names[t]}" for s, t in tasks]
    table = Table(f"{split or 'All classes'}: {metric_name(metric)}", ["", *header, "Avg"])
    for line, mine in grouped(runs, _line_of).items():
        by_task = grouped(mine, task_of)
        ours = [seed_means(by_task.get(task, []), metric, 1) for task in tasks] + [seed_means(mine, metric, len(tasks))]
        table.rows.append([line, *(_cell(seeds.values()) for seeds in ours)])
        if (published := mine[0]["published"]) and metric in ("h_score", "closed_set_accuracy"):
            theirs = [published_figure(published["name"], split, names[s], names[t]) for s, t in tasks]
            theirs.append(published_mean(published["name"], split, len(tasks)))
            if any(theirs):
                pairs = zip(ours, theirs, strict=True)
                gaps = [f"{statistics.fmean(a.values()) - b:+.1f}" if a and b else "-" for a, b in pairs]
                table.rows.append([_paper_label(published), *(f"{value:.1f}" if value else "-" for value in theirs)])
                table.rows.append(["  distance", *gaps])
    table.notes = _notes(runs, labelled=metric != "unknown_share")
    return table


def _by_scenario(benchmark: str, runs: Sequence[Row]) -> Table:
    """Laid out as Table 3 of the MLNet paper, with the blind score."""
    tasks = len(set(map(task_of, runs)))
    present = [
        kind for kind in ("cda", "oda", "opda", "pda") if any(run["split"] == f"{benchmark}-{kind}" for run in runs)
    ]
    open_set = {" K": "known_accuracy", " U": "unknown_accuracy", " H": "h_score"}
    columns = [
        (kind, suffix, metric)
        for kind in present
        for suffix, metric in (open_set if _BLIND[kind] == "h_score" else {"": "closed_set_accuracy"}).items()
    ]
    blind = len(present) == len(_BLIND)
    table = Table(
        f"{benchmark}: all scenarios",
        ["", *(kind.upper() + suffix for kind, suffix, _ in columns), *(["Blind"] if blind else [])],
    )
    for line, mine in grouped(runs, _line_of).items():
        by_kind = grouped(mine, lambda run: run["split"].rpartition("-")[2])
        row = [_cell(seed_means(by_kind.get(kind, []), metric, tasks).values()) for kind, _, metric in columns]
        if blind:
            parts = [seed_means(by_kind.get(kind, []), metric, tasks) for kind, metric in _BLIND.items()]
            seeds = [seed for seed in parts[0] if all(seed in part for part in parts)]
            row.append(_cell(statistics.fmean(part[seed] for part in parts) for seed in seeds))
        table.rows.append([line, *row])
        if published := mine[0]["published"]:
            theirs = [
                published_mean(published["name"], f"{benchmark}-{kind}", tasks) if suffix in ("", " H") else None
                for kind, suffix, _ in columns
            ]
            if any(theirs):
                table.rows.append(
                    [_paper_label(published), *(f"{v:.1f}" if v else "-" for v in theirs), *(["-"] if blind else [])]
                )
    legend = "CDA and PDA: closed-set accuracy. K, U, H: known accuracy, unknown accuracy, H-score."
    if blind:
        legend += " Blind: rejection stays on in all four scenarios."
    table.notes = [legend, *_notes(runs)]
    return table


def _choices(splits: Mapping[str, Sequence[Row]]) -> Table:
    """For each split, the best line by the target's labels and by the label-free criterion."""
    header = ["", "oracle choice", "its score", "label-free choice", "its score", "rank correlation"]
    note = "Score: H, or known accuracy where there are no unknowns. Label-free: agreement with the default head."
    table = Table("Choosing among the variants", header, notes=[note, "The rank correlation is Spearman's."])
    for split, runs in splits.items():
        tasks = len(set(map(task_of, runs)))
        metric = "h_score" if any(run["scores"].get("h_score") is not None for run in runs) else "known_accuracy"
        true, free = {}, {}
        for line, mine in grouped(runs, _line_of).items():
            if agreement := seed_means(mine, "agreement", tasks):
                free[line] = statistics.fmean(agreement.values())
                if scores := seed_means(mine, metric, tasks):
                    true[line] = statistics.fmean(scores.values())
        if len(free) < 2:
            continue
        chosen, best = max(free, key=free.__getitem__), max(true, key=true.__getitem__, default="-")
        shown = [f"{true[line]:.1f}" if line in true else "-" for line in (best, chosen)]
        correlation = _rank_correlation(list(true.values()), [free[line] for line in true])
        table.rows.append([split or "All classes", best, shown[0], chosen, shown[1], correlation])
    return table


def _rank_correlation(first: list[float], second: list[float]) -> str:
    from scipy.stats import spearmanr

    varies = len(first) > 2 and len(set(first)) > 1 and len(set(second)) > 1
    return f"{spearmanr(first, second).statistic:.2f}" if varies else "-"
