"""Progress bars, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

_LOG_EVERY = 30  # Seconds between lines where stderr is a log file, which cannot redraw a bar.


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(10, round(seconds, -1)):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


@contextmanager
def progress_bar(title: str, unit: str, later: int = 0) -> Iterator[Callable[..., None]]:
    """Gives a function of (done, total, optional note). Nothing shows unless it is called.

    With more units to come `later`, under other bars, the note says how long all of them will take.
    """
    console = Console(stderr=True)
    # On a narrow line the title and the note wrap, and the count and the time left stay whole.
    bar = Progress(
        TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
        BarColumn(20),
        MofNCompleteColumn(table_column=Column(no_wrap=True)),
        TextColumn("{task.fields[rate]}"),
        TimeRemainingColumn(elapsed_when_finished=True, table_column=Column(no_wrap=True)),
        TextColumn("{task.fields[note]}", markup=False, table_column=Column(overflow="fold")),
        console=console,
        refresh_per_second=4,
    )
    task = bar.add_task(title, rate="", note="")
    first: tuple[float, int] | None = None
    logged = time.monotonic()

    def update(done: int, total: int, note: str | None = None) -> None:
        nonlocal first, logged
        now = time.monotonic()
        if first is None:
            first = now, done
            bar.start()
        rate = (done - first[1]) / (now - first[0]) if now - first[0] > 0.2 else 0
        bar.update(task, completed=done, total=total, rate=f"{rate:.1f} {unit}/s" if rate else "")
        if later and rate:
            note = f"{duration((total - done + later) / rate)} for all" if done < total else ""
        if note is not None:
            bar.update(task, note=note)
        if not console.is_terminal and now - logged > _LOG_EVERY:
            logged = now
            console.print(bar.get_renderable())

    try:
        yield update
    finally:
        if first is not None:
            bar.stop()
