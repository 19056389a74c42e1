"""The result of a dry run."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.filesize import decimal

from ..extract.errors import counted
from ..system.progress import duration


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    bytes: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes)


@dataclass(frozen=True)
class Estimate:
    """`runs` has each run's name, and its cost unless it is finished or is the same as an earlier one."""

    runs: Sequence[tuple[str, Cost | None]]
    preparation: Cost  # Of what goes into the cache first: features, decoded images and the frozen stages' output.
    processes: int
    device: str

    @property
    def seconds(self) -> float:
        return self.preparation.seconds + self._of_the_runs.seconds / self.processes

    @property
    def bytes(self) -> int:
        return round(self.preparation.bytes + self._of_the_runs.bytes)

    @property
    def _of_the_runs(self) -> Cost:
        return sum((cost for _, cost in self.runs if cost), Cost())

    def __repr__(self) -> str:
        return f"<Estimate: {counted(len(self.runs), 'run')}, about {duration(self.seconds)} and {decimal(self.bytes)}>"

    def summary(self) -> str:
        lines = [f"{_in_columns(cost)}  {name}" for name, cost in self.runs]
        to_do = sum(cost is not None for _, cost in self.runs)
        lines.append(f"{counted(len(self.runs), 'run')} in the plan, {to_do} to do.")
        if not to_do:
            return "\n".join(lines)
        where = f"in {counted(self.processes, 'process', 'processes')} on this machine's {self.device}"
        lines.append(f"Time: about {duration(self.seconds)}, {where}.")
        if self.preparation.seconds:
            lines[-1] += f" Of that, extraction takes up to {duration(self.preparation.seconds)}."
        lines.append(f"Disk: about {decimal(round(self._of_the_runs.bytes))} in the sweep's folder.")
        if self.preparation.bytes:
            lines[-1] += f" The cache grows by up to {decimal(round(self.preparation.bytes))}."
        return "\n".join(lines)


def _in_columns(cost: Cost | None) -> str:
    if cost is None:
        return f"{'nothing to do':>23}"
    time = f"{cost.seconds:.1f} seconds" if cost.seconds < 90 else duration(cost.seconds)
    return f"{time:>13}{decimal(round(cost.bytes)):>10}"
