"""Progress bars, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

_LOG_EVERY = 30  # Seconds between lines where stderr is a log file, which cannot redraw a bar.
_SHORTEST_TIMED = 0.2  # Seconds. A rate over less time than this is mostly noise.


def duration(seconds: float) -> str:
    """An estimate of time in round words."""
    if seconds < 90:
        return f"{max(10, round(seconds, -1)):.0f} seconds"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"


@contextmanager
def progress_bar(title: str, unit: str, later: int = 0) -> Iterator[Callable[..., None]]:
    """Gives a function of (done, total, optional note). Nothing shows unless it is called.

    With more units to come `later`, under other bars, the note says how long all of them will take.
    """
    bar = _Bar(title, unit, later)
    try:
        yield bar.update
    finally:
        bar.stop()


class _Bar:
    def __init__(self, title: str, unit: str, later: int) -> None:
        self._unit = unit
        self._later = later
        self._console = Console(stderr=True)
        # On a narrow line the title and the note wrap, and the count and the time left stay whole.
        self._progress = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            BarColumn(20),
            MofNCompleteColumn(table_column=Column(no_wrap=True)),
            TextColumn("{task.fields[rate]}"),
            TimeRemainingColumn(elapsed_when_finished=True, table_column=Column(no_wrap=True)),
            TextColumn("{task.fields[note]}", markup=False, table_column=Column(overflow="fold")),
            console=self._console,
            refresh_per_second=4,
        )
        self._task = self._progress.add_task(title, rate="", note="")
        self._started_at: float | None = None
        self._done_at_start = 0  # Work that is resumed does not start at 0.
        self._logged_at = time.monotonic()

    def update(self, done: int, total: int, note: str | None = None) -> None:
        now = time.monotonic()
        if self._started_at is None:
            self._started_at = now
            self._done_at_start = done
            self._progress.start()

        elapsed = now - self._started_at
        rate = (done - self._done_at_start) / elapsed if elapsed > _SHORTEST_TIMED else 0
        rate_text = f"{rate:.1f} {self._unit}/s" if rate else ""
        self._progress.update(self._task, completed=done, total=total, rate=rate_text)

        if self._later and rate:
            seconds_left = (total - done + self._later) / rate
            note = f"{duration(seconds_left)} for all" if done < total else ""
        if note is not None:
            self._progress.update(self._task, note=note)

        if not self._console.is_terminal and now - self._logged_at > _LOG_EVERY:
            self._logged_at = now
            self._console.print(self._progress.get_renderable())

    def stop(self) -> None:
        if self._started_at is not None:
            self._progress.stop()
