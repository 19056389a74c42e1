"""The first format of the journal of `unida label`.

It names its run and not that run's classes. Its answers do not say how their images were picked, and the page did not
pick them blind to an audit. An audit therefore lapsed once a twentieth of the images had been answered in other ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..answers.table import CHOSEN, RANDOM
from ..extract.errors import log
from ..runs.migration.records import read_record
from ..runs.stored import StoredRun
from ..system import run_files

_LAPSE = 0.05
_LOST = "earlier"  # In place of the mark of a target that is no longer known.

Json = dict[str, Any]


@dataclass
class _Audit:
    """Its `images` were drawn `among` so many. So many `others` have been answered since."""

    images: set[str]
    among: int
    others: int = 0
    answers: list[Json] = field(default_factory=list)


def from_first_format(header: Json, steps: Sequence[Json], run: StoredRun, out: Path) -> tuple[list[str], list[Json]]:
    """The classes and the steps of today's format. The sitting now goes on from `run`, and writes `out`."""
    began_on = run.lineage()[-1]
    classes = began_on.classes
    mark = began_on.mark
    if header["run"] != run.record.identity:
        if run_files.is_run(out) and (lineage := read_record(out, finished=False).lineage):
            classes = lineage[-1].classes
            mark = lineage[-1].mark
        else:
            mark = _LOST
            log.warning(
                "The answers in %s were given on another run, and do not name its classes. They are taken to be those "
                "of %s, so look through the page's Answers.",
                *(out, run.path),
            )
    unanswered = run.record.target.images - (run.record.checked.images if run.record.checked else 0)
    return classes, with_samples(steps, mark, unanswered)


def with_samples(steps: Sequence[Json], mark: str, unanswered: int) -> list[Json]:
    """So many images of the target with this `mark` were `unanswered` before the first step."""
    steps = [step | {"sample": CHOSEN} if step["kind"] == "answer" else dict(step) for step in steps]
    undone = {step["step"]: step["kind"] == "undo" for step in steps if "step" in step}
    audits = list[_Audit]()
    answered = set[str]()
    for number, step in enumerate(steps):
        if undone.get(number):
            continue
        images = set(step.get("images", ()))
        if step["kind"] == "audit":
            audits.append(_Audit(images, unanswered - len(answered)))
        elif own := next((audit for audit in audits if images and images <= audit.images), None):
            own.answers.append(step)
        elif step["kind"] == "answer":
            for audit in audits:
                audit.others += len(images - answered)
        if step["kind"] == "answer":
            answered |= images
    for audit in audits:
        if audit.others <= _LAPSE * audit.among:
            for step in audit.answers:
                step |= {"sample": RANDOM, "target": mark}
    return steps
