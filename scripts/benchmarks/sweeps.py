"""One `unida sweep` against the same runs as separate `unida adapt --no-report` commands."""

import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unida.sweeps.plan import read_plan

from .measuring import Table, measure
from .synthetic import store

_SAMPLE = 6
_TABLE_3 = Path(__file__).parent.parent / "plans/office31/table-3.toml"


def _unida(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "unida", *map(str, arguments), "--no-report"], check=True, capture_output=True
    )


def one_sweep(plan: Path, data: Path) -> Callable[[], object]:
    def work() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            _unida("sweep", plan, "--data", data, "--out", Path(scratch, "sweep"))

    return work


def some_commands(path: Path, data: Path) -> Callable[[], object]:
    plan = read_plan(path, data, {}, None)
    runs = random.Random(0).sample([(cell, entry) for cell in plan.cells for entry in plan.entries], _SAMPLE)

    def work() -> None:
        for cell, entry in runs:
            options = [f"--set={name}={value}" for name, value in vars(entry.experiment.settings).items()]
            options += ["--method=mlnet", *([f"--split={cell.split.name}"] if cell.split.name else [])]
            with tempfile.TemporaryDirectory() as scratch:
                _unida(
                    "adapt", plan.domains[cell.source], plan.domains[cell.target], "--out", f"{scratch}/run", *options
                )

    return work


def sweep_rows(table: Table, scratch: Path, office: Path | None) -> None:
    """Table 3 with one seed: on Office-31 if its folder is given, or else on one synthetic task."""
    text = _TABLE_3.read_text().replace("seeds = [0, 1, 2]", "")
    if office is None:
        source, target = store(scratch, "source", 1800), store(scratch, "target", 1000)
        text = f'tasks = [["{source.name}", "{target.name}"]]\n{text[text.index("[variants") :]}'
    plan, data = scratch / "plan.toml", office or scratch
    plan.write_text(text)
    read = read_plan(plan, data, {}, None)
    for domain in read.domains.values() if office else ():  # Neither side pays for extraction.
        warm = [sys.executable, "-m", "unida", "adapt", domain, domain, "--views=4", "--no-report", "--overwrite"]
        subprocess.run([*warm, "--out", scratch / "warm"], check=True, capture_output=True)
    runs, sample = len(read.cells) * len(read.entries), measure(some_commands, plan, data)
    baseline = f"separate commands, from {_SAMPLE}", replace(sample, seconds=sample.seconds * runs / _SAMPLE)
    table.row(f"sweep, {runs} runs of Table 3", measure(one_sweep, plan, data), baseline)
