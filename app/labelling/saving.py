"""The folder of a sitting, and making its run: an ordinary update with the sitting's answers as a checked file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..answers.reading import fingerprint_cell
from ..answers.table import CHOSEN, RANDOM
from ..extract.errors import InputError
from ..extract.files.tables import write_csv
from ..formats import files, run_files
from ..formats.run_record import CheckedRecord
from ..heads.model.audit import least_rows
from ..migration.records import read_record
from ..runs.stored import StoredRun
from .journal import Journal
from .sitting import Sitting

PRECISION = 0.95  # Of the sure predictions, after an audit.
Update = Callable[..., object]  # `Run.update`, with all but the answers already given.


@dataclass(frozen=True)
class SittingFolder:
    """`out` is the new run. The sitting's own files are in a folder inside it."""

    out: Path
    update: Update

    @property
    def _own(self) -> Path:
        return self.out / run_files.LABELLING

    @contextmanager
    def claimed(self, run: StoredRun) -> Iterator[Journal]:
        """Gives the journal, which no other process writes meanwhile."""
        out = self.out.resolve()
        if out.is_relative_to(run.path.resolve()):
            raise InputError(f"Labelling never changes {run.path}. Choose an `out=` outside it.")
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(out.with_name(f".{out.name}.labelling.lock")).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another `unida label` is at work on {self.out}. Open the address that it printed, or stop it first."
            ) from None
        with held:
            journal = Journal(self._own / "steps.jsonl", run.record.identity)
            if run_files.is_run(self.out):
                is_ours = bool(journal.steps) and read_record(self.out, finished=False).lineage == run.lineage()
            else:
                is_ours = not self.out.is_file() and set(self.out.glob("[!.]*")) <= {self._own}
            if not is_ours:
                raise InputError(f"{self.out} holds something else, which would be lost. Choose another `out=`.")
            yield journal

    def steps_saved(self) -> int:
        """How many steps the run was made from."""
        note = self._own / "saved.json"
        return files.read_json(note)["steps"] if note.exists() and run_files.is_run(self.out) else 0

    def checked(self) -> CheckedRecord | None:
        """What the run says of its answers and its audit."""
        return read_record(self.out).checked if self.steps_saved() else None

    def save(self, sitting: Sitting) -> None:
        steps, standing = len(sitting.journal.steps), sitting.standing
        if steps == self.steps_saved():
            return
        audited, table = standing.audited(), self._own / "checked.csv"
        labels = dict.fromkeys(sorted(audited - standing.given.keys()), "")
        labels |= {image: sitting.written(standing.name_of(label)) for image, label in standing.given.items()}
        rows = (
            (
                sitting.images.path(image),
                label,
                RANDOM if image in audited else CHOSEN,
                fingerprint_cell(bytes.fromhex(image)),
            )
            for image, label in labels.items()
        )
        write_csv(table, ("path", "label", "sample", "fingerprint"), rows)
        names = zip(sitting.run.record.class_names, standing.names, strict=False)
        enough = len(audited & standing.given.keys()) >= least_rows(PRECISION)
        rename = {old: new for old, new in names if old != new}
        checked = [table] if standing.given or not rename else []
        self.update(checked=checked, rename=rename, min_precision=PRECISION if enough else None)
        files.write_json(self._own / "saved.json", {"steps": steps})
