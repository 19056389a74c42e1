"""Completing what a head found, so that it agrees with the predictions."""

import torch
from torch import Tensor

from ..core.features import Task
from ..core.findings import Findings
from ..core.metrics import UNKNOWN
from .audit import share_interval

_ABSENT_BELOW = 0.1  # Of the images that the class would have if all classes had equally many.
_MOST_IN_ABSENT = 10  # However large the target, a class that is given more images than this is not called absent.


def complete_findings(findings: Findings, task: Task, prediction: Tensor, rejected: Tensor) -> None:
    """`rejected` is what the model's own threshold rejects, whatever share the user asked for."""
    checked, known = task.checked, prediction[prediction != UNKNOWN]
    counts = torch.bincount(known, minlength=task.classes)[: task.classes]
    if findings.unknown_share is None or checked:
        findings.unknown_share = float(rejected.float().mean())
    if findings.absent_classes is None or checked:
        findings.absent_classes = (counts <= _ABSENT_BELOW * len(known) / task.classes).nonzero()[:, 0].tolist()
    seen = set(checked.labels[checked.rows].tolist()) if checked else set()
    small = (counts <= _MOST_IN_ABSENT).tolist()
    findings.absent_classes = [number for number in findings.absent_classes if small[number] and number not in seen]
    if checked and findings.unknown_range:  # Images of the classes that the labels brought are unknown no longer.
        named = float((prediction >= task.classes).float().mean())
        low, high = findings.unknown_range
        findings.unknown_range = max(0.0, low - named), max(0.0, high - named)
    if checked and checked.audited.any():
        drawn = checked.labels[checked.rows[checked.audited]]
        findings.unknown_range = share_interval(int((drawn == UNKNOWN).sum()), len(drawn), len(prediction) - len(drawn))
    if findings.unknown_range:
        low, high = findings.unknown_range
        findings.unknown_range = min(low, findings.unknown_share), max(high, findings.unknown_share)
