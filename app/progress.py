"""Progress bars, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_EVERY = 30  # Seconds between lines where stderr is a log file, which cannot redraw a bar.


@contextmanager
def progress_bar(title: str, unit: str) -> Iterator[Callable[..., None]]:
    """Gives a function of (done, total, optional note). Nothing shows unless it is called."""
    console = Console(stderr=True)
    columns = [TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()]
    columns += [TextColumn("{task.fields[rate]}"), TimeRemainingColumn(elapsed_when_finished=True)]
    bar = Progress(*columns, TextColumn("{task.fields[note]}", markup=False), console=console, refresh_per_second=4)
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
