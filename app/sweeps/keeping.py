"""What a sweep keeps of a run besides its scores, and where."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ..extract.errors import InputError
from ..extract.files.writing import new_folder
from ..fitting.fit import write_run
from ..fitting.results import Fitted, write_tables
from ..runs.folder import RunFolder
from ..system import files, run_files
from .criteria import Candidate
from .folder import RUNS

SCORES = "scores"
PREDICTIONS = "predictions"
WHOLE_RUNS = "runs"
LEVELS = (SCORES, PREDICTIONS, WHOLE_RUNS)


def checked_level(keep: str | None) -> str | None:
    level = None if keep is None else str(keep).strip().lower()
    if level not in (None, *LEVELS):
        raise InputError(f"`keep=` cannot be '{keep}'. Use one of {', '.join(LEVELS)}.")
    return level


@dataclass(frozen=True)
class Kept:
    """The files of the run with this identity, in the sweep's folder `out`."""

    out: Path
    identity: str

    @property
    def run(self) -> Path:
        """An end-to-end run also has its checkpoint here."""
        return self.out / RUNS / self.identity

    @property
    def tables(self) -> Path:
        return self.out / PREDICTIONS / self.identity

    @property
    def candidate(self) -> Path:
        return self.out / RUNS / f"{self.identity}.safetensors"

    @property
    def has_run(self) -> bool:
        return (self.run / run_files.PREDICTIONS).is_file()

    @property
    def folder(self) -> Path | None:
        """The one that has its predictions, if they were kept."""
        return next((folder for folder in (self.run, self.tables) if (folder / run_files.PREDICTIONS).is_file()), None)

    def has(self, level: str) -> bool:
        return {SCORES: True, PREDICTIONS: self.folder is not None, WHOLE_RUNS: self.has_run}[level]

    def write(self, fitted: Fitted, level: str) -> None:
        """What is there already stays, since it may have been edited."""
        if self.has(level):
            return
        if level == WHOLE_RUNS:
            write_run(fitted, RunFolder(self.run))
        else:
            shutil.rmtree(self.tables, ignore_errors=True)
            with new_folder(self.tables) as staged:
                write_tables(staged, fitted, {})

    def write_candidate(self, candidate: Candidate) -> None:
        files.write_tensors(self.candidate, candidate.to_tensors())

    def read_candidate(self) -> Candidate | None:
        return Candidate.from_tensors(files.read_tensors(self.candidate)) if files.opens(self.candidate) else None

    def drop_checkpoint(self) -> None:
        if self.has_run:
            shutil.rmtree(self.run / RunFolder.UNFINISHED, ignore_errors=True)
        else:
            shutil.rmtree(self.run, ignore_errors=True)
