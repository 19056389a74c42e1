"""A way to rank settings without target labels: how well a run agrees with the default head."""

import numpy as np

from ..heads.auto.head import Auto
from ..heads.core.features import Task
from ..heads.core.head import Head
from ..heads.core.metrics import UNKNOWN, class_accuracies, harmonic_mean
from ..heads.core.training import Monitor
from ..heads.recovery.head import Recovery

_NOTABLE_SHARE = 0.1  # Fewer rejections than this are taken for the default head's own mistakes.
_SMALL_CLASS = 0.2  # Likewise a class with less than this share of the largest class's images.


def reference_predictions(task: Task) -> np.ndarray:
    head = Auto(Auto.Settings(), task.source.device)
    return head.fit(task, Monitor()).prediction(head.threshold).cpu().numpy()


def agreement(reference: np.ndarray, predicted: np.ndarray) -> float:
    """The H-score with `reference` standing in for the labels, or the known accuracy where it has few unknowns."""
    per_class = class_accuracies(reference, predicted)
    unknown = per_class.pop(UNKNOWN, 0.0)
    if not per_class:
        return round(unknown, 4)
    sizes = np.bincount(reference[reference != UNKNOWN])
    known = float(np.mean([value for label, value in per_class.items() if sizes[label] >= _SMALL_CLASS * sizes.max()]))
    return round(harmonic_mean(known, unknown) if (reference == UNKNOWN).mean() >= _NOTABLE_SHARE else known, 4)


def is_guided(method: type[Head]) -> bool:
    """Whether it is the default head or starts from its predictions, so that agreeing with them says nothing."""
    return issubclass(method, Auto | Recovery)
