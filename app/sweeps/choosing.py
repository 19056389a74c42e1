"""Choosing each method's setting by the plan's label-free criterion."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..extract.errors import some
from .criteria import AGREEMENT, IN_WORDS, OWN_PREFIX
from .names import benchmark_of
from .rows import RunRow, by_configuration, configuration_of, count_tasks, grouped, point_of, seed_means

_MAKE_ANOTHER_METHOD = ("method", "recipe", "end_to_end", "backbone")  # A grid of these has no best to be chosen.
_MOST_NAMED = 4  # A note goes into a table's caption, so it names only a few.
_KNOWN_TO_AUTO = ("office31", "animals")  # The presets among the sets on which the weights of `auto` were fitted.


@dataclass(frozen=True)
class Choice:
    """The one configuration of a method that is chosen for all tasks and seeds of a split."""

    method: str
    configurations: Mapping[str, Sequence[RunRow]]  # The runs of each that could be chosen.
    values: Mapping[str, float]  # The criterion's mean, for the configurations that have it.
    chosen: str
    as_good: Sequence[str]  # The other configurations that the criterion cannot tell from the chosen one.

    @property
    def runs(self) -> Sequence[RunRow]:
        return self.configurations[self.chosen]

    @property
    def has_alternatives(self) -> bool:
        return len(self.configurations) > 1

    @property
    def tells_any_apart(self) -> bool:
        return len(set(self.values.values())) > 1

    def setting(self, configuration: str) -> str:
        """A configuration's name without that of the method."""
        return configuration.removeprefix(f"{self.method}, ")

    def doubts(self) -> list[str]:
        """The reasons not to trust the choice, as notes for a table."""
        if not self.has_alternatives:
            return []
        if not self.tells_any_apart:
            return [f"The criterion cannot tell the settings of {self.method} apart, so the first is taken."]
        doubts = []
        if self.as_good:
            others = some([f"'{self.setting(name)}'" for name in self.as_good], _MOST_NAMED)
            doubts.append(f"For {self.method}, the criterion cannot tell '{self.setting(self.chosen)}' from {others}.")
        return doubts + self._doubts_of_agreement()

    def _doubts_of_agreement(self) -> list[str]:
        run = self.runs[0]
        if run["selection"] != AGREEMENT:
            return []
        doubts = []
        if run["guided"]:
            doubts.append(f"Agreement says little of {self.method}, which is the head that judges, or starts from it.")
        if benchmark_of(run["split"]) in _KNOWN_TO_AUTO:
            doubts.append("The weights of auto were fitted on labelled sets, of which this is one.")
        return doubts


def choose_settings(runs: Sequence[RunRow]) -> list[Choice]:
    """A choice for each method among the runs of one split. An ablation is never chosen."""
    tasks = count_tasks(runs)
    methods = grouped((run for run in runs if not run["is_ablation"]), method_of)
    return [choose(method, method_runs, tasks) for method, method_runs in methods.items()]


def choose(method: str, runs: Sequence[RunRow], tasks: int) -> Choice:
    """Choose the configuration with the criterion's highest mean. Of those that tie, the plan's first is taken."""
    criterion = runs[0]["selection"]
    configurations = by_configuration(runs)
    by_seed = {name: seed_means(its_runs, criterion, tasks) for name, its_runs in configurations.items()}
    values = {name: statistics.fmean(means.values()) for name, means in by_seed.items() if means}

    first = next(iter(configurations))
    chosen = max(values, key=lambda name: values[name], default=first)
    as_good = [name for name in values if name != chosen and _within_noise(by_seed[chosen], by_seed[name])]
    return Choice(method, configurations, values, chosen, as_good)


def _within_noise(best: Mapping[int, float], other: Mapping[int, float]) -> bool:
    """Whether the lead is at most its standard error over the seeds. With one seed, only a tie is."""
    leads = [best[seed] - other[seed] for seed in best.keys() & other.keys()]
    if not leads:
        return True
    standard_error = statistics.stdev(leads) / len(leads) ** 0.5 if len(leads) > 1 else 0.0
    return statistics.fmean(leads) <= standard_error


def tuned_settings(run: RunRow) -> dict[str, object]:
    """The part of the run's point that the criterion chooses."""
    return {name: value for name, value in point_of(run).items() if name not in _MAKE_ANOTHER_METHOD}


def method_of(run: RunRow) -> str:
    """The name that all configurations of the run's method share, with its ablations."""
    as_the_full_variant = {**run, "variant": run["full_variant"]}
    return configuration_of(as_the_full_variant, without=tuned_settings(run))


def criterion_in_words(runs: Sequence[RunRow]) -> str:
    name = runs[0]["selection"]
    return IN_WORDS.get(name) or f"the function {name.removeprefix(OWN_PREFIX)}"
