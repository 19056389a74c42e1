"""Reading the runs that sweep.json keeps: their configurations, their tasks and their mean scores.

A *configuration* is a variant at one point of the grid, and is named like `full, cc_weight=0.08`. It has a run for each
task and seed, and is one row of most tables.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..runs.score_names import SCORE_NAMES

RunRow = Mapping[str, Any]  # A finished run, with the keys of `Job.row`.
H_OR_ACCURACY = "h_or_accuracy"  # A metric: H, or else the one of its two accuracies that the target can give.
UNLABELLED_METRIC = "unknown_share"  # What a table shows where no target has labels. Higher is not better.
_METRIC_NAMES = SCORE_NAMES | {H_OR_ACCURACY: "H-score or accuracy", UNLABELLED_METRIC: "estimated share of unknowns"}
T = TypeVar("T")


def grouped(things: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """The things with each key, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)


def by_split(runs: Iterable[RunRow]) -> dict[str, list[RunRow]]:
    return grouped(runs, lambda run: run["split"])


def by_configuration(runs: Iterable[RunRow]) -> dict[str, list[RunRow]]:
    return grouped(runs, configuration_of)


def task_of(run: RunRow) -> tuple[str, str]:
    return run["source"], run["target"]


def point_of(run: RunRow) -> dict[str, Any]:
    """Those of the grid's settings that the run takes."""
    return {name: value for name, value in run["point"].items() if value is not None}


def configuration_of(run: RunRow, without: Collection[str] = ()) -> str:
    """The name of the run's variant and its point of the grid, perhaps `without` some settings."""
    settings = [f"{name}={value}" for name, value in point_of(run).items() if name not in without]
    return ", ".join([run["variant"], *settings])


def score_of(run: RunRow, metric: str) -> float | None:
    scores = run["scores"]
    if metric != H_OR_ACCURACY:
        return scores.get(metric)
    for name in ("h_score", "known_accuracy", "unknown_accuracy"):
        if scores.get(name) is not None:
            return scores[name]
    return None


def has_labels(run: RunRow) -> bool:
    return score_of(run, H_OR_ACCURACY) is not None


def main_metric(runs: Sequence[RunRow]) -> str:
    """The score that the papers report for these runs' scenario, or the best that there is without labels.

    Every run with labels has it, so that no task drops out of a mean.
    """
    labelled = [run for run in runs if has_labels(run)]
    if not labelled:
        return UNLABELLED_METRIC

    def runs_with(metric: str) -> int:
        return sum(score_of(run, metric) is not None for run in labelled)

    if runs_with("recovery_h") == len(labelled):
        return "recovery_h"
    if runs_with("h_score") == len(labelled):
        return "h_score"
    if runs_with("unknown_accuracy") == 0:
        return "closed_set_accuracy"
    if runs_with("known_accuracy") == 0:
        return "unknown_accuracy"
    return H_OR_ACCURACY


def metric_name(metric: str) -> str:
    return _METRIC_NAMES[metric]


def count_tasks(runs: Iterable[RunRow]) -> int:
    return len({task_of(run) for run in runs})


def count_scored_tasks(runs: Sequence[RunRow]) -> int:
    """How many tasks a mean must cover: those with labels, if any have them."""
    labelled = [run for run in runs if has_labels(run)]
    return count_tasks(labelled or runs)


def seed_means(runs: Sequence[RunRow], metric: str, tasks: int) -> dict[int, float]:
    """Each seed's mean over so many tasks. A seed that lacks a task is left out, since its mean would not compare."""
    by_seed = defaultdict(list)
    for run in runs:
        score = score_of(run, metric)
        if score is not None:
            by_seed[run["seed"]].append(score)
    return {seed: statistics.fmean(scores) for seed, scores in by_seed.items() if len(scores) == tasks}


def overall_mean(runs: Sequence[RunRow], metric: str, tasks: int) -> float | None:
    """The mean of the `seed_means`, or None if no seed has every task."""
    means = seed_means(runs, metric, tasks)
    return statistics.fmean(means.values()) if means else None
