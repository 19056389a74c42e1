"""Completing what a head found, so that it agrees with the final predictions."""

import torch
from torch import Tensor

from ..core.features import UNCHECKED, Checked, Task
from ..core.findings import Advice, Findings
from ..core.metrics import UNKNOWN
from .audit import share_interval

_ABSENT_BELOW = 0.1  # Of the images that the class would have if all classes had equally many.
_MOST_IN_ABSENT = 10  # However large the target, a class that is given more images than this is not called absent.
_SURELY_UNKNOWN = 0.8  # A corrected unknown score. The learner's are more timid than a head's.
_SURELY_KNOWN = 0.25
_MISJUDGED = 0.03  # A share of the target that may be surely and wrongly judged.
WIDEST_RANGE = 0.25  # A wider range for the share of unknowns tells nobody what to do.

Range = tuple[float, float]


def complete_findings(
    findings: Findings, task: Task, prediction: Tensor, score: Tensor, threshold: float, heads_share: float
) -> None:
    """Fill in what the head left out of its `findings`, and revise them for the answers and for the latest images.

    `threshold` is the model's own on the unknown `score`, whatever share the user asked for. `heads_share` is what the
    head rejected by itself, around which it drew its range.
    """
    checked = task.checked
    latest = torch.ones_like(prediction, dtype=torch.bool) if task.latest is None else task.latest
    score = score[latest]
    # The head knew nothing of the answers, and spoke of earlier runs' images too.
    is_outdated = checked is not None or task.latest is not None

    if findings.unknown_share is None or is_outdated:
        findings.unknown_share = float((score > threshold).float().mean())
    share = findings.unknown_share
    said_absent = None if is_outdated else findings.absent_classes
    findings.absent_classes = _absent_classes(said_absent, task, prediction, latest)

    is_audited = False
    if checked:
        audit = checked.rows[checked.audited & latest[checked.rows]]
        is_audited = len(audit) > 0
        if is_audited:
            findings.unknown_range = _audited_range(checked.labels[audit], checked.labels[latest])
        elif findings.unknown_range:
            findings.unknown_range = _corrected_range(score, findings.unknown_range, share - heads_share)
    if findings.unknown_range:
        findings.unknown_range = _range_to_show(findings.unknown_range, share)

    if is_outdated:
        revised = (_revised(warning, share, bool(checked), is_audited) for warning in findings.warnings)
        findings.warnings = [warning for warning in revised if warning]


def _absent_classes(said_absent: list[int] | None, task: Task, prediction: Tensor, latest: Tensor) -> list[int]:
    """Of the classes that the head `said_absent`, or else of the rare ones, those with few images and no answer."""
    known = prediction[latest & (prediction != UNKNOWN)]
    counts = torch.bincount(known, minlength=task.classes)[: task.classes]
    if said_absent is None:
        is_rare = counts <= _ABSENT_BELOW * len(known) / task.classes
        said_absent = is_rare.nonzero()[:, 0].tolist()
    is_small = (counts <= _MOST_IN_ABSENT).tolist()
    answered = _answered_classes(task.checked, latest) if task.checked else set()
    return [number for number in said_absent if is_small[number] and number not in answered]


def _answered_classes(checked: Checked, latest: Tensor) -> set[int]:
    return set(checked.labels[latest & (checked.labels != UNCHECKED)].tolist())


def _audited_range(audit: Tensor, labels: Tensor) -> Range:
    """The range of the share of unknowns. The `audit` stands for the images without `labels`. The rest are counted."""
    said_unknown = int((labels == UNKNOWN).sum())
    unanswered = int((labels == UNCHECKED).sum())
    low, high = share_interval(int((audit == UNKNOWN).sum()), len(audit), unanswered)
    return (said_unknown + low * unanswered) / len(labels), (said_unknown + high * unanswered) / len(labels)


def _corrected_range(score: Tensor, heads_range: Range, moved: float) -> Range:
    """The range of the share of unknowns by the corrected scores, after answers have `moved` that share."""
    low = float((score > _SURELY_UNKNOWN).float().mean())
    high = float((score > _SURELY_KNOWN).float().mean())
    room = _MISJUDGED + 1 / len(score)
    # A few answers leave the corrected scores timid. The head's own range, moved with its share, also bounds it.
    heads_low, heads_high = heads_range
    return max(0.0, low - room, heads_low + moved), min(1.0, high + room, heads_high + moved)


def _range_to_show(unknown_range: Range, share: float) -> Range | None:
    """The range, widened to hold the share, or None if it is then too wide to help."""
    low, high = unknown_range
    low = min(low, share)
    high = max(high, share)
    return (low, high) if high - low <= WIDEST_RANGE else None


def _revised(warning: str, unknown_share: float, is_checked: bool, is_audited: bool) -> str:
    """The warning as it holds now, which is empty if it does not. An audit measures what it could only suspect."""
    if not isinstance(warning, Advice):
        return warning
    if is_checked and warning.once_checked is not None:
        return Advice("" if is_audited else warning.once_checked, *warning.steps)
    return warning if unknown_share >= warning.least_unknown else ""
