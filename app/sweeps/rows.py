"""Reading a sweep's runs: their lines, tasks and means."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ..reports.summary import SCORE_NAMES

Row = Mapping[str, Any]  # A run, as sweep.json keeps it.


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


def line_of(run: Row) -> str:
    point = [f"{name}={value}" for name, value in run["point"].items() if value is not None]
    return ", ".join([run["variant"], *point])


def domain_name(domain: str) -> str:
    parts = list(PurePath(domain).with_suffix("").parts) if domain.strip("./") else []
    parts = [part for part in parts if part.lower() != "images"]
    return (parts[-1] if parts else domain).removeprefix("source_").removeprefix("target_")


def own_score(run: Row) -> float | None:
    """H, or the one of its two accuracies that the target can give."""
    scores = (run["scores"].get(name) for name in ("h_score", "known_accuracy", "unknown_accuracy"))
    return next((score for score in scores if score is not None), None)
