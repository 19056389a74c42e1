"""Reading the first format of the journal.

That names its run and not the run's classes. Its answers do not say how their images were picked, and the page did not
pick them blind to an audit. An audit therefore lapsed once a twentieth of the images had been answered in other ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..answers.table import CHOSEN, EARLIER_TARGET, RANDOM
from ..extract.errors import log
from ..runs.migration.records import read_record
from ..runs.stored import StoredRun
from ..system import run_files

_LAPSE = 0.05  # The twentieth of that release.

Json = dict[str, Any]


@dataclass
class _Audit:
    images: set[str]
    drawn_among: int  # How many images had no answer when it was drawn.
    answered_otherwise: int = 0  # How many images have had their first answer outside any audit since.
    steps: list[Json] = field(default_factory=list)  # The steps that answer or skip its images.

    @property
    def has_lapsed(self) -> bool:
        return self.answered_otherwise > _LAPSE * self.drawn_among


def from_first_format(header: Json, steps: Sequence[Json], run: StoredRun, out: Path) -> tuple[list[str], list[Json]]:
    """Give the classes and the steps of today's format, for labelling that goes on from `run` and writes `out`."""
    classes, target_id = _began_with(header, run, out)
    answered = run.record.checked.images if run.record.checked else 0
    return classes, with_samples(steps, target_id, run.record.target.images - answered)


def _began_with(header: Json, run: StoredRun, out: Path) -> tuple[list[str], str]:
    """Find the classes, and the target's id, of the run on which the journal was begun."""
    this_run = run.lineage()[-1]
    if header["run"] == run.record.identity:
        return this_run.classes, this_run.mark
    if run_files.is_run(out) and (lineage := read_record(out, finished=False).lineage):
        parent = lineage[-1]
        return parent.classes, parent.mark
    log.warning(
        "The answers in %s were given on another run, and do not name its classes. They are taken to be those "
        "of %s, so look through the page's Answers.",
        out,
        run.path,
    )
    return this_run.classes, EARLIER_TARGET


def with_samples(steps: Sequence[Json], target_id: str, unanswered: int) -> list[Json]:
    """Give copies of the steps that say how their images were picked: at random if their audit has not lapsed.

    So many images of the target were `unanswered` before the first step.
    """
    steps = [step | {"sample": CHOSEN} if step["kind"] == "answer" else dict(step) for step in steps]
    for audit in _audits_in(_not_undone(steps), unanswered):
        if not audit.has_lapsed:
            for step in audit.steps:
                step.update(sample=RANDOM, target=target_id)
    return steps


def _not_undone(steps: Sequence[Json]) -> list[Json]:
    last_undo_or_redo = {step["step"]: step["kind"] for step in steps if "step" in step}
    return [step for number, step in enumerate(steps) if last_undo_or_redo.get(number) != "undo"]


def _audits_in(steps: Sequence[Json], unanswered: int) -> list[_Audit]:
    audits: list[_Audit] = []
    answered: set[str] = set()
    for step in steps:
        images = set(step.get("images", ()))
        its_audit = next((audit for audit in audits if images and images <= audit.images), None)
        if step["kind"] == "audit":
            audits.append(_Audit(images, drawn_among=unanswered - len(answered)))
        elif its_audit:
            its_audit.steps.append(step)
        elif step["kind"] == "answer":
            for audit in audits:
                audit.answered_otherwise += len(images - answered)

        if step["kind"] == "answer":
            answered |= images
    return audits
