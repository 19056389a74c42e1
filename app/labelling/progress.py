"""How a sitting is going, and when to stop. Only an audit's figure is called measured."""

from typing import Any

from .journal import ANSWER, AUDIT, SKIP
from .saving import SittingFolder
from .sitting import Sitting

_FIRST_ANSWERS = 20  # Before so many steps, the estimate says too little.
_LATELY = 10  # Steps.
_LEVEL = 0.01  # A smaller gain over twice that many steps is none.
_HIGH = 0.97
_POINTS = 100

Curve = list[tuple[int, float]]


def _answer_steps(sitting: Sitting) -> list[int]:
    return [number for number in sitting.standing.live if sitting.journal.steps[number].kind == ANSWER]


def curve(sitting: Sitting, now: float) -> Curve:
    """The learner's estimate of its accuracy after so many answers, where a grid is one. The latest are all there."""
    points = list(enumerate([*(sitting.journal.steps[number].expected for number in _answer_steps(sitting)), now]))
    earlier, latest = points[: -2 * _LATELY - 1], points[-2 * _LATELY - 1 :]
    return earlier[:: 1 + len(earlier) // _POINTS] + latest


def advice(sitting: Sitting, points: Curve) -> str:
    steps, now = points[-1]
    answers = [sitting.journal.steps[number] for number in _answer_steps(sitting)]
    if not sitting.beliefs.is_open.any():
        return "Every image has an answer, or is nearly identical to one that has. You can finish."
    if steps < _FIRST_ANSWERS:
        return "Go on. About 40 answers do most of the good."
    if {step.label for step in answers[-_LATELY:]} - {step.label for step in answers[:-_LATELY]}:
        return "Go on. Your latest answers still find classes that had none."
    if now >= _HIGH:
        return "Little seems left to gain. Measure the accuracy with an audit, or finish."
    if now - points[-2 * _LATELY - 1][1] < _LEVEL:
        return "Each answer now adds little. Measure the accuracy with an audit, or go on faster with grids."
    return "Answers still help. Go on, with questions or with grids."


def audit_has_just_ended(sitting: Sitting) -> bool:
    standing = sitting.standing
    if not standing.draws or sitting.audit_left():
        return False
    last = sitting.journal.steps[standing.live[-1]]
    return last.kind in (ANSWER, SKIP, AUDIT) and standing.draws[-1].images.issuperset(last.images)


def measured(sitting: Sitting, folder: SittingFolder) -> dict[str, Any] | None:
    """The audit's result, as the run that was last saved has it."""
    checked = folder.checked()
    if not (checked and checked.interval):
        return None
    standing = sitting.standing
    return {
        "right": checked.right,
        "audited": checked.audited,
        "interval": checked.interval,
        "precision": checked.precision,
        "sure": checked.sure,
        "others": sitting.run.record.target.images - checked.images,
        "skipped": sum(not standing.has(image) for image in standing.audited()),
        "steps_since": len(sitting.journal.steps) - folder.steps_saved(),
        "lapsed": bool(standing.draws) and not standing.audited(),
    }
