"""The columns of a table that has a split's tasks across, and last their mean."""

from collections.abc import Sequence

from .cells import Number
from .published import published_figure, published_mean, quoted_names
from .rows import SOURCES_JOINED_BY, Row, domain_name, grouped, scored_tasks, seed_means, task_of

_PUBLISHED_SCORES = ("h_score", "closed_set_accuracy")


class TaskColumns:
    def __init__(self, split: str, runs: Sequence[Row]) -> None:
        self.split = split
        self._wants_quotes = runs[0]["quoted"]
        self._averaged = scored_tasks(runs)
        self._tasks = {task_of(run): (run["sources"], run["target"]) for run in runs}
        domains = [domain for sources, target in self._tasks.values() for domain in (*sources, target)]
        self._names = {domain: domain_name(domain) for domain in domains}
        if len(set(self._names.values())) < len(self._names):
            self._names = {domain: domain for domain in domains}
        initials = {name[:1].upper() for name in self._names.values()}
        self._brief = len(initials) == len(self._names) > 2

    @property
    def headings(self) -> list[str]:
        return [*(self._heading(sources, target) for sources, target in self._tasks.values()), "Avg"]

    def _heading(self, sources: Sequence[str], target: str) -> str:
        names = [self._names[source] for source in sources]
        if self._brief:
            return f"{'+'.join(name[0] for name in names)}→{self._names[target][0]}".upper()
        return f"{SOURCES_JOINED_BY.join(names)} → {self._names[target]}"

    @property
    def legend(self) -> str:
        legend = "A task is written as source → target, and Avg is the mean over the tasks."
        initials = ", ".join(f"{name[:1].upper()} is {name}" for name in self._names.values())
        return f"{legend} {initials}." if self._brief else legend

    def means(self, line: Sequence[Row], metric: str) -> list[Number]:
        by_task = grouped(line, task_of)
        columns = [seed_means(by_task.get(task, []), metric, 1) for task in self._tasks]
        columns.append(seed_means(line, metric, self._averaged))
        return [Number.mean_of(seeds.values()) for seeds in columns]

    def published(self, name: str, metric: str) -> list[float | None]:
        """A row of the MLNet paper, which has no task with several sources."""
        if metric not in _PUBLISHED_SCORES:
            return []
        figures = [
            published_figure(name, self.split, self._names[source], self._names[target]) if not others else None
            for (source, *others), target in self._tasks.values()
        ]
        single_sources = all(len(sources) == 1 for sources, _ in self._tasks.values())
        return [*figures, published_mean(name, self.split, len(self._tasks)) if single_sources else None]

    def quoted(self, metric: str) -> dict[str, list[float | None]]:
        """The paper's rows for other methods, if the plan asks for them."""
        names = quoted_names(self.split) if self._wants_quotes else []
        return {name: row for name in names if any(row := self.published(name, metric))}
