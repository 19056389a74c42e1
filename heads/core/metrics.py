"""Scores against target labels, as percentages. Only evaluation calls these; docs/scores.md defines them.

`truth` and `predicted` hold source class numbers, with -1 for unknown.
"""

import statistics
from collections.abc import Mapping

import numpy as np

UNKNOWN = -1
_OF_H3 = ("known_accuracy", "unknown_accuracy", "group_nmi")


def class_accuracies(truth: np.ndarray, predicted: np.ndarray) -> dict[int, float]:
    return {int(label): 100 * float((predicted[truth == label] == label).mean()) for label in np.unique(truth)}


def harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0


def h3_score(scores: Mapping[str, float | None]) -> float | None:
    """The harmonic mean of the known accuracy, the unknown accuracy and the groups' NMI, wherever there is an H."""
    if scores.get("h_score") is None:
        return None
    return float(statistics.harmonic_mean(scores.get(name) or 0 for name in _OF_H3))


def overall_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    """H, or the one of its two accuracies that the target can give."""
    per_class = class_accuracies(truth, predicted)
    parts = [per_class.pop(UNKNOWN)] if UNKNOWN in per_class else []
    parts += [float(np.mean(list(per_class.values())))] if per_class else []
    return harmonic_mean(*parts) if len(parts) == 2 else parts[0]


def open_set_scores(
    truth: np.ndarray, predicted: np.ndarray, closest: np.ndarray, unknown_score: np.ndarray
) -> dict[str, float | None]:
    """A score that needs known or unknown images is None where the target has none."""
    known = truth != UNKNOWN
    per_class = class_accuracies(truth, predicted)
    unknown_accuracy = per_class.pop(UNKNOWN, None)
    known_accuracy = _mean(list(per_class.values()))
    scores = {
        "h_score": None,
        "known_accuracy": known_accuracy,
        "unknown_accuracy": unknown_accuracy,
        "closed_set_accuracy": _mean(list(class_accuracies(truth[known], closest[known]).values())),
        "closed_set_image_accuracy": _mean(100.0 * (closest == truth)[known]),
        "auroc": None,
        "ucr": None,
    }
    if known_accuracy is not None and unknown_accuracy is not None:
        scores["h_score"] = harmonic_mean(known_accuracy, unknown_accuracy)
        scores["auroc"] = _area(*ccr_curve(truth, truth, unknown_score))
        scores["ucr"] = _area(*ccr_curve(truth, closest, unknown_score))
    return scores


def os_scores(truth: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> dict[str, float | None]:
    """`classes` numbers all the target's classes. OS◇ is a mean over the unseen ones, and counts once in OS."""
    known = truth != UNKNOWN
    seen = list(class_accuracies(truth[known], predicted[known]).values())
    rejected = np.where(predicted == UNKNOWN, classes, UNKNOWN)
    unseen = _mean(list(class_accuracies(classes[~known], rejected[~known]).values()))
    return {"os_star": _mean(seen), "os_diamond": unseen, "os": _mean(seen if unseen is None else [*seen, unseen])}


def ccr_curve(truth: np.ndarray, closest: np.ndarray, unknown_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the threshold rises: the share of unknowns accepted (FPR), and of knowns accepted and right (CCR)."""
    known = truth != UNKNOWN
    level = np.unique(unknown_score, return_inverse=True)[1]
    accepted = np.bincount(level, ~known).cumsum() / (~known).sum()
    right = np.bincount(level, known & (closest == truth)).cumsum() / known.sum()
    return np.pad(accepted, (1, 0)), np.pad(right, (1, 0))


def recovery_scores(
    truth: np.ndarray, rejected: np.ndarray, attributes: np.ndarray, table: np.ndarray, seen: np.ndarray
) -> dict[str, float | None]:
    """Match each image's attributes by cosine to the binary `table` of the target's classes, which `truth` indexes.

    Gated, a rejected image is matched among the unseen classes only and any other among the `seen` ones.
    """
    fits = attributes @ (table / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-12)).T
    allowed = seen != rejected[:, None]
    gated = np.where(allowed.any(1), np.where(allowed, fits, -np.inf).argmax(1), UNKNOWN)
    scores: dict[str, float | None] = {}
    for suffix, matched in (("", gated), ("_ungated", fits.argmax(1))):
        per_class = class_accuracies(truth, matched)
        s, u = (_mean([value for label, value in per_class.items() if seen[label] == kind]) for kind in (True, False))
        h = None if s is None or u is None else harmonic_mean(s, u)
        scores |= {f"recovery_s{suffix}": s, f"recovery_u{suffix}": u, f"recovery_h{suffix}": h}
    return scores


def _mean(values: list[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _area(across: np.ndarray, up: np.ndarray) -> float:
    return 100 * float(np.trapezoid(up, across))
