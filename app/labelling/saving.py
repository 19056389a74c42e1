"""The folder `out`: claiming it, and writing the draft into it as a run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..answers.reading import NEW, fingerprint_cell
from ..answers.rounds import blank_audit_warning
from ..answers.table import Answers
from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, log
from ..extract.files.tables import write_csv
from ..fitting.update import go_on
from ..runs.folder import RunFolder
from ..runs.migration.records import read_record
from ..runs.stored import StoredRun, open_run
from ..system import files, run_files
from ..system.notes import noting_warnings
from .draft import Draft
from .journal import STEPS, Journal
from .state import LabellingState

_TABLE_COLUMNS = ("path", "label", "sample", "fingerprint", "prediction")


@dataclass(frozen=True)
class OutputFolder:
    """The folder that becomes the new run. One folder inside it has three files that outlast each writing of the run.

    They are the journal, its answers as a checked table, and a receipt that says what the run was last written from.
    """

    out: Path

    @property
    def _labelling(self) -> Path:
        return self.out / run_files.LABELLING

    @property
    def _receipt_file(self) -> Path:
        return self._labelling / "saved.json"

    def hidden_file(self, kind: str) -> Path:
        """Give a file beside the folder, which is no part of the run, and is not copied with it."""
        out = self.out.resolve()
        return out.with_name(f".{out.name}.labelling.{kind}")

    @contextmanager
    def claimed(self, run: StoredRun) -> Iterator[Journal]:
        """Lock the folder for labelling that goes on from `run`, and give its journal."""
        if self.out.resolve().is_relative_to(run.path.resolve()):
            raise InputError(f"Labelling never changes {run.path}. Choose an `out=` outside it.")
        self.out.resolve().parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.hidden_file("lock")).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another `unida label` is at work on {self.out}. Open the address that it printed, or stop it first."
            ) from None
        with lock:
            journal = Journal.open(self.out, run)
            if not self._holds_nothing_else(run):
                hint = f" To take its answers along, copy {self._labelling} into that." if journal.steps else ""
                raise InputError(f"{self.out} holds something else, which would be lost. Choose another `out=`.{hint}")
            yield journal

    def _holds_nothing_else(self, run: StoredRun) -> bool:
        """Whether all that is in the folder was put there by labelling."""
        if not self.has_run():
            visible = set(self.out.glob("[!.]*"))
            return not self.out.is_file() and visible <= {self._labelling}
        record = read_record(self.out, finished=False)
        if written := self._receipt().get("run"):
            return written == record.identity
        # The receipt is blank while the run is written, and one of the first format does not name its run.
        same_target = bool(record.lineage) and record.lineage[-1].mark == run.lineage()[-1].mark
        return same_target and self._labelling.is_dir()

    def _receipt(self) -> dict[str, Any]:
        if self._receipt_file.exists() and self.has_run():
            return files.read_json(self._receipt_file)
        return {}

    def has_run(self) -> bool:
        return run_files.is_run(self.out)

    def answers(self) -> Answers:
        """Give the answers of the run that was last written here, if there is one."""
        with suppress(InputError):
            return open_run(self.out).answers
        return Answers()

    def warn_of_unwritten_steps(self) -> None:
        """Warn if the journal here went further than the run, for labelling that is about to go on from that run."""
        journal = self._labelling / STEPS
        if not journal.exists():
            return
        steps = journal.read_bytes().count(b"\n") - 1  # The first line is a header.
        if steps > self._receipt().get("steps", 0):
            log.warning(
                "%s has answers that were never finished, and which this page lacks. To have them, stop it, and "
                "first repeat the command that made that run.",
                self.out,
            )

    def is_behind(self, state: LabellingState) -> bool:
        """Whether there is something that the folder's run lacks."""
        has_news = bool(state.journal.steps or state.draft.kept.parent.edits)
        return has_news and self._receipt().get("made_from") != _made_from(state)

    @noting_warnings()
    def save(self, state: LabellingState) -> None:
        """Write the draft as a run, just as an update with its answers would, unless the folder has it already."""
        if not self.is_behind(state):
            return
        draft = state.draft
        parent = draft.kept.parent
        notes = list(state.images.pair.notes)
        if skipped := state.audit_skipped():
            notes.append(blank_audit_warning(skipped))
        pair = draft.pair
        rules = replace(parent.rules(), files=(), notes=notes, answers=pair.answers, precision=pair.precision)

        self.write_table(state, draft)
        self._require_unchanged(parent.run)
        files.write_json(self._receipt_file, {})
        go_on(parent, rules, RunFolder(self.out, overwrite=True), draft.kept)
        receipt = {
            "steps": len(state.journal.steps),
            "made_from": _made_from(state),
            "run": read_record(self.out).identity,
        }
        files.write_json(self._receipt_file, receipt)

    def _require_unchanged(self, run: StoredRun) -> None:
        if not run_files.is_run(run.path) or read_record(run.path).identity != run.record.identity:
            raise InputError(
                f"{run.path} has been replaced or removed, but every answer is kept. Stop this command, and "
                f"give it a run of the same images, with {self.out} as `out=` again."
            )

    def write_table(self, state: LabellingState, draft: Draft) -> None:
        """Write the journal's answers as a checked file, for other commands and other tools."""
        if not state.journal.steps:
            return
        not_new = {*draft.pair.classes, UNKNOWN_NAME}
        rows = []
        for answer in draft.new_answers:
            image = answer.digest.hex()
            if image not in state.images.rows:
                continue
            label = answer.label if answer.label in not_new else NEW + answer.label
            prediction = answer.label if answer.foreseen else ""  # It is only read to tell whether the two agree.
            rows.append((state.images.path(image), label, answer.sample, fingerprint_cell(answer.digest), prediction))
        write_csv(self._labelling / "checked.csv", _TABLE_COLUMNS, rows)


def _made_from(state: LabellingState) -> str:
    """Give a hash of all that the run is written from. A journal only grows, so its length stands for it."""
    record = state.run.record
    edits = [(row.path, row.label) for row in state.draft.kept.parent.edits]
    return files.fingerprint([record.identity, record.target.root, edits, len(state.journal.steps)])
