"""Whether to trust a run and what to do next, in a few words."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..runs.record import RunRecord
from .summary import percent_range

# In percent. They are round numbers that choose the verdict's words, and no prediction depends on them.
_GOOD = 80
_POOR = 50
_LEAST_LABELLED = 30  # Fewer labelled images measure nothing, unless they are most of the target.
_FIRST_ANSWERS = 40  # They do most of the good.
_USE = "Use it: `unida predict`, `unida export --onnx` or `unida serve`."
_NAME_GROUPS = "Look at the groups of unknowns, and name those that are classes."


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, mixed or poor
    headline: str
    reason: str
    steps: list[str]

    @classmethod
    def of(cls, record: RunRecord, scores: Mapping[str, float | None], labelled: int, run: str) -> "Verdict":
        """An audit measures this target as it is, so it counts before the labels, and they before the warnings.

        The `scores` rest on so many `labelled` images. `run` is the run's path in the commands that are advised.
        """
        if record.checked and record.checked.images == record.target.images:
            return cls("good", "Every image has your own label.", "Nothing has measured it on new images.", [_USE])

        advice = _Advice.of(record, run)
        measurement = _by_audit(record) or _by_labels(record, scores, labelled)
        if measurement is None:
            return cls._unmeasured(record, advice)

        percent, reason = measurement
        if percent < _POOR:
            return cls("poor", "Do not rely on this run.", reason, [advice.answer])
        if percent < _GOOD:
            steps = [advice.answer, *advice.about_groups]
            return cls("mixed", "Rely on this run only where errors are cheap.", reason, steps)
        steps = [*advice.about_groups, _USE]
        if record.warnings:
            return cls("mixed", "This run scores well, but read its warnings first.", reason, steps)
        return cls("good", "This run is right on most images.", reason, steps)

    @classmethod
    def _unmeasured(cls, record: RunRecord, advice: "_Advice") -> "Verdict":
        if record.warnings:
            reason = "Nothing has measured its accuracy, and it gave the warnings below."
            step = advice.audit if _has_first_answers(record) else advice.answer
            return cls("mixed", "Check this run before you rely on it.", reason, [step, *advice.about_groups])
        reason = "It gave no warning, but a run can be wrong without one."
        step = advice.audit if record.checked else advice.answer
        return cls("mixed", "This run looks sound, but nothing has measured it.", reason, [*advice.about_groups, step])


class _Advice(NamedTuple):
    """The next steps that a verdict chooses from, worded for one run."""

    answer: str
    audit: str
    about_groups: list[str]  # Empty if the run has no groups.

    @classmethod
    def of(cls, record: RunRecord, run: str) -> "_Advice":
        command = f"`unida label {shlex.quote(run)} --out {shlex.quote(run + '-labelled')}`"
        if _has_first_answers(record):
            answer = f"Label more of it with the grids of {command}."
        else:
            answer = f"Answer about {_FIRST_ANSWERS} questions with {command}."
        audit = f"Measure the accuracy on a random sample, with the audit of {command}."
        return cls(answer, audit, about_groups=[_NAME_GROUPS] if record.groups else [])


def _has_first_answers(record: RunRecord) -> bool:
    checked = record.checked
    return checked is not None and checked.images + checked.remembered >= _FIRST_ANSWERS


class _Measurement(NamedTuple):
    percent: float  # What the run is judged by.
    reason: str


def _by_audit(record: RunRecord) -> _Measurement | None:
    checked = record.checked
    if not checked or not checked.interval:
        return None
    right = 100 * checked.right / checked.audited
    low, high = checked.interval
    reason = f"An audit finds {right:.0f}% right, and the true share is likely {percent_range(low, high)}."
    # A run is good only if the interval's low end is, and poor only if the estimate itself is.
    return _Measurement(max(100 * low, min(right, _POOR)), reason)


def _by_labels(record: RunRecord, scores: Mapping[str, float | None], labelled: int) -> _Measurement | None:
    accuracy = scores.get("known_accuracy")
    most_of_the_target = record.target.images // 2 + 1
    if accuracy is None or labelled < min(_LEAST_LABELLED, most_of_the_target):
        return None
    h_score = scores.get("h_score")
    if h_score is None:
        return _Measurement(accuracy, f"Against the target's labels, its accuracy is {accuracy:.1f} of 100.")
    return _Measurement(h_score, f"Against the target's labels, its H-score is {h_score:.1f} of 100.")
