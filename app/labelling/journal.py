"""Every step of a sitting, as a line of JSON that is on disk before it counts. No line is ever changed."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..extract.errors import InputError
from ..extract.files.writing import write_whole

FORMAT_VERSION = 1
ANSWER, SKIP, ADD, RENAME, AUDIT, UNDO, REDO = "answer", "skip", "add", "rename", "audit", "undo", "redo"


@dataclass(frozen=True)
class Step:
    """Images are digests in hexadecimal. A class is a number, so that it can be renamed, and unknown is -1.

    The run's classes are numbered in their order, and those that steps have `added` count on from there.
    """

    kind: str
    images: list[str] = field(default_factory=list)  # Those that were answered, skipped, or drawn for an audit.
    label: int | None = None
    taken_out: list[str] = field(default_factory=list)  # Of a grid.
    added: str | None = None
    classes: list[int] = field(default_factory=list)  # Those that are given the `name`.
    name: str | None = None
    step: int | None = None  # The one that is undone or redone, counting from 0.
    expected: float = 0.0  # The learner's estimate of its accuracy before this step.


class Journal:
    """The first line names the `run` that the sitting goes on from. The file is made with the first step."""

    def __init__(self, file: Path, run: str) -> None:
        self.file = file
        self.steps: list[Step] = []
        self._header = {"format_version": FORMAT_VERSION, "run": run}
        self._length = 0
        if file.exists():
            self._read()

    def _read(self) -> None:
        *lines, _ = self.file.read_bytes().split(b"\n")  # A kill may have cut a last line short, which never counted.
        try:
            header, *steps = map(json.loads, lines)
            is_newer = header["format_version"] > FORMAT_VERSION
            self.steps = [] if is_newer else [Step(**step) for step in steps]
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self.file} is damaged. Restore it, or choose another `out=`.") from None
        if is_newer:
            raise InputError(f"{self.file} is from a newer unida. Upgrade to go on with it.")
        if header != self._header:
            raise InputError(f"{self.file} holds answers about another run. Give that run, or choose another `out=`.")
        self._length = sum(len(line) + 1 for line in lines)

    def append(self, step: Step) -> None:
        if not self._length:
            header = _line(self._header)
            write_whole(self.file, header)
            self._length = len(header)
        blank = asdict(Step(""))
        line = _line({name: value for name, value in asdict(step).items() if value != blank[name]})
        with self.file.open("rb+") as file:
            file.seek(self._length)
            file.truncate()
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)
        self.steps.append(step)


def _line(values: dict) -> bytes:
    return json.dumps(values).encode() + b"\n"
