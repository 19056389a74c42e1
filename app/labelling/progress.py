"""How the labelling is going, and when to stop. Only an audit's figure is called measured."""

from typing import Any, NamedTuple

from ..answers.table import RANDOM
from ..heads.model.audit import rows_needed
from ..runs.record import CheckedRecord
from .draft import PRECISION, Draft
from .journal import ANSWER
from .state import LabellingState

# These only choose the words of the advice, and weigh stopping too early against answering for little gain.
_FIRST_ANSWERS = 20  # Before so many, the estimate says too little.
_LATEST_ANSWERS = 10  # If one of these is the first of its class, there may be more classes to find.
_TREND_ANSWERS = 20  # The gain is taken over so many.
_LEAST_GAIN = 0.01
_HIGH_ACCURACY = 0.97

_MOST_EARLIER_POINTS = 100  # Every reply carries the curve, so its earlier part is thinned out.


class Point(NamedTuple):
    """The learner's estimate of its accuracy after so many answers, where a grid is one answer."""

    answers: int
    accuracy: float


def curve(state: LabellingState, accuracy_now: float) -> list[Point]:
    """Give the estimates from the start until now. None of those that make the trend is left out."""
    estimates = [step.expected for step in state.replay.of_kind(ANSWER)] + [accuracy_now]
    points = [Point(answers, accuracy) for answers, accuracy in enumerate(estimates)]
    earlier = points[: -_TREND_ANSWERS - 1]
    latest = points[-_TREND_ANSWERS - 1 :]
    stride = 1 + len(earlier) // _MOST_EARLIER_POINTS
    return earlier[::stride] + latest


def advice(state: LabellingState, points: list[Point]) -> str:
    now = points[-1]
    answers = list(state.replay.of_kind(ANSWER))
    then = "finish" if state.draft.audited else "measure the accuracy with an audit"
    if not state.draft.beliefs.is_open.any():
        return "Every image has an answer, or is nearly identical to one that has. You can finish."
    if answers and answers[-1].sample == RANDOM:
        return "You can finish, or go on. Questions go to the doubtful images, and use up less of the audit than grids."
    if now.answers + len(state.run.answers) < _FIRST_ANSWERS:
        return "Go on. About 40 answers do most of the good."
    if now.accuracy >= _HIGH_ACCURACY:
        return f"Little seems left to gain. You can {then}."
    if now.answers < _TREND_ANSWERS:
        return f"Go on with questions or with grids, or {then}."

    latest_classes = {step.label for step in answers[-_LATEST_ANSWERS:]}
    earlier_classes = {step.label for step in answers[:-_LATEST_ANSWERS]}
    if latest_classes - earlier_classes:
        return "Go on. Your latest answers still find classes that had none."
    gain = now.accuracy - points[-_TREND_ANSWERS - 1].accuracy
    if gain < _LEAST_GAIN:
        return f"Each answer now adds little. Go on faster with grids, or {then}."
    return "Answers still help. Go on, with questions or with grids."


def counts(draft: Draft, images: int) -> dict[str, Any]:
    """Give the run's counts for a target of so many `images`. If the draft holds only a sample, they are scaled up."""
    held = len(draft.pair.target)
    return {
        "exact": held == images,
        "sizes": [(name, round(size * images / held)) for name, size in draft.counts.sizes.items()],
        "measured": _measured(draft.counts.checked, images, held),
    }


def _measured(checked: CheckedRecord | None, images: int, held: int) -> dict[str, Any] | None:
    """Give what the audit says of the images without an answer, or None if this target has had no audit."""
    if not checked or not checked.covers or not (checked.audited or checked.left_audit):
        return None
    precision = checked.precision or PRECISION
    others = images - checked.images
    others_held = max(1, held - checked.images)
    return {
        "right": checked.right,
        "audited": checked.audited,
        "left": checked.left_audit,
        "interval": checked.interval,
        "precision": precision,
        "needed": rows_needed(precision),
        "sure": round((checked.sure or 0) * others / others_held),
        "others": others,
    }
