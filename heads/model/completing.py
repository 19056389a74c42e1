"""Completing what a head found, so that it agrees with the final predictions."""

import torch
from torch import Tensor

from ..core.features import UNCHECKED, Task
from ..core.findings import Advice, Findings
from ..core.metrics import UNKNOWN
from .audit import share_interval

_ABSENT_BELOW = 0.1  # Of the images that the class would have if all classes had equally many.
_MOST_IN_ABSENT = 10  # However large the target, a class that is given more images than this is not called absent.
_SURELY = 0.8, 0.25  # The corrected unknown scores of the surely unknown and the surely known.
WIDEST_RANGE = 0.25  # A wider range for the share of unknowns tells nobody what to do.
_UNSEEN = 0.03  # A share of the target that may be surely and wrongly judged.


def complete_findings(
    findings: Findings, task: Task, prediction: Tensor, score: Tensor, threshold: float, heads_share: float
) -> None:
    """`threshold` is the model's own on the unknown `score`, whatever share the user asked for.

    `heads_share` is what the head rejected by itself, around which it drew its range.
    """
    latest = torch.ones_like(prediction, dtype=torch.bool) if task.latest is None else task.latest
    checked = task.checked
    known = prediction[latest & (prediction != UNKNOWN)]
    score = score[latest]
    counts = torch.bincount(known, minlength=task.classes)[: task.classes]
    revised = (
        checked is not None or task.latest is not None
    )  # The head then spoke of another answer, or of more images.
    if findings.unknown_share is None or revised:
        findings.unknown_share = float((score > threshold).float().mean())
    if findings.absent_classes is None or revised:
        findings.absent_classes = (counts <= _ABSENT_BELOW * len(known) / task.classes).nonzero()[:, 0].tolist()
    seen = set(checked.labels[latest & (checked.labels != UNCHECKED)].tolist()) if checked else set()
    small = (counts <= _MOST_IN_ABSENT).tolist()
    findings.absent_classes = [number for number in findings.absent_classes if small[number] and number not in seen]
    if checked and findings.unknown_range:
        low, high = (float((score > level).float().mean()) for level in _SURELY)
        room = _UNSEEN + 1 / len(score)
        # A few answers leave the corrected scores timid. The head's own range, moved with its share, also bounds it.
        moved = findings.unknown_share - heads_share
        least, most = (end + moved for end in findings.unknown_range)
        findings.unknown_range = max(0.0, low - room, least), min(1.0, high + room, most)
    audit = checked.rows[checked.audited & latest[checked.rows]] if checked else prediction[:0]
    if checked and len(audit):
        findings.unknown_range = _audited_range(checked.labels[audit], checked.labels[latest])
    if findings.unknown_range:
        low, high = findings.unknown_range
        low = min(low, findings.unknown_share)
        high = max(high, findings.unknown_share)
        findings.unknown_range = (low, high) if high - low <= WIDEST_RANGE else None
    if revised:
        audited = len(audit) > 0
        final = (_final(warning, findings.unknown_share, bool(checked), audited) for warning in findings.warnings)
        findings.warnings = list(filter(None, final))


def _audited_range(audit: Tensor, labels: Tensor) -> tuple[float, float]:
    """Of the share of unknowns. The `audit` stands only for the images without `labels`, and the others are counted."""
    answered = int((labels == UNKNOWN).sum())
    others = int((labels == UNCHECKED).sum())
    low, high = share_interval(int((audit == UNKNOWN).sum()), len(audit), others)
    return (answered + low * others) / len(labels), (answered + high * others) / len(labels)


def _final(warning: str, unknown_share: float, checked: bool, audited: bool) -> str:
    """Empty if it no longer holds. An audit measures what a warning could only suspect."""
    if not isinstance(warning, Advice):
        return warning
    if checked and warning.once_checked is not None:
        return Advice("" if audited else warning.once_checked, *warning.steps)
    return warning if unknown_share >= warning.least_unknown else ""
