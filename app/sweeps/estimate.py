"""The result of a dry run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.filesize import decimal

from ..extract.errors import counted
from ..system.progress import duration

_MOST_SECONDS_SHOWN = 90  # A shorter time is shown to a tenth of a second, and a longer one is rounded.


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    bytes: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes)


class RunCost(NamedTuple):
    name: str
    cost: Cost | None  # None for a run that is finished, or is the same as an earlier one.


@dataclass(frozen=True)
class Estimate:
    """The time and the disk that a sweep still needs on this machine."""

    runs: Sequence[RunCost]
    preparation: Cost  # What goes into the cache first: features, decoded images and the frozen stages' output.
    processes: int
    device: str

    @property
    def seconds(self) -> float:
        return self.preparation.seconds + self._cost_of_runs.seconds / self.processes

    @property
    def bytes(self) -> int:
        return round(self.preparation.bytes + self._cost_of_runs.bytes)

    @property
    def _cost_of_runs(self) -> Cost:
        return sum((cost for _, cost in self.runs if cost), Cost())

    def __repr__(self) -> str:
        return f"<Estimate: {counted(len(self.runs), 'run')}, about {duration(self.seconds)} and {decimal(self.bytes)}>"

    def summary(self) -> str:
        lines = [f"{_in_columns(cost)}  {name}" for name, cost in self.runs]
        to_do = sum(cost is not None for _, cost in self.runs)
        lines.append(f"{counted(len(self.runs), 'run')} in the plan, {to_do} to do.")
        if to_do:
            lines += [self._time_in_words(), self._disk_in_words()]
        return "\n".join(lines)

    def _time_in_words(self) -> str:
        where = f"in {counted(self.processes, 'process', 'processes')} on this machine's {self.device}"
        text = f"Time: about {duration(self.seconds)}, {where}."
        if self.preparation.seconds:
            text += f" Of that, extraction takes up to {duration(self.preparation.seconds)}."
        return text

    def _disk_in_words(self) -> str:
        text = f"Disk: about {decimal(round(self._cost_of_runs.bytes))} in the sweep's folder."
        if self.preparation.bytes:
            text += f" The cache grows by up to {decimal(round(self.preparation.bytes))}."
        return text


def _in_columns(cost: Cost | None) -> str:
    if cost is None:
        return f"{'nothing to do':>23}"
    time = f"{cost.seconds:.1f} seconds" if cost.seconds < _MOST_SECONDS_SHOWN else duration(cost.seconds)
    return f"{time:>13}{decimal(round(cost.bytes)):>10}"
