"""Whether to trust a run and what to do next, in a few words."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..formats.run_record import RunRecord
from .summary import span

_GOOD, _POOR = 80, 50  # In percent.
_LEAST_LABELLED = 30  # Fewer labelled images measure nothing, unless they are most of the target.
_REVIEW = "Answer about 40 questions with `unida label RUN --out RUN2`."
_AUDIT = "Measure the accuracy on a random sample, with the audit of `unida label RUN --out RUN2`."
_USE = "Use it: `unida predict`, `unida export --onnx` or `unida serve`."


@dataclass(frozen=True)
class Verdict:
    tone: str  # good, mixed or poor
    headline: str
    reason: str
    steps: list[str]

    @classmethod
    def of(cls, record: RunRecord, scores: Mapping[str, float | None], labelled: int) -> "Verdict":
        """An audit measures this target as it is, so it counts before the labels, and they before the warnings."""
        checked = record.checked
        groups = ["Look at the groups of unknowns, and name those that are classes."]
        groups = groups if record.groups else []
        enough = labelled >= min(_LEAST_LABELLED, record.target.images // 2 + 1)
        if checked and checked.interval:
            share, low = 100 * checked.right / checked.audited, 100 * checked.interval[0]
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
            return cls("mixed", "Check this run before you rely on it.", reason, [_REVIEW, *groups])
        else:
            reason = "It gave no warning, but a run can be wrong without one."
            steps = [*groups, _AUDIT if checked else _REVIEW]
            return cls("mixed", "This run looks sound, but nothing has measured it.", reason, steps)
        if level < _POOR:
            return cls("poor", "Do not rely on this run.", reason, [_REVIEW])
        if level < _GOOD:
            return cls("mixed", "Rely on this run only where errors are cheap.", reason, [_REVIEW, *groups])
        if record.warnings:
            return cls("mixed", "This run scores well, but read its warnings first.", reason, [*groups, _USE])
        return cls("good", "This run is right on most images.", reason, [*groups, _USE])
