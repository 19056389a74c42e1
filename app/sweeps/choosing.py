"""Choosing each method's setting by the plan's label-free criterion."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..extract.errors import some
from .criteria import AGREEMENT, IN_WORDS, OWN_PREFIX
from .rows import Row, benchmark_and_scenario, grouped, line_of, point_of, seed_means, task_of

_MAKE_ANOTHER_METHOD = ("method", "recipe", "end_to_end", "backbone")  # A grid of these has no best to be chosen.
_MOST_NAMED = 4
_KNOWN_TO_AUTO = ("office31", "animals")  # The presets among the development sets.


@dataclass(frozen=True)
class Choice:
    """One setting for all tasks and seeds of a split. Where the criterion ties, it is the plan's first."""

    method: str
    lines: Mapping[str, Sequence[Row]]
    values: Mapping[str, float]  # The criterion's mean, for the lines that have it.
    chosen: str
    as_good: Sequence[str]  # The other lines that the criterion cannot tell from the chosen one.

    @property
    def runs(self) -> Sequence[Row]:
        return self.lines[self.chosen]

    @property
    def tells_any_apart(self) -> bool:
        return len(set(self.values.values())) > 1

    def setting(self, line: str) -> str:
        return line.removeprefix(f"{self.method}, ")

    def doubts(self) -> list[str]:
        if len(self.lines) == 1:
            return []
        if not self.tells_any_apart:
            return [f"The criterion cannot tell the settings of {self.method} apart, so the first is taken."]
        doubts = []
        if self.as_good:
            others = some([f"'{self.setting(line)}'" for line in self.as_good], _MOST_NAMED)
            doubts.append(f"For {self.method}, the criterion cannot tell '{self.setting(self.chosen)}' from {others}.")
        return doubts + self._doubts_of_agreement()

    def _doubts_of_agreement(self) -> list[str]:
        run = self.runs[0]
        if run["selection"] != AGREEMENT:
            return []
        doubts = []
        if run["guided"]:
            doubts.append(f"Agreement says little of {self.method}, which is the head that judges, or starts from it.")
        if benchmark_and_scenario(run["split"])[0] in _KNOWN_TO_AUTO:
            doubts.append("The weights of auto were fitted on labelled sets, of which this is one.")
        return doubts


def choose_settings(runs: Sequence[Row]) -> list[Choice]:
    """For each method among the runs of one split. An ablation is no candidate."""
    tasks = len(set(map(task_of, runs)))
    methods = grouped((run for run in runs if not run["is_ablation"]), method_of)
    return [choose(method, mine, tasks) for method, mine in methods.items()]


def choose(method: str, runs: Sequence[Row], tasks: int) -> Choice:
    lines = grouped(runs, line_of)
    by_seed = {line: seed_means(mine, mine[0]["selection"], tasks) for line, mine in lines.items()}
    values = {line: statistics.fmean(seeds.values()) for line, seeds in by_seed.items() if seeds}
    chosen = max(values, key=values.__getitem__, default=next(iter(lines)))
    as_good = [line for line in values if line != chosen and _within_noise(by_seed[chosen], by_seed[line])]
    return Choice(method, lines, values, chosen, as_good)


def _within_noise(best: Mapping[int, float], other: Mapping[int, float]) -> bool:
    """Whether the lead is at most its standard error over the seeds. With one seed, only a tie is."""
    leads = [best[seed] - other[seed] for seed in best.keys() & other.keys()]
    error = statistics.stdev(leads) / len(leads) ** 0.5 if len(leads) > 1 else 0.0
    return not leads or statistics.fmean(leads) <= error


def settings_of(run: Row) -> dict[str, object]:
    """The part of its point that is chosen."""
    return {name: value for name, value in point_of(run).items() if name not in _MAKE_ANOTHER_METHOD}


def method_of(run: Row) -> str:
    return line_of({**run, "variant": run["full_variant"]}, without=settings_of(run))


def criterion_in_words(runs: Sequence[Row]) -> str:
    name = runs[0]["selection"]
    return IN_WORDS.get(name) or f"the function {name.removeprefix(OWN_PREFIX)}"
