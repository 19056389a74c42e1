"""Reading a sweep's runs: their lines, tasks and means."""

import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from ..runs.score_names import SCORE_NAMES

Row = Mapping[str, Any]  # A run, as sweep.json keeps it.
OWN = "own"  # H, or the one of its two accuracies that the target can give.
SOURCES_JOINED_BY = " + "
SCENARIOS = ("cda", "oda", "opda", "pda")  # In the order of the MLNet paper's Table 3.
_BENCHMARKS = {
    "office31": "Office-31",
    "officehome": "Office-Home",
    "visda": "VisDA-2017",
    "domainnet": "DomainNet",
    "d2awa": "D2AwA",
    "i2awa": "I2AwA",
}
T = TypeVar("T")


def grouped(things: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)


def whole_paths(runs: Sequence[Row]) -> set[str]:
    names = {name for run in runs for name in (*run["sources"], run["target"])}
    names |= {part for run in runs for part in run["backbone"].removeprefix("refined ").split("+")}
    return set(filter(os.path.isabs, names))


def without_folders(runs: Sequence[Row]) -> list[Row]:
    """Tables get passed around, so a whole path keeps only as much of its end as tells it from the others."""
    paths = {path: PurePath(path).parts for path in whole_paths(runs)}
    endings = {}
    for path, parts in paths.items():
        others = [other for other in paths.values() if other != parts]
        kept = next(n for n in range(1, len(parts) + 1) if all(other[-n:] != parts[-n:] for other in others))
        endings[path] = "/".join(parts[-kept:])

    def ending(text: Any) -> Any:
        for path in sorted(endings, key=len, reverse=True) if isinstance(text, str) else ():
            text = text.replace(path, endings[path])
        return text

    return [
        {**run, "point": {name: ending(value) for name, value in run["point"].items()}}
        | {key: ending(run[key]) for key in ("source", "target", "backbone")}
        | {"sources": list(map(ending, run["sources"]))}
        for run in runs
    ]


def score_of(run: Row, metric: str) -> float | None:
    if metric != OWN:
        return run["scores"].get(metric)
    scores = (run["scores"].get(name) for name in ("h_score", "known_accuracy", "unknown_accuracy"))
    return next((score for score in scores if score is not None), None)


def headline(runs: Sequence[Row]) -> str:
    """The score that the papers report for these runs' scenario, or the best that there is without labels.

    Every run with labels has it, so that no task drops out of a mean.
    """
    labelled = [run for run in runs if score_of(run, OWN) is not None]
    if not labelled:
        return "unknown_share"

    def count(metric: str) -> int:
        return sum(score_of(run, metric) is not None for run in labelled)

    if count("recovery_h") == len(labelled):
        return "recovery_h"
    if count("h_score") == len(labelled):
        return "h_score"
    if not count("unknown_accuracy"):
        return "closed_set_accuracy"
    return OWN if count("known_accuracy") else "unknown_accuracy"


def metric_name(metric: str) -> str:
    return (SCORE_NAMES | {OWN: "H-score or accuracy", "unknown_share": "estimated share of unknowns"})[metric]


def scored_tasks(runs: Sequence[Row]) -> int:
    """How many tasks a mean must cover: those with labels, if any have them."""
    return len({task_of(run) for run in runs if score_of(run, OWN) is not None} or set(map(task_of, runs)))


def seed_means(runs: Sequence[Row], metric: str, tasks: int) -> dict[int, float]:
    """Each seed's mean over the tasks, leaving out a seed that lacks one: its mean would not compare."""
    scores = defaultdict(list)
    for run in runs:
        if (score := score_of(run, metric)) is not None:
            scores[run["seed"]].append(score)
    return {seed: statistics.fmean(mine) for seed, mine in scores.items() if len(mine) == tasks}


def task_of(run: Row) -> tuple[str, str]:
    return run["source"], run["target"]


def line_of(run: Row, without: Collection[str] = ()) -> str:
    """Its variant and its point of the grid, perhaps `without` some settings."""
    point = [f"{name}={value}" for name, value in point_of(run).items() if name not in without]
    return ", ".join([run["variant"], *point])


def point_of(run: Row) -> dict[str, Any]:
    """The grid's settings that it takes."""
    return {name: value for name, value in run["point"].items() if value is not None}


def twins(runs: Sequence[Row]) -> list[list[str]]:
    """Each set of lines that gave the same predictions in every run."""

    def results(line: Sequence[Row]) -> frozenset[tuple[Any, ...]]:
        return frozenset(
            (run["split"], task_of(run), run["seed"], run["predictions"], score_of(run, "recovery_h")) for run in line
        )

    lines = grouped(runs, line_of)
    with_digests = [name for name, line in lines.items() if all(run["predictions"] for run in line)]
    alike = grouped(with_digests, lambda name: results(lines[name]))
    return [sorted(names) for names in alike.values() if len(names) > 1]


def benchmark_and_scenario(split: str) -> tuple[str, str]:
    """Such as ("office31", "opda"). Any other split is a benchmark of its own, without a scenario."""
    benchmark, _, scenario = split.rpartition("-")
    return (benchmark, scenario) if benchmark and scenario in SCENARIOS else (split, "")


def printed_name(split: str) -> str:
    """As a paper writes it."""
    benchmark, scenario = benchmark_and_scenario(split)
    name = _BENCHMARKS.get(benchmark.removesuffix("-recovery"), benchmark) or "all classes"
    return f"{name} ({scenario.upper()})" if scenario else name


def domain_name(domain: str) -> str:
    parts = list(PurePath(domain).with_suffix("").parts) if domain.strip("./") else []
    parts = [part for part in parts if part.lower() != "images"]
    return (parts[-1] if parts else domain).removeprefix("source_").removeprefix("target_")
