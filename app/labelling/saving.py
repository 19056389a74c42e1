"""The folder of a sitting: claiming it, and writing the draft into it as a run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..answers.reading import NEW, fingerprint_cell
from ..answers.table import Answers
from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, counted, log
from ..extract.files.tables import write_csv
from ..fitting.update import go_on
from ..runs.folder import RunFolder
from ..runs.migration.records import read_record
from ..runs.migration.runs import open_run
from ..runs.stored import StoredRun
from ..system import files, run_files
from ..system.notes import noting_warnings
from .draft import Draft
from .journal import STEPS, Journal
from .sitting import Sitting


@dataclass(frozen=True)
class SittingFolder:
    """`out` is the new run. The sitting's own files are in a folder inside it."""

    out: Path

    @property
    def _own(self) -> Path:
        return self.out / run_files.LABELLING

    @property
    def _table(self) -> Path:
        return self._own / "checked.csv"

    def beside(self, kind: str) -> Path:
        """A hidden file that is no part of the run, and is not copied with it."""
        out = self.out.resolve()
        return out.with_name(f".{out.name}.labelling.{kind}")

    @contextmanager
    def claimed(self, run: StoredRun) -> Iterator[Journal]:
        """Gives the journal, which no other process writes meanwhile."""
        if self.out.resolve().is_relative_to(run.path.resolve()):
            raise InputError(f"Labelling never changes {run.path}. Choose an `out=` outside it.")
        self.out.resolve().parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.beside("lock")).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another `unida label` is at work on {self.out}. Open the address that it printed, or stop it first."
            ) from None
        with held:
            journal = Journal.open(self.out, run)
            if not self._is_ours(run):
                copy = f" To take its answers along, copy {self._own} into that." if journal.steps else ""
                raise InputError(f"{self.out} holds something else, which would be lost. Choose another `out=`.{copy}")
            yield journal

    def _is_ours(self, run: StoredRun) -> bool:
        if not self.has_run():
            return not self.out.is_file() and set(self.out.glob("[!.]*")) <= {self._own}
        record = read_record(self.out, finished=False)
        if written := self._note().get("run"):
            return written == record.identity
        # The note is blank while the run is written, and those of the first format do not name theirs.
        same_target = bool(record.lineage) and record.lineage[-1].mark == run.lineage()[-1].mark
        return same_target and self._own.is_dir()

    def _note(self) -> dict[str, Any]:
        note = self._own / "saved.json"
        return files.read_json(note) if note.exists() and self.has_run() else {}

    def has_run(self) -> bool:
        return run_files.is_run(self.out)

    def answers(self) -> Answers:
        """Those of the run that was last written."""
        with suppress(InputError):
            return open_run(self.out).answers
        return Answers()

    def warn_of_unwritten_steps(self) -> None:
        """For a folder that another sitting goes on from."""
        journal = self._own / STEPS
        if journal.exists() and journal.read_bytes().count(b"\n") - 1 > self._note().get("steps", 0):
            log.warning(
                "%s has answers that were never finished, and which this sitting lacks. To have them, stop it, and "
                "first repeat the command that made that run.",
                self.out,
            )

    def is_behind(self, sitting: Sitting) -> bool:
        """Whether there is something that the folder's run lacks."""
        has_news = bool(sitting.journal.steps or sitting.draft.kept.parent.edits)
        return has_news and self._note().get("made_from") != _made_from(sitting)

    @noting_warnings()
    def save(self, sitting: Sitting) -> None:
        if not self.is_behind(sitting):
            return
        draft = sitting.draft
        notes = [*sitting.images.pair.notes]
        if skipped := sitting.audit_skipped():
            notes.append(
                f"The audit sample has {counted(skipped, 'image')} without a label. If those were the hard ones, the "
                "audit flatters the run."
            )
        parent = draft.kept.parent
        rules = replace(
            parent.rules(), files=(), notes=notes, answers=draft.pair.answers, precision=draft.pair.precision
        )
        self.write_table(sitting, draft)
        if not run_files.is_run(parent.run.path) or read_record(parent.run.path).identity != parent.run.record.identity:
            raise InputError(
                f"{parent.run.path} has been replaced or removed, but every answer is kept. Stop this command, and "
                f"give it a run of the same images, with {self.out} as `out=` again."
            )
        files.write_json(self._own / "saved.json", {})
        go_on(parent, rules, RunFolder(self.out, overwrite=True), draft.kept)
        note = {
            "steps": len(sitting.journal.steps),
            "made_from": _made_from(sitting),
            "run": read_record(self.out).identity,
        }
        files.write_json(self._own / "saved.json", note)

    def write_table(self, sitting: Sitting, draft: Draft) -> None:
        """The sitting's answers as a checked file, for other commands and other tools."""
        if not sitting.journal.steps:
            return
        rows = []
        needs_no_mark = {*draft.pair.classes, UNKNOWN_NAME}
        for answer in draft.rows:
            if (image := answer.digest.hex()) in sitting.images.rows:
                label = answer.label if answer.label in needs_no_mark else NEW + answer.label
                cells = sitting.images.path(image), label, answer.sample, fingerprint_cell(answer.digest)
                rows.append((*cells, answer.label if answer.foreseen else ""))
        write_csv(self._table, ("path", "label", "sample", "fingerprint", "prediction"), rows)


def _made_from(sitting: Sitting) -> str:
    run = sitting.run
    edits = [(row.path, row.label) for row in sitting.draft.kept.parent.edits]
    return files.fingerprint([run.record.identity, run.record.target.root, edits, len(sitting.journal.steps)])
