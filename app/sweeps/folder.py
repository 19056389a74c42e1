"""A sweep's folder: the scores of every run that ever finished there, and the rows of the latest plan."""

import itertools
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..extract.errors import InputError, counted, log
from ..extract.files.tables import write_csv
from ..extract.files.writing import new_folder, write_whole
from ..system.files import fingerprint, read_json, write_json
from ..system.notes import PASSING
from ..system.run_files import REPORT
from .migration import migrated_sweep
from .names import without_folders
from .paper_tables import ablation_tables, main_tables
from .rows import RunRow, configuration_of
from .tables import build_tables
from .typesetting import as_latex, as_markdown, as_text

FORMAT_VERSION = 1
RECORD = "sweep.json"
RESULTS = "results.csv"
RUNS = "runs"
EARLIER = "earlier"
TABLES = {"tables.md": as_markdown, "tables.tex": as_latex}
FOR_A_PAPER = {"main-table.tex": main_tables, "ablation-table.tex": ablation_tables}

Outcome = dict[str, Any]  # A run's `scores`, `warnings` and the digest of its `predictions`, or else its `error`.


def is_sweep(path: Path) -> bool:
    return (path / RECORD).is_file()


def require_usable(path: Path) -> None:
    """Refuse a path that holds anything but a sweep which this release can read."""
    if is_sweep(path):
        _read_record(path)
    elif path.is_file() or any(not file.name.startswith(".") for file in path.glob("*")):
        raise InputError(f"{path} exists and is not a sweep's folder. Choose another `out=`.")


def claim(path: Path) -> None:
    """Make the folder a sweep's, unless it is one."""
    require_usable(path)
    if not is_sweep(path):
        write_json(path / RECORD, _record_header(path) | {"runs": [], "failures": []})


def usual_preprocessing(path: Path) -> str:
    """A sweep goes on as it began, or its finished runs would all be run again."""
    if not is_sweep(path):
        return "full"
    return migrated_sweep(_read_record(path))["preprocessing"]


def _record_header(path: Path) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "preprocessing": usual_preprocessing(path)}


def save_outcomes(path: Path, outcomes: Mapping[str, Outcome]) -> None:
    """Write one file for a whole stack, so that a kill leaves all of it or none."""
    file = path / RUNS / f"{fingerprint(sorted(outcomes))}.json"
    earlier = _outcomes_in(file) if file.exists() else {}
    best = {identity: _better(outcome, earlier.get(identity, {})) for identity, outcome in outcomes.items()}
    write_json(file, best)


def saved_outcomes(path: Path) -> dict[str, Outcome]:
    """The outcome of every run that was ever tried in this folder, by its identity."""
    outcomes: dict[str, Outcome] = {}
    for file in sorted((path / RUNS).glob("*.json")):
        for identity, outcome in _outcomes_in(file).items():
            outcomes[identity] = _better(outcome, outcomes.get(identity, {}))
    return outcomes


def _outcomes_in(file: Path) -> dict[str, Outcome]:
    try:
        return read_json(file)
    except InputError:  # Its runs count as missing, and are run again.
        return {}


def _better(new: Outcome, old: Outcome) -> Outcome:
    """Of two tries at one run, the one with more scores counts. So a failed repeat loses nothing."""
    return old if len(old.get("scores", ())) > len(new.get("scores", ())) else new


def conclude(path: Path, runs: Sequence[RunRow], failures: list[str], warnings: list[str]) -> "Sweep":
    """Write the record and the tables of the latest plan, and remove the report of the one before."""
    if _lacks_earlier_runs(path, runs):
        copy = _copy_earlier_tables(path)
        log.warning("This plan lacks runs of the one before, so that one's tables are kept in %s.", copy, extra=PASSING)
    write_json(path / RECORD, _record_header(path) | {"runs": runs, "failures": failures, "warnings": warnings})

    sweep = Sweep(path)
    _write_results(path, sweep.results)
    _write_tables(path, sweep._runs)
    for stale in _report_files(path):
        stale.unlink()
    return sweep


def _write_results(path: Path, results: Sequence[Mapping[str, Any]]) -> None:
    header = list(dict.fromkeys(column for result in results for column in result))
    rows = ([result.get(column) for column in header] for result in results)
    write_csv(path / RESULTS, header, rows)


def _write_tables(path: Path, runs: Sequence[RunRow]) -> None:
    all_tables = build_tables(runs)
    for name, typeset in TABLES.items():
        write_whole(path / name, typeset(all_tables).encode())

    for name, build in FOR_A_PAPER.items():
        tables = build(without_folders(runs))
        if tables:
            write_whole(path / name, as_latex(tables).encode())
        else:
            (path / name).unlink(missing_ok=True)


def _lacks_earlier_runs(path: Path, runs: Sequence[RunRow]) -> bool:
    """Whether the folder's record has a run that these lack. It has none if the plan is the same or has only grown."""
    now = {(run["identity"], configuration_of(run)) for run in runs}
    before = {(run["identity"], configuration_of(run)) for run in _read_record(path)["runs"]}
    return not before <= now


def _copy_earlier_tables(path: Path) -> Path:
    """Copy the record, the tables and the report into the first free folder of earlier/1, earlier/2 and so on."""
    numbered = (path / EARLIER / str(number) for number in itertools.count(1))
    copy = next(folder for folder in numbered if not folder.exists())
    tables = [path / name for name in (RECORD, RESULTS, *TABLES, *FOR_A_PAPER)]
    with new_folder(copy) as staged:
        for file in tables + _report_files(path):
            if file.exists():
                shutil.copy2(file, staged)
    return copy


def _report_files(path: Path) -> list[Path]:
    figure = re.compile(r"(heatmap|line|ranks)-\d+\.(png|pdf)")
    return [file for file in path.iterdir() if file.name == REPORT or figure.fullmatch(file.name)]


def _read_record(path: Path) -> dict[str, Any]:
    record = read_json(path / RECORD)
    if not isinstance(record, dict) or "format_version" not in record:
        raise InputError(f"{path / RECORD} was not written by unida. Choose another folder.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has sweep format {record['format_version']}, from a newer unida. Upgrade to open it.")
    return record


def _result(run: RunRow) -> dict[str, Any]:
    """A run's row of results.csv."""
    result = {key: run[key] for key in ("variant", "split", "source", "target", "seed")}
    result |= run["point"]
    result |= run["scores"]
    result["backbone"] = run["point"].get("backbone") or run["backbone"]
    result["guided"] = run["guided"]
    if run["kept"]:
        result["kept"] = run["kept"]
    return result


class Sweep:
    """`results` holds the rows of results.csv, and `failures` a message for each run that failed."""

    def __init__(self, path: Path) -> None:
        record = migrated_sweep(_read_record(path))
        self.path = path
        self._runs = record["runs"]
        self._warnings = record["warnings"]
        self.failures: list[str] = record["failures"]
        self.results = [_result(run) for run in self._runs]

    def __repr__(self) -> str:
        failed = f", {len(self.failures)} failed" if self.failures else ""
        return f"<Sweep {self.path}: {counted(len(self._runs), 'run')}{failed}>"

    def __str__(self) -> str:
        return self.summary()

    def summary(self) -> str:
        lines = [as_text(build_tables(self._runs))]
        lines += [f"Failed: {failure}" for failure in self.failures]
        if not self._runs:
            return "\n".join([*lines, f"{self.path} has no results yet. Run the same `unida sweep` again."]).strip()
        return "\n".join([*lines, f"{len(self._runs)} runs: {self.path / RESULTS}"])

    def report(self) -> Path:
        """Write report.html, and each figure as PNG and PDF."""
        from .page import write_sweep_report  # matplotlib takes a second to import.

        return write_sweep_report(self.path, self._runs, self.failures, self._warnings)
