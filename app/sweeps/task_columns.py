"""The columns of a table that has a split's tasks across, and last their mean."""

from collections.abc import Sequence

from .cells import Number
from .names import SOURCES_JOINED_BY, domain_name
from .published import PUBLISHED_METRICS, published_figure, published_mean, quoted_names
from .rows import RunRow, count_scored_tasks, grouped, task_of


class TaskColumns:
    def __init__(self, split: str, runs: Sequence[RunRow]) -> None:
        self.split = split
        self._wants_quotes = runs[0]["quoted"]
        self._scored_tasks = count_scored_tasks(runs)
        self._tasks = {task_of(run): (run["sources"], run["target"]) for run in runs}

        domains = []
        for sources, target in self._tasks.values():
            domains += [*sources, target]
        self._names = _distinct_names(domains)
        initials = {name[:1].upper() for name in self._names.values()}
        self._uses_initials = len(self._names) > 2 and len(initials) == len(self._names)

    @property
    def headings(self) -> list[str]:
        tasks = [self._heading(sources, target) for sources, target in self._tasks.values()]
        return [*tasks, "Avg"]

    def _heading(self, sources: Sequence[str], target: str) -> str:
        source_names = [self._names[source] for source in sources]
        target_name = self._names[target]
        if self._uses_initials:
            source_initials = "+".join(name[0] for name in source_names)
            return f"{source_initials}→{target_name[0]}".upper()
        return f"{SOURCES_JOINED_BY.join(source_names)} → {target_name}"

    @property
    def legend(self) -> str:
        legend = "A task is written as source → target, and Avg is the mean over the tasks."
        if not self._uses_initials:
            return legend
        initials = ", ".join(f"{name[:1].upper()} is {name}" for name in self._names.values())
        return f"{legend} {initials}."

    def means(self, runs: Sequence[RunRow], metric: str) -> list[Number]:
        """The cells of one configuration, from its runs."""
        by_task = grouped(runs, task_of)
        of_each_task = [Number.over_seeds(by_task.get(task, []), metric, tasks=1) for task in self._tasks]
        return [*of_each_task, Number.over_seeds(runs, metric, self._scored_tasks)]

    def published(self, name: str, metric: str) -> list[float | None]:
        """The cells of a row of the MLNet paper, which has no task with several sources."""
        if metric not in PUBLISHED_METRICS:
            return []
        figures = []
        for sources, target in self._tasks.values():
            if len(sources) == 1:
                figures.append(published_figure(name, self.split, self._names[sources[0]], self._names[target]))
            else:
                figures.append(None)
        all_have_one_source = all(len(sources) == 1 for sources, _ in self._tasks.values())
        mean = published_mean(name, self.split, len(self._tasks)) if all_have_one_source else None
        return [*figures, mean]

    def quoted(self, metric: str) -> dict[str, list[float | None]]:
        """The paper's rows for other methods, if the plan asks for them."""
        if not self._wants_quotes:
            return {}
        rows = {name: self.published(name, metric) for name in quoted_names(self.split)}
        return {name: figures for name, figures in rows.items() if any(figures)}


def _distinct_names(domains: Sequence[str]) -> dict[str, str]:
    """The short name of each domain. If two would get the same, all keep their names from the plan."""
    names = {domain: domain_name(domain) for domain in domains}
    if len(set(names.values())) < len(names):
        return {domain: domain for domain in domains}
    return names
