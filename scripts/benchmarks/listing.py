"""How long it takes to list a large folder, beside an earlier release or else a bare walk over its files."""

import os
import subprocess
import sys
from pathlib import Path

from .measuring import Measurement, Table

_CLASSES = 500
_TRIES = 3
_TIMED = """
import os, sys, time
from unida.domains.opening import find_domain
started = time.perf_counter()
{work}
print(time.perf_counter() - started, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
_LISTING = "find_domain(sys.argv[1])"
_WALK = "sorted(name for _, _, names in os.walk(sys.argv[1]) for name in names)"


def _timed(work: str, folder: Path, package: Path | None) -> Measurement:
    environment = os.environ | ({"PYTHONPATH": str(package.resolve())} if package else {})
    command = [sys.executable, "-c", _TIMED.format(work=work), str(folder)]
    seconds, kilobytes = subprocess.run(command, env=environment, capture_output=True, check=True).stdout.split()
    return Measurement(float(seconds), int(kilobytes) * 1024 / 1e9)


def _write_empty_files(folder: Path, numbers: range, suffix: str) -> None:
    for number in numbers:
        file = folder / f"class {number % _CLASSES}" / f"{number}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def listing_rows(table: Table, scratch: Path, images: int, released: Path | None) -> None:
    """The images are empty, since a listing opens none."""
    folder = scratch / "listed"
    additions = {
        f"listing {images} images": (range(images), ".jpg"),
        "the same, with a video beside every tenth": (range(0, images, 10), ".mp4"),
        "and with a note beside every tenth": (range(0, images, 10), ".json"),
    }
    for title, (numbers, suffix) in additions.items():
        _write_empty_files(folder, numbers, suffix)
        tries = [
            (_timed(_LISTING, folder, None), _timed(_LISTING if released else _WALK, folder, released))
            for _ in range(_TRIES)
        ]
        ours, theirs = (min(side, key=lambda one: one.seconds) for side in zip(*tries, strict=True))
        table.row(title, ours, ("the release" if released else "a bare walk", theirs))
