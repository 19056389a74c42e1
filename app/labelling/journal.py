"""Every step of a sitting, as a line of JSON that is on disk before it counts.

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
ANSWER = "answer"
SKIP = "skip"
ADD = "add"
RENAME = "rename"
MERGE = "merge"
AUDIT = "audit"
STOP = "stop"
UNDO = "undo"
REDO = "redo"


@dataclass(frozen=True)
class Step:
    """Images are digests in hexadecimal. A class is a number, so that it can be renamed, and unknown is -1.

    The journal's classes are numbered in their order, and those that steps have `added` count on from there.
    """

    kind: str
    images: list[str] = field(default_factory=list)  # Those that were answered, skipped, or drawn for an audit.
    label: int | None = None  # The answer, or the class that others are merged into.
    sample: str = ""  # How the images were picked, as in a table of answers. Empty for an answer that is changed.
    target: str = ""  # In an audit, the mark of the target.
    foreseen: bool = False  # In an audit, whether the answer was the prediction.
    taken_out: list[str] = field(default_factory=list)  # Of a grid.
    covers: list[str] = field(default_factory=list)  # The audited images that leave the audit with this answer.
    added: str | None = None
    classes: list[int] = field(default_factory=list)  # Those that are merged, or given the `name`.
    name: str | None = None
    step: int | None = None  # The one that is undone or redone, counting from 0.
    tab: str = ""  # The browser's tab that took it.
    expected: float = 0.0  # The learner's estimate of its accuracy before this step.


@dataclass
class Journal:
    """The file is written with the first new step. Its first `length` bytes hold the steps in today's format."""

    file: Path
    classes: list[str]
    steps: list[Step] = field(default_factory=list)
    length: int = 0

    @classmethod
    def open(cls, out: Path, run: StoredRun) -> "Journal":
        """That of the sitting which writes `out`, and which now goes on from `run`."""
        file = out / run_files.LABELLING / STEPS
        if not file.exists():
            return cls(file, run.record.class_names)
        *lines, _ = file.read_bytes().split(b"\n")  # A kill may have cut a last line short, which never counted.
        try:
            header, *steps = map(json.loads, lines or [b""])
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(f"{file} is from a newer unida. Upgrade to go on with it.")
            if header["format_version"] == FORMAT_VERSION:
                return cls(file, header["classes"], [Step(**step) for step in steps], sum(map(len, lines)) + len(lines))
            classes, steps = from_first_format(header, steps, run, out)
            return cls(file, classes, [Step(**step) for step in steps])
        except (json.JSONDecodeError, UnicodeDecodeError, TypeError, KeyError, AttributeError):
            raise InputError(f"{file} is damaged. Restore it, or choose another `out=`.") from None

    def append(self, step: Step) -> None:
        if not self.length:
            header = _line({"format_version": FORMAT_VERSION, "classes": self.classes})
            so_far = header + b"".join(map(_line_of, self.steps))
            write_whole(self.file, so_far)
            self.length = len(so_far)
        line = _line_of(step)
        with self.file.open("rb+") as file:
            file.seek(self.length)
            file.truncate()
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self.length += len(line)
        self.steps.append(step)


def _line_of(step: Step) -> bytes:
    blank = asdict(Step(""))
    return _line({name: value for name, value in asdict(step).items() if value != blank[name]})


def _line(values: dict) -> bytes:
    return json.dumps(values).encode() + b"\n"
