"""Whether to trust a run and what to do next, in a few words."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from ..runs.record import RunRecord
from .summary import span

_GOOD, _POOR = 80, 50  # In percent.
_LEAST_LABELLED = 30  # Fewer labelled images measure nothing, unless they are most of the target.
_FIRST_ANSWERS = 40  # They do most of the good.
_USE = "Use it: `unida predict`, `unida export --onnx` or `unida serve`."


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, mixed or poor
    headline: str
    reason: str
    steps: list[str]

    @classmethod
    def of(cls, record: RunRecord, scores: Mapping[str, float | None], labelled: int, run: str) -> "Verdict":
        """An audit measures this target as it is, so it counts before the labels, and they before the warnings."""
        checked = record.checked
        label = f"`unida label {shlex.quote(run)} --out {shlex.quote(run + '-labelled')}`"
        audit = f"Measure the accuracy on a random sample, with the audit of {label}."
        answer = f"Answer about {_FIRST_ANSWERS} questions with {label}."
        has_answers = bool(checked and checked.images + checked.remembered >= _FIRST_ANSWERS)
        if has_answers:
            answer = f"Label more of it with the grids of {label}."
        groups = ["Look at the groups of unknowns, and name those that are classes."]
        groups = groups if record.groups else []
        enough = labelled >= min(_LEAST_LABELLED, record.target.images // 2 + 1)
        if checked and checked.images == record.target.images:
            return cls("good", "Every image has your own label.", "Nothing has measured it on new images.", [_USE])
        if checked and checked.interval:
            share = 100 * checked.right / checked.audited
            low = 100 * checked.interval[0]
            reason = f"An audit finds {share:.0f}% right, and the true share is likely {span(*checked.interval)}."
            level = max(low, min(share, _POOR))  # Good only if surely so, and poor only if likely so.
        elif (known := scores.get("known_accuracy")) is not None and enough:
            both = scores.get("h_score")
            level = known if both is None else both
            reason = (
                f"Against the target's labels, its {'accuracy' if both is None else 'H-score'} is {level:.1f} of 100."
            )
        elif record.warnings:
            reason = "Nothing has measured its accuracy, and it gave the warnings below."
            steps = [audit if has_answers else answer, *groups]
            return cls("mixed", "Check this run before you rely on it.", reason, steps)
        else:
            reason = "It gave no warning, but a run can be wrong without one."
            steps = [*groups, audit if checked else answer]
            return cls("mixed", "This run looks sound, but nothing has measured it.", reason, steps)
        if level < _POOR:
            return cls("poor", "Do not rely on this run.", reason, [answer])
        if level < _GOOD:
            return cls("mixed", "Rely on this run only where errors are cheap.", reason, [answer, *groups])
        if record.warnings:
            return cls("mixed", "This run scores well, but read its warnings first.", reason, [*groups, _USE])
        return cls("good", "This run is right on most images.", reason, [*groups, _USE])
