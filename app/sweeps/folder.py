"""A sweep's folder: the scores of every run that ever finished there, and the rows of the latest plan."""

import itertools
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..extract.errors import InputError, counted, log
from ..extract.files.tables import write_csv
from ..extract.files.writing import new_folder, write_whole
from ..system.files import fingerprint, read_json, write_json
from ..system.notes import PASSING
from ..system.run_files import REPORT
from .migration import migrated_sweep
from .paper_tables import ablation_tables, main_tables
from .rows import line_of, without_folders
from .tables import build_tables
from .typesetting import as_latex, as_markdown, as_text

FORMAT_VERSION = 1
RECORD = "sweep.json"
RESULTS = "results.csv"
RUNS = "runs"
EARLIER = "earlier"
TABLES = {"tables.md": as_markdown, "tables.tex": as_latex}
FOR_A_PAPER = {"main-table.tex": main_tables, "ablation-table.tex": ablation_tables}


def is_sweep(path: Path) -> bool:
    return (path / RECORD).is_file()


def require_usable(path: Path) -> None:
    if is_sweep(path):
        _read(path)
    elif path.is_file() or any(not file.name.startswith(".") for file in path.glob("*")):
        raise InputError(f"{path} exists and is not a sweep's folder. Choose another `out=`.")


def claim(path: Path) -> None:
    require_usable(path)
    if not is_sweep(path):
        write_json(path / RECORD, _heading(path) | {"runs": [], "failures": []})


def usual_preprocessing(path: Path) -> str:
    """A sweep goes on as it began, or its finished runs would all be run again."""
    return migrated_sweep(_read(path))["preprocessing"] if is_sweep(path) else "full"


def _heading(path: Path) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "preprocessing": usual_preprocessing(path)}


def save_outcomes(path: Path, outcomes: Mapping[str, Mapping[str, Any]]) -> None:
    """One file for a whole stack, so that a kill leaves all of it or none."""
    file = path / RUNS / f"{fingerprint(sorted(outcomes))}.json"
    earlier = _outcomes_in(file) if file.exists() else {}
    write_json(file, {run: max(outcome, earlier.get(run, {}), key=_worth) for run, outcome in outcomes.items()})


def saved_outcomes(path: Path) -> dict[str, dict[str, Any]]:
    """By run identity: `scores` or an `error`."""
    outcomes: dict[str, dict[str, Any]] = {}
    for file in sorted((path / RUNS).glob("*.json")):
        for run, outcome in _outcomes_in(file).items():
            outcomes[run] = max(outcome, outcomes.get(run, {}), key=_worth)
    return outcomes


def _outcomes_in(file: Path) -> dict[str, dict[str, Any]]:
    try:
        return read_json(file)
    except InputError:  # Its runs count as missing, and are run again.
        return {}


def _worth(outcome: Mapping[str, Any]) -> int:
    """Of two tries at one run, that with more scores counts. So a failed repeat loses nothing."""
    return len(outcome.get("scores", ()))


def conclude(path: Path, runs: list[dict[str, Any]], failures: list[str], warnings: list[str]) -> "Sweep":
    if (kept := _keep_earlier_tables(path, runs)) is not None:
        log.warning("This plan lacks runs of the one before, so that one's tables are kept in %s.", kept, extra=PASSING)
    record = _heading(path) | {"runs": runs, "failures": failures, "warnings": warnings}
    write_json(path / RECORD, record)
    sweep = Sweep(path)
    tables = build_tables(sweep._runs)
    header = list(dict.fromkeys(column for row in sweep.results for column in row))
    write_csv(path / RESULTS, header, ([row.get(column) for column in header] for row in sweep.results))
    for name, typeset in TABLES.items():
        write_whole(path / name, typeset(tables).encode())
    for name, make in FOR_A_PAPER.items():
        if its_tables := make(without_folders(sweep._runs)):
            write_whole(path / name, as_latex(its_tables).encode())
        else:
            (path / name).unlink(missing_ok=True)
    for stale in _report_files(path):
        stale.unlink()
    return sweep


def _keep_earlier_tables(path: Path, runs: list[dict[str, Any]]) -> Path | None:
    """Unless the plan has only grown, or is the same."""
    now = {(run["identity"], line_of(run)) for run in runs}
    if all((run["identity"], line_of(run)) in now for run in _read(path)["runs"]):
        return None
    folders = (path / EARLIER / str(number) for number in itertools.count(1))
    kept = next(folder for folder in folders if not folder.exists())
    with new_folder(kept) as staged:
        for file in [*(path / name for name in (RECORD, RESULTS, *TABLES, *FOR_A_PAPER)), *_report_files(path)]:
            if file.exists():
                shutil.copy2(file, staged)
    return kept


def _report_files(path: Path) -> list[Path]:
    figure = re.compile(r"(heatmap|line|ranks)-\d+\.(png|pdf)")
    return [file for file in path.iterdir() if file.name == REPORT or figure.fullmatch(file.name)]


def _read(path: Path) -> dict[str, Any]:
    record = read_json(path / RECORD)
    if not isinstance(record, dict) or "format_version" not in record:
        raise InputError(f"{path / RECORD} was not written by unida. Choose another folder.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has sweep format {record['format_version']}, from a newer unida. Upgrade to open it.")
    return record


class Sweep:
    """`results` holds the rows of results.csv, and `failures` a message for each run that failed."""

    def __init__(self, path: Path) -> None:
        record = migrated_sweep(_read(path))
        self.path = path
        self._runs = record["runs"]
        self._warnings = record["warnings"]
        self.failures: list[str] = record["failures"]
        self.results: list[dict[str, Any]] = [
            {key: run[key] for key in ("variant", "split", "source", "target", "seed")}
            | run["point"]
            | run["scores"]
            | {"backbone": run["point"].get("backbone") or run["backbone"], "guided": run["guided"]}
            | ({"kept": run["kept"]} if run["kept"] else {})
            for run in self._runs
        ]

    def __repr__(self) -> str:
        failed = f", {len(self.failures)} failed" if self.failures else ""
        return f"<Sweep {self.path}: {counted(len(self._runs), 'run')}{failed}>"

    def __str__(self) -> str:
        return self.summary()

    def summary(self) -> str:
        lines = [as_text(build_tables(self._runs)), *(f"Failed: {failure}" for failure in self.failures)]
        if not self._runs:
            return "\n".join([*lines, f"{self.path} has no results yet. Run the same `unida sweep` again."]).strip()
        return "\n".join([*lines, f"{len(self._runs)} runs: {self.path / RESULTS}"])

    def report(self) -> Path:
        """Write report.html, and each figure as PNG and PDF."""
        from .page import write_sweep_report  # matplotlib takes a second to import.

        return write_sweep_report(self.path, self._runs, self.failures, self._warnings)
