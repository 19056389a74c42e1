"""What --backbone auto takes, against the slower auto of an earlier release or the three backbones in full."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from . import synthetic
from .backbones import IN_FULL
from .measuring import Measurement, Table

_FEW, _MANY = 8, 208  # Photographs. What the few take is the cost of starting.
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


def timed(cache: Path, package: Path | None, *arguments: object, before: str = "") -> Measurement:
    """One command with no features cached. Compiled networks and embedded names stay, as on a user's machine."""
    for folder in cache.glob("*/"):
        if folder.name not in ("compiled", "text"):
            shutil.rmtree(folder)
    environment = os.environ | {"UNIDA_CACHE": str(cache)} | ({"PYTHONPATH": str(package.resolve())} if package else {})
    command = [sys.executable, "-c", before + _COMMAND, *map(str, arguments), "--overwrite"]
    started = time.perf_counter()
    shown = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    return Measurement(time.perf_counter() - started, int(shown.rpartition("VmHWM:")[2].split()[0]) * 1024 / 1e9)


def joining_rows(table: Table, scratch: Path, pair: Path, released: Path | None, precision: str | None) -> None:
    """`pair` holds two domains, and `released` an earlier release's unida package."""
    sides = {"ours": (None, "auto"), "theirs": (released, "auto" if released else IN_FULL)}
    name = "the release" if released else "in full"
    domains = sorted(pair.resolve().glob("[!.]*/"))
    more = ["--precision", precision] if precision else []

    def both(*arguments: object, before: str = "") -> list[Measurement]:
        return [
            timed(
                scratch / side,
                package,
                *arguments,
                "--backbone",
                backbone,
                *more,
                "--out",
                scratch / side / "out",
                before=before,
            )
            for side, (package, backbone) in sides.items()
        ]

    fresh = not (scratch / "theirs/compiled").exists()
    for title in ["adapt --backbone auto, nothing compiled"] * fresh + ["adapt --backbone auto, no features cached"]:
        ours, theirs = both("adapt", *domains)
        table.row(title, ours, (name, theirs))
    first = synthetic.images(scratch / "few-photographs", _FEW, (4000, 3000))
    (copies := scratch / "photographs").mkdir(exist_ok=True)
    for number, file in enumerate(sorted(first.iterdir()) * (_MANY // _FEW)):  # A last byte makes each another file.
        (copies / f"{number}.jpg").write_bytes(file.read_bytes() + bytes([number]))
    rounds = [[both("extract", folder, before=_NO_NETWORKS) for _ in range(3)] for folder in (first, copies)]
    few, many = ([min(side, key=lambda one: one.seconds) for side in zip(*tries, strict=True)] for tries in rounds)
    ours, theirs = (
        Measurement(whole.seconds - start.seconds, whole.gigabytes) for start, whole in zip(few, many, strict=True)
    )
    table.row(f"decoding {_MANY - _FEW} photographs of 12 megapixels", ours, (name, theirs))
