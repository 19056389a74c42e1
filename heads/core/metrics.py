"""Scores against target labels, as percentages. Only evaluation calls these; docs/scores.md defines them.

`truth` and `predicted` hold source class numbers, with -1 for unknown.
"""

import statistics
from collections.abc import Mapping

import numpy as np

UNKNOWN = -1
_PARTS_OF_H3 = ("known_accuracy", "unknown_accuracy", "group_nmi")


def class_accuracies(truth: np.ndarray, predicted: np.ndarray) -> dict[int, float]:
    return {int(label): 100 * float((predicted[truth == label] == label).mean()) for label in np.unique(truth)}


def harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0


def h3_score(scores: Mapping[str, float | None]) -> float | None:
    """The harmonic mean of the known accuracy, the unknown accuracy and the groups' NMI, wherever there is an H."""
    if scores.get("h_score") is None:
        return None
    parts = [scores.get(name) or 0 for name in _PARTS_OF_H3]
    return float(statistics.harmonic_mean(parts))


def overall_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    """H, or the one of its two accuracies that the target can give."""
    per_class = class_accuracies(truth, predicted)
    if list(per_class) == [UNKNOWN]:
        return per_class[UNKNOWN]
    unknown_accuracy = per_class.pop(UNKNOWN, None)
    known_accuracy = float(np.mean(list(per_class.values())))
    return known_accuracy if unknown_accuracy is None else harmonic_mean(unknown_accuracy, known_accuracy)


def open_set_scores(
    truth: np.ndarray, predicted: np.ndarray, closest: np.ndarray, unknown_score: np.ndarray
) -> dict[str, float | None]:
    """H and the scores behind it. A score that needs known or unknown images is None where the target has none."""
    known = truth != UNKNOWN
    per_class = class_accuracies(truth, predicted)
    unknown_accuracy = per_class.pop(UNKNOWN, None)
    known_accuracy = _mean(list(per_class.values()))
    closed_set_per_class = class_accuracies(truth[known], closest[known])
    scores = {
        "h_score": None,
        "known_accuracy": known_accuracy,
        "unknown_accuracy": unknown_accuracy,
        "closed_set_accuracy": _mean(list(closed_set_per_class.values())),
        "closed_set_image_accuracy": _mean(100.0 * (closest == truth)[known]),
        "auroc": None,
        "ucr": None,
    }
    if known_accuracy is not None and unknown_accuracy is not None:
        scores["h_score"] = harmonic_mean(known_accuracy, unknown_accuracy)
        scores["auroc"] = _area(*ccr_curve(truth, truth, unknown_score))  # With every class right, CCR is the TPR.
        scores["ucr"] = _area(*ccr_curve(truth, closest, unknown_score))
    return scores


def os_scores(truth: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> dict[str, float | None]:
    """OS* is the mean accuracy over the seen classes, and OS◇ over the unseen ones. OS counts OS◇ as one more class.

    `classes` holds each image's class among all of the target's, so it tells the unseen ones apart.
    """
    known = truth != UNKNOWN
    seen = list(class_accuracies(truth[known], predicted[known]).values())

    own_class_if_rejected = np.where(predicted == UNKNOWN, classes, UNKNOWN)
    unseen = list(class_accuracies(classes[~known], own_class_if_rejected[~known]).values())

    os_diamond = _mean(unseen)
    every_class = seen if os_diamond is None else [*seen, os_diamond]
    return {"os_star": _mean(seen), "os_diamond": os_diamond, "os": _mean(every_class)}


def ccr_curve(truth: np.ndarray, closest: np.ndarray, unknown_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the threshold rises: the share of unknowns accepted (FPR), and of knowns accepted and right (CCR)."""
    known = truth != UNKNOWN
    right = known & (closest == truth)
    _, rank = np.unique(unknown_score, return_inverse=True)  # Images with equal scores are accepted together.
    fpr = np.bincount(rank, weights=~known).cumsum() / (~known).sum()
    ccr = np.bincount(rank, weights=right).cumsum() / known.sum()
    return np.pad(fpr, (1, 0)), np.pad(ccr, (1, 0))


def recovery_scores(
    truth: np.ndarray, rejected: np.ndarray, attributes: np.ndarray, table: np.ndarray, seen: np.ndarray
) -> dict[str, float | None]:
    """Match each image's attributes by cosine to the binary `table` of the target's classes, which `truth` indexes.

    Gated, a rejected image is matched among the unseen classes only and any other among the `seen` ones.
    """
    unit_table = table / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-12)
    similarities = attributes @ unit_table.T
    ungated = similarities.argmax(1)

    allowed = seen != rejected[:, None]
    best_allowed = np.where(allowed, similarities, -np.inf).argmax(1)
    gated = np.where(allowed.any(1), best_allowed, UNKNOWN)

    scores: dict[str, float | None] = {}
    for suffix, matched in (("", gated), ("_ungated", ungated)):
        per_class = class_accuracies(truth, matched)
        s = _mean([accuracy for label, accuracy in per_class.items() if seen[label]])
        u = _mean([accuracy for label, accuracy in per_class.items() if not seen[label]])
        h = None if s is None or u is None else harmonic_mean(s, u)
        scores |= {f"recovery_s{suffix}": s, f"recovery_u{suffix}": u, f"recovery_h{suffix}": h}
    return scores


def _mean(values: list[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _area(x: np.ndarray, y: np.ndarray) -> float:
    return 100 * float(np.trapezoid(y, x))
