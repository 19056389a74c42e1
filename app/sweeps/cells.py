"""A table of a sweep's results, before it is typeset."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .rows import Row


@dataclass(frozen=True)
class Number:
    """`value` is None where there is none. A `signed` one is a difference."""

    value: float | None
    spread: float | None = None
    signed: bool = False

    @classmethod
    def mean_of(cls, values: Iterable[float]) -> "Number":
        values = list(values)
        return cls(statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        spread = "" if self.spread is None else f" ± {self.spread:.1f}"
        return f"{self.value:{'+' if self.signed else ''}.1f}{spread}"


@dataclass(frozen=True)
class Line:
    """An `aside`, such as a published figure, is indented and takes no part in the ranking."""

    name: str
    cells: Sequence[Number | str]
    aside: bool = False
    starts_a_block: bool = False  # LaTeX draws a rule above it.

    @property
    def texts(self) -> list[str]:
        return [f"{'  ' if self.aside else ''}{self.name}", *map(str, self.cells)]


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[Line] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ranked: bool = False  # Whether the best of each column is marked.
    groups: list[str] = field(default_factory=list)  # How each heading after the first begins. LaTeX sets that above.
    latex_names: dict[str, tuple[str, str]] = field(default_factory=dict)  # For a line: LaTeX, and the text after it.

    def name_in_latex(self, runs: Iterable[Row]) -> None:
        """Take the variants' own LaTeX for the lines that begin with their names."""
        given = {run["variant"]: run["latex_name"] for run in runs}
        for line in self.rows:
            variants = [name for name in given if line.name == name or line.name.startswith(f"{name}, ")]
            if variants and given[variant := max(variants, key=len)]:
                self.latex_names[line.name] = given[variant], line.name.removeprefix(variant)

    def best(self) -> set[tuple[int, int]]:
        """The row and cell of each column's highest number, as it is shown, if there are several rows to compare."""
        rivals = {place: line for place, line in enumerate(self.rows) if self.ranked and not line.aside}
        if len(rivals) < 2:
            return set()
        marked = set()
        for column in range(len(self.header) - 1):
            cells = {place: line.cells[column] for place, line in rivals.items()}
            shown = {at: round(c.value, 1) for at, c in cells.items() if isinstance(c, Number) and c.value is not None}
            marked |= {(place, column) for place, value in shown.items() if value == max(shown.values())}
        return marked
