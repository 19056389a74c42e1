"""What --backbone auto takes, against the three backbones in full."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from . import synthetic
from .backbones import IN_FULL
from .measuring import Measurement, Table, peak_in_status, quickest

_FEW_PHOTOGRAPHS = 8  # What these take is the cost of starting, which is subtracted.
_MANY_PHOTOGRAPHS = 208
_TRIES = 3
_BACKBONES = {"auto": "auto", "in-full": IN_FULL}  # By the name of each one's cache.
_COMMAND = "import unida.commands; unida.commands.main(standalone_mode=False); print(open('/proc/self/status').read())"
# With this before the command, the networks take no time, as if a fast GPU ran them.
_NO_NETWORKS = """
import numpy
from unida.extract.inference.runtime import Compiled
run = Compiled.__call__
def once(self, pixels):
    self.answer = self.answer if hasattr(self, "answer") else run(self, pixels[:1])
    return numpy.repeat(self.answer, len(pixels), 0)
Compiled.__call__ = once
"""


def timed(cache: Path, arguments: list[object], before: str) -> Measurement:
    """One command with no features cached. Compiled networks and embedded names stay, as on a user's machine."""
    for folder in cache.glob("*/"):
        if folder.name not in ("compiled", "text"):
            shutil.rmtree(folder)
    environment = os.environ | {"UNIDA_CACHE": str(cache)}
    command = [sys.executable, "-c", before + _COMMAND, *map(str, arguments), "--overwrite"]
    started = time.perf_counter()
    shown = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    return Measurement(time.perf_counter() - started, peak_in_status(shown))


def timed_with_both(scratch: Path, arguments: list[object], before: str = "") -> list[Measurement]:
    """The command with --backbone auto, and then with the three backbones in full."""
    return [
        timed(scratch / name, [*arguments, "--backbone", backbone, "--out", scratch / name / "out"], before)
        for name, backbone in _BACKBONES.items()
    ]


def joining_rows(table: Table, scratch: Path, pair: Path, precision: str | None) -> None:
    """`pair` is a folder that holds two domains."""
    domains = sorted(pair.resolve().glob("[!.]*/"))
    options = ["--precision", precision] if precision else []

    titles = ["adapt --backbone auto, no features cached"]
    if not (scratch / "in-full/compiled").exists():
        titles.insert(0, "adapt --backbone auto, nothing compiled")
    for title in titles:
        ours, theirs = timed_with_both(scratch, ["adapt", *domains, *options])
        table.row(title, ours, ("in full", theirs))

    few = synthetic.images(scratch / "few-photographs", _FEW_PHOTOGRAPHS, (4000, 3000))
    many = _copies_of(few, scratch / "photographs")
    our_start, their_start = _decoding(scratch, few, options)
    ours, theirs = _decoding(scratch, many, options)
    title = f"decoding {_MANY_PHOTOGRAPHS - _FEW_PHOTOGRAPHS} photographs of 12 megapixels"
    table.row(title, _less(ours, our_start), ("in full", _less(theirs, their_start)))


def _copies_of(photographs: Path, out: Path) -> Path:
    out.mkdir(exist_ok=True)
    files = sorted(photographs.iterdir())
    for number in range(_MANY_PHOTOGRAPHS):
        content = files[number % len(files)].read_bytes()
        (out / f"{number}.jpg").write_bytes(content + bytes([number]))  # A last byte makes each another file.
    return out


def _decoding(scratch: Path, photographs: Path, options: list[str]) -> list[Measurement]:
    """The quickest extraction without networks, with --backbone auto and with the three backbones in full."""
    tries = [timed_with_both(scratch, ["extract", photographs, *options], _NO_NETWORKS) for _ in range(_TRIES)]
    return [quickest(of_one_backbone) for of_one_backbone in zip(*tries, strict=True)]


def _less(whole: Measurement, start: Measurement) -> Measurement:
    return Measurement(whole.seconds - start.seconds, whole.gigabytes)
