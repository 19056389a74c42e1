"""Scoring a finished model's answers against the target's labels."""

import logging

import numpy as np

from .extract.errors import some
from .heads import metrics
from .heads.model import Answers
from .pairing import Pairing

log = logging.getLogger("unida")


def evaluate(pairing: Pairing, answers: Answers) -> dict[str, float | None] | None:
    """The scores over the labelled images, or None if there are none."""
    scored = pairing.labelled
    if not scored.any():
        return None
    truth, labels = pairing.truth[scored], np.array(pairing.target.labels)[scored]
    predicted, group, closest, strangeness = (
        values.cpu().numpy()[scored]
        for values in (answers.prediction, answers.group, answers.scores.closest, answers.scores.unknown_score)
    )
    scores = metrics.open_set_scores(truth, predicted, closest, strangeness)
    rejected = predicted == metrics.UNKNOWN
    rightly = rejected & (truth == metrics.UNKNOWN)
    nmi = metrics.normalised_mutual_information(labels[rightly], group[rightly]) if rightly.any() else None
    scores["group_nmi"] = None if nmi is None else 100 * nmi
    if pairing.table and answers.attributes is not None:
        per_class = metrics.class_accuracies(truth, predicted)
        scores |= {"os_star": scores["known_accuracy"], "os_diamond": scores["unknown_accuracy"]}
        scores["os"] = float(np.mean(list(per_class.values())))
        scores |= _recovery(pairing, labels, truth, rejected, answers.attributes.cpu().numpy()[scored])
    return {name: None if value is None else round(value, 4) for name, value in scores.items()}


def _recovery(
    pairing: Pairing, labels: np.ndarray, truth: np.ndarray, rejected: np.ndarray, attributes: np.ndarray
) -> dict[str, float | None]:
    assert pairing.table is not None and pairing.source_attributes is not None
    classes, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    rows = {str(name): pairing.table.row(str(name)) for name in classes}
    if missing := [name for name, row in rows.items() if row is None]:
        log.warning("%s has no row for %s, so recovery is not scored.", pairing.table.path, some(missing))
        return {}
    # AwA's binary table is its continuous one cut at the mean. A table that is binary already stays as it is.
    binary = pairing.table.scaled(pairing.classes)[np.array(list(rows.values()))] > pairing.source_attributes.mean()
    return metrics.recovery_scores(numbers, rejected, attributes, binary.astype(float), truth[first] != metrics.UNKNOWN)
