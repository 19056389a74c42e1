"""How a sitting is going, and when to stop. Only an audit's figure is called measured."""

from typing import Any

from ..answers.table import RANDOM
from ..heads.model.audit import rows_needed
from .draft import PRECISION, Draft
from .journal import ANSWER
from .sitting import Sitting

_FIRST_ANSWERS = 20  # Before so many, the estimate says too little.
_LATELY = 10  # Steps.
_LEVEL = 0.01  # A smaller gain over twice that many steps is none.
_HIGH = 0.97
_POINTS = 100

Curve = list[tuple[int, float]]


def curve(sitting: Sitting, now: float) -> Curve:
    """The learner's estimate of its accuracy after so many answers, where a grid is one. The latest are all there."""
    points = list(enumerate([*(step.expected for step in sitting.replay.of_kind(ANSWER)), now]))
    earlier = points[: -2 * _LATELY - 1]
    latest = points[-2 * _LATELY - 1 :]
    return earlier[:: 1 + len(earlier) // _POINTS] + latest


def advice(sitting: Sitting, points: Curve) -> str:
    steps, now = points[-1]
    answers = list(sitting.replay.of_kind(ANSWER))
    then = "finish" if sitting.draft.audited else "measure the accuracy with an audit"
    if not sitting.draft.beliefs.is_open.any():
        return "Every image has an answer, or is nearly identical to one that has. You can finish."
    if answers and answers[-1].sample == RANDOM:
        return "You can finish, or go on. Questions go to the doubtful images, and use up less of the audit than grids."
    if steps + len(sitting.run.answers) < _FIRST_ANSWERS:
        return "Go on. About 40 answers do most of the good."
    if now >= _HIGH:
        return f"Little seems left to gain. You can {then}."
    if steps < 2 * _LATELY:
        return f"Go on with questions or with grids, or {then}."
    if {step.label for step in answers[-_LATELY:]} - {step.label for step in answers[:-_LATELY]}:
        return "Go on. Your latest answers still find classes that had none."
    if now - points[-2 * _LATELY - 1][1] < _LEVEL:
        return f"Each answer now adds little. Go on faster with grids, or {then}."
    return "Answers still help. Go on, with questions or with grids."


def counts(draft: Draft, images: int) -> dict[str, Any]:
    """Those of the run, whose target has so many `images`. Where the draft has only a sample, they are scaled up."""
    sizes = draft.counts.sizes
    checked = draft.counts.checked
    held = len(draft.pair.target)
    shown: dict[str, Any] = {
        "exact": held == images,
        "sizes": [(name, round(size * images / held)) for name, size in sizes.items()],
        "measured": None,
    }
    if checked and checked.covers and (checked.audited or checked.left_audit):
        others = images - checked.images
        shown["measured"] = {
            "right": checked.right,
            "audited": checked.audited,
            "left": checked.left_audit,
            "interval": checked.interval,
            "precision": checked.precision or PRECISION,
            "needed": rows_needed(checked.precision or PRECISION),
            "sure": round((checked.sure or 0) * others / max(1, held - checked.images)),
            "others": others,
        }
    return shown
