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
    if keep is None:
        return None
    level = str(keep).strip().lower()
    if level not in LEVELS:
        raise InputError(f"`keep=` cannot be '{keep}'. Use one of {', '.join(LEVELS)}.")
    return level


@dataclass(frozen=True)
class Kept:
    """The files of the run with this identity, in the sweep's folder `out`."""

    out: Path
    identity: str

    @property
    def run(self) -> Path:
        """The folder of the whole run. An end-to-end run also has its checkpoint here."""
        return self.out / RUNS / self.identity

    @property
    def tables(self) -> Path:
        """The folder of the predictions, where the whole run is not kept."""
        return self.out / PREDICTIONS / self.identity

    @property
    def candidate(self) -> Path:
        """The file of what the user's own criterion is given."""
        return self.out / RUNS / f"{self.identity}.safetensors"

    @property
    def has_run(self) -> bool:
        return (self.run / run_files.PREDICTIONS).is_file()

    @property
    def folder(self) -> Path | None:
        """The folder that has the run's predictions, if they were kept."""
        for folder in (self.run, self.tables):
            if (folder / run_files.PREDICTIONS).is_file():
                return folder
        return None

    def has(self, level: str) -> bool:
        if level == WHOLE_RUNS:
            return self.has_run
        if level == PREDICTIONS:
            return self.folder is not None
        return True  # The scores are saved with the run's outcome.

    def write(self, fitted: Fitted, level: str) -> None:
        """Write the files of this level. What is there already stays, since it may have been edited."""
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
        if not files.opens(self.candidate):
            return None
        return Candidate.from_tensors(files.read_tensors(self.candidate))

    def drop_checkpoint(self) -> None:
        if self.has_run:
            shutil.rmtree(self.run / RunFolder.UNFINISHED, ignore_errors=True)
        else:
            shutil.rmtree(self.run, ignore_errors=True)
