"""Claiming a run folder, so that nothing in it is lost unasked."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ..backbones.carried import drop_unused_backbones
from ..extract.errors import InputError, log
from ..extract.stores.provenance import Provenance
from ..methods.experiment import Experiment
from ..system import files, run_files
from ..system.notes import PASSING
from . import integrity
from .integrity import RunFiles
from .migration.records import read_record
from .migration.settings import difference
from .record import RunRecord

_TABLES = (run_files.PREDICTIONS, run_files.ATTRIBUTES, run_files.LABELS, run_files.FLIPPED)  # People edit these.


@dataclass(frozen=True)
class RunFolder:
    """A finished run, or one with a checkpoint, is only replaced on request, and only by a whole one."""

    UNFINISHED: ClassVar[str] = ".unfinished"  # Where a run keeps its checkpoint while the folder holds a finished one.

    path: Path
    overwrite: bool = False

    def check(self, experiment: Experiment, identity: str | None = None) -> bool:
        """Refuse a folder that holds other work. Given the identity, says whether this very run is whole there."""
        record = self._record()
        if record is None:
            self._require_unused()
            return False
        holds_work = record.finished or (self.path / run_files.CHECKPOINT).exists()
        if self.overwrite or not holds_work:
            return False
        how = difference(experiment, record)
        if how is None and identity not in (None, record.identity):
            how = "its images, features or checked labels differ"
        if how:
            raise InputError(
                f"{self.path} already holds another run: {how}. Choose another `out=`, or add `overwrite=True`."
            )
        if not record.finished or identity is None:
            return False
        return self._is_whole(record, experiment)

    def _require_unused(self) -> None:
        inside = {file.name for file in self.path.glob("*") if not file.name.startswith(".")}
        inside.discard(run_files.TENSORBOARD)
        if self.overwrite:
            inside.discard(run_files.LABELLING)
        if self.path.is_file() or inside:
            raise InputError(f"{self.path} exists and is not a run folder. Choose another `out=`.")

    def _is_whole(self, record: RunRecord, experiment: Experiment) -> bool:
        """A damaged run is made again, unless that would lose something."""
        damage = RunFiles(self.path, record).damage()
        if not damage:
            return True
        in_words = integrity.damage_in_words(damage)
        # A file that has changed may hold the user's corrections, and a tuned backbone took hours.
        if integrity.CHANGED in damage.values() or experiment.end_to_end:
            raise InputError(
                f"{self.path} holds this run, but {in_words}. Restore that, choose another "
                "`out=`, or add `overwrite=True`, which replaces no table that you have edited."
            )
        log.warning("In %s, %s. The run is made again.", self.path, in_words, extra=PASSING)
        return False

    def spare(self, inputs: Iterable[str | Path | None], labels: bool, attributes: bool) -> None:
        """Refuse a run that would write over one of its `inputs`, or over a file of the user's.

        `labels` and `attributes` say whether the run will have those files.
        """
        unwritten = set()
        if not labels:
            unwritten |= {run_files.LABELS, run_files.METRICS}
        if not attributes:
            unwritten.add(run_files.ATTRIBUTES)
        untouched = unwritten & set(self._users_files())
        at_risk = [name for name in run_files.RESULTS if name not in untouched]
        named = [Path(name).expanduser() for name in inputs if name]
        read = [path for path in named if path.exists()]
        for name in at_risk:
            file = self.path / name
            if file.exists() and any(file.samefile(path) for path in read):
                raise _would_be_lost(file, "is an input of this run")
        self._spare_edits(at_risk)

    def require_writable(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path if self.path.is_dir() else self.path.parent).close()

    def checkpoint(self) -> Path:
        record = self._record()
        if record and record.finished:
            return self.path / self.UNFINISHED / run_files.CHECKPOINT
        return self.path / run_files.CHECKPOINT

    def start_checkpoints(self, record: RunRecord) -> None:
        """Note which run the checkpoint is of, and drop one that is of another."""
        checkpoint = self.checkpoint()
        before = RunFolder(checkpoint.parent)._record()
        if before:
            is_of_another_run = before.identity != record.identity
            if is_of_another_run or (self.overwrite and not files.opens(checkpoint)):
                checkpoint.unlink(missing_ok=True)
        record.write(checkpoint.parent)

    @contextmanager
    def replacing(self, provenance: Provenance | None) -> Iterator[Path]:
        """Gives a folder for the new run's files. The run that is there stays until all of them are whole."""
        outdated = {*run_files.RESULTS, run_files.CHECKPOINT} - set(self._users_files())
        with run_files.staging(self.path, sorted(outdated)) as staged:
            yield staged
            self._spare_edits({file.name for file in staged.iterdir()})  # Training may have taken hours.
        shutil.rmtree(self.path / self.UNFINISHED, ignore_errors=True)
        drop_unused_backbones(self.path, provenance)

    def _spare_edits(self, names: Collection[str]) -> None:
        for name in self._users_files():
            if name in names:
                raise _would_be_lost(self.path / name, "has changed, or was not written by a run")

    def _users_files(self) -> list[str]:
        """Files with a name that a run uses, but that are not, or no longer, what a run wrote."""
        record = self._record()
        if record is None:
            return []
        ours = {name for name in _TABLES if RunFiles(self.path, record).is_whole(name)}
        ours |= {run_files.METRICS} & record.files.keys()
        return [name for name in (*_TABLES, run_files.METRICS) if (self.path / name).is_file() and name not in ours]

    def _record(self) -> RunRecord | None:
        return read_record(self.path, finished=False) if run_files.is_run(self.path) else None


def _would_be_lost(file: Path, what: str) -> InputError:
    return InputError(f"{file} {what}, and would be lost. Move it elsewhere, or choose another `out=`.")
