"""Progress bars, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

_LOG_EVERY = 30  # Seconds between lines where stderr is a log file, which cannot redraw a bar.


@contextmanager
def progress_bar(title: str, unit: str) -> Iterator[Callable[..., None]]:
    """Gives a function of (done, total, optional note). Nothing shows unless it is called."""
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
        rate = f"{(done - first[1]) / (now - first[0]):.1f} {unit}/s" if now - first[0] > 0.2 else ""
        bar.update(task, completed=done, total=total, rate=rate)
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
