"""What fitting found out, beyond the predictions."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self


class Step(Enum):
    """What a user can do about a warning. The layer that knows the user words it, or leaves it out."""

    REVIEW = auto()
    STRONGER_FEATURES = auto()
    LOOK = auto()
    MORE_IMAGES = auto()
    FIX_THE_SHARE = auto()


class Advice(str):
    """A warning with its next steps. It is a string, so that a method of one's own can give plain strings instead."""

    steps: tuple[Step, ...]
    once_checked: "str | None" = None  # What is said instead once checked labels have corrected the head. May be "".
    least_unknown: float = 0  # It is only given while the final share of unknowns is at least this.

    def __new__(cls, text: str, *steps: Step, once_checked: str | None = None, least_unknown: float = 0) -> Self:
        advice = super().__new__(cls, text)
        advice.steps = steps
        advice.once_checked = once_checked
        advice.least_unknown = least_unknown
        return advice


@dataclass
class Findings:
    """A head's estimates, warnings and losses. Estimates that it leaves out are counted from its predictions."""

    unknown_share: float | None = None
    unknown_range: tuple[float, float] | None = None  # Where the true share is likely to lie.
    absent_classes: list[int] | None = None
    warnings: list[str] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)  # `step`, and the mean of each loss.
    audit: tuple[int, int] | None = None  # Of the images checked at random: how many were right, and their number.

    def to_json(self) -> dict[str, Any]:
        """Only what cannot be counted from the predictions is stored."""
        return {"unknown_range": self.unknown_range, "warnings": list(map(_warning_to_json, self.warnings))}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Findings":
        warnings = list(map(_warning_from_json, saved["warnings"]))
        low_and_high = saved["unknown_range"]
        unknown_range = tuple(low_and_high) if low_and_high else None
        return cls(unknown_range=unknown_range, warnings=warnings)


def _warning_to_json(warning: str) -> dict[str, Any]:
    advice = warning if isinstance(warning, Advice) else Advice(warning)
    return vars(advice) | {"text": str(advice), "steps": [step.name for step in advice.steps]}


def _warning_from_json(saved: dict[str, Any]) -> str:
    steps = (Step[name] for name in saved["steps"])
    return Advice(saved["text"], *steps, once_checked=saved["once_checked"], least_unknown=saved["least_unknown"])
