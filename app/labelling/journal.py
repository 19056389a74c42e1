"""Every step that a person takes, as a line of JSON that is on disk before it counts.

It names images by their content and begins with its own list of classes, so it needs no run to be understood.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..extract.errors import InputError
from ..extract.files.writing import write_whole
from ..runs.stored import StoredRun
from ..system import run_files
from .migration import from_first_format

FORMAT_VERSION = 2
STEPS = "steps.jsonl"

# The kinds of step.
ANSWER = "answer"
SKIP = "skip"
ADD = "add"
RENAME = "rename"
MERGE = "merge"
AUDIT = "audit"  # Draws the images of an audit.
STOP = "stop"  # Stops an audit early.
UNDO = "undo"
REDO = "redo"


@dataclass(frozen=True)
class Step:
    """One line of the journal. The names of the fields are its keys, and each kind of step uses only some.

    Images are digests in hexadecimal. A class is a number, so that it can be renamed, and unknown is -1. The journal's
    first classes are numbered in their order, and those that steps have `added` count on from there.
    """

    kind: str
    images: list[str] = field(default_factory=list)  # The images that were answered, skipped, or drawn for an audit.
    label: int | None = None  # The answer, or the class that others are merged into.
    sample: str = ""  # How the images were picked, as in a table of answers. Empty for an answer that is changed.
    target: str = ""  # In an audit, the id of the target.
    foreseen: bool = False  # In an audit, whether the answer was the prediction.
    taken_out: list[str] = field(default_factory=list)  # The images of a grid that did not get its answer.
    covers: list[str] = field(default_factory=list)  # The audited images that leave the audit with this answer.
    added: str | None = None  # The name of the class that this step adds, by itself or with an answer.
    classes: list[int] = field(default_factory=list)  # The classes that are merged or renamed.
    name: str | None = None  # Their new name, or in a merge, the name that they had.
    step: int | None = None  # The step that is undone or redone, counting from 0.
    tab: str = ""  # The browser's tab that took this step.
    expected: float = 0.0  # The learner's estimate of its accuracy before this step.


@dataclass
class Journal:
    """The steps so far. A file is only made, or brought to today's format, when a step is added."""

    file: Path
    classes: list[str]  # The classes before the first step.
    steps: list[Step] = field(default_factory=list)
    valid_bytes: int = 0  # How much of the file holds the steps in today's format. Anything after that never counted.

    @classmethod
    def open(cls, out: Path, run: StoredRun) -> "Journal":
        """Read the journal in the folder `out`, or begin one. `run` is the run that the labelling now goes on from."""
        file = out / run_files.LABELLING / STEPS
        if not file.exists():
            return cls(file, run.record.class_names)
        whole_lines, newline, _ = file.read_bytes().rpartition(b"\n")  # A kill may have cut the last line short.
        try:
            header, *steps = map(json.loads, whole_lines.split(b"\n"))
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(f"{file} is from a newer unida. Upgrade to go on with it.")
            if header["format_version"] == 1:
                classes, steps = from_first_format(header, steps, run, out)
            else:
                classes = header["classes"]
            is_todays = header["format_version"] == FORMAT_VERSION
            valid_bytes = len(whole_lines) + len(newline) if is_todays else 0  # With 0, the next step writes it afresh.
            return cls(file, classes, [Step(**step) for step in steps], valid_bytes)
        except (json.JSONDecodeError, UnicodeDecodeError, TypeError, KeyError, AttributeError):
            raise InputError(f"{file} is damaged. Restore it, or choose another `out=`.") from None

    def append(self, step: Step) -> None:
        """Add a step, which counts only if the disk has taken it."""
        if not self.valid_bytes:
            self._write_afresh()
        line = _line_of(step)
        with self.file.open("rb+") as file:
            file.seek(self.valid_bytes)
            file.truncate()
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self.valid_bytes += len(line)
        self.steps.append(step)

    def _write_afresh(self) -> None:
        header = _line({"format_version": FORMAT_VERSION, "classes": self.classes})
        content = header + b"".join(map(_line_of, self.steps))
        write_whole(self.file, content)
        self.valid_bytes = len(content)


def _line_of(step: Step) -> bytes:
    """A field that has its default is left out."""
    defaults = asdict(Step(""))
    return _line({name: value for name, value in asdict(step).items() if value != defaults[name]})


def _line(values: dict) -> bytes:
    return json.dumps(values).encode() + b"\n"
