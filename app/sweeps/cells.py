"""A table of a sweep's results, before it is typeset."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .rows import RunRow, seed_means


@dataclass(frozen=True)
class Number:
    """A figure in a table, which is shown to one decimal."""

    value: float | None  # None is shown as a dash.
    spread: float | None = None  # The standard deviation over the seeds.
    signed: bool = False  # A difference is shown with its sign.

    @classmethod
    def mean_of(cls, values: Sequence[float]) -> "Number":
        mean = statistics.fmean(values) if values else None
        spread = statistics.stdev(values) if len(values) > 1 else None
        return cls(mean, spread)

    @classmethod
    def over_seeds(cls, runs: Sequence[RunRow], metric: str, tasks: int) -> "Number":
        """The mean and the spread of the `seed_means`."""
        means = seed_means(runs, metric, tasks)
        return cls.mean_of(list(means.values()))

    @classmethod
    def difference(cls, value: float | None, baseline: float | None) -> "Number":
        if value is None or baseline is None:
            return cls(None)
        return cls(value - baseline, signed=True)

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        text = f"{self.value:+.1f}" if self.signed else f"{self.value:.1f}"
        return text if self.spread is None else f"{text} ± {self.spread:.1f}"


def numbers(values: Iterable[float | None]) -> list[Number]:
    return [Number(value) for value in values]


@dataclass(frozen=True)
class TableRow:
    name: str
    cells: Sequence[Number | str]
    aside: bool = False  # An aside, such as a published figure, is indented and takes no part in the ranking.
    starts_a_block: bool = False  # LaTeX draws a rule above it.

    @property
    def texts(self) -> list[str]:
        indent = "  " if self.aside else ""
        return [indent + self.name, *map(str, self.cells)]


@dataclass
class Table:
    title: str
    header: list[str]  # The first heading is that of the rows' names.
    rows: list[TableRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ranked: bool = False  # Whether the best of each column is shown in bold.
    groups: list[str] = field(default_factory=list)  # How each heading after the first begins. LaTeX sets that above.
    latex_names: dict[str, str | None] = field(default_factory=dict)  # What each variant is called in LaTeX.

    def take_latex_names(self, runs: Iterable[RunRow]) -> None:
        self.latex_names |= {run["variant"]: run["latex_name"] for run in runs}

    def best(self) -> set[tuple[int, int]]:
        """The row and the column of each column's highest numbers, if there are several rows to compare."""
        rivals = {place: row for place, row in enumerate(self.rows) if not row.aside}
        if not self.ranked or len(rivals) < 2:
            return set()

        best = set()
        for column in range(len(self.header) - 1):
            shown = {}
            for place, row in rivals.items():
                cell = row.cells[column]
                if isinstance(cell, Number) and cell.value is not None:
                    shown[place] = round(cell.value, 1)  # Numbers that look equal are equally good.
            highest = max(shown.values(), default=None)
            best |= {(place, column) for place, value in shown.items() if value == highest}
        return best
