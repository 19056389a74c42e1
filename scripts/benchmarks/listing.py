"""How long it takes to list a large folder, beside a bare walk over its files."""

import subprocess
import sys
from pathlib import Path

from .measuring import Measurement, Table, peak_in_status, quickest

_CLASSES = 500
_TRIES = 3
_TIMED = """
import os, sys, time
from unida.domains.opening import find_domain
started = time.perf_counter()
{work}
print(time.perf_counter() - started, open("/proc/self/status").read())
"""
_LISTING = "find_domain(sys.argv[1])"
_WALK = "sorted(name for _, _, names in os.walk(sys.argv[1]) for name in names)"


def _timed(work: str, folder: Path) -> Measurement:
    command = [sys.executable, "-c", _TIMED.format(work=work), str(folder)]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, status = shown.split(maxsplit=1)
    return Measurement(float(seconds), peak_in_status(status))


def _write_empty_files(folder: Path, numbers: range, suffix: str) -> None:
    for number in numbers:
        file = folder / f"class {number % _CLASSES}" / f"{number}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def listing_rows(table: Table, scratch: Path, images: int) -> None:
    """The images are empty, since a listing opens none."""
    folder = scratch / "listed"
    additions = {
        f"listing {images} images": (range(images), ".jpg"),
        "the same, with a video beside every tenth": (range(0, images, 10), ".mp4"),
        "and with a note beside every tenth": (range(0, images, 10), ".json"),
    }
    for title, (numbers, suffix) in additions.items():
        _write_empty_files(folder, numbers, suffix)
        listings = []
        walks = []
        for _ in range(_TRIES):
            listings.append(_timed(_LISTING, folder))
            walks.append(_timed(_WALK, folder))
        table.row(title, quickest(listings), ("a bare walk", quickest(walks)))
