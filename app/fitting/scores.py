"""Scoring a finished model's predictions against the target's labels."""

import numpy as np

from ..extract.errors import log, some
from ..heads.core import metrics
from ..heads.model.model import Predictions
from ..runs.predictions import as_written
from ..tasks.pair import DomainPair


def evaluate(pair: DomainPair, predictions: Predictions) -> dict[str, float | None] | None:
    """The scores over the labelled images that were not checked, or None if there are none."""
    scored = pair.labelled
    if not scored.any():
        return None
    from sklearn.metrics import normalized_mutual_info_score  # Slow to import, and only a labelled target needs it.

    truth = pair.right_answers[scored]
    labels = np.array(pair.target.labels)[scored]
    predicted = predictions.prediction.cpu().numpy()[scored]
    group = predictions.group.cpu().numpy()[scored]
    closest = predictions.scores.closest.cpu().numpy()[scored]
    unknown_score = as_written(predictions.scores.unknown_score.cpu().numpy()[scored])
    scores = metrics.open_set_scores(truth, predicted, closest, unknown_score)
    rejected = predicted == metrics.UNKNOWN
    rightly_rejected = rejected & (truth == metrics.UNKNOWN)
    scores["group_nmi"] = None
    if rightly_rejected.any():
        scores["group_nmi"] = 100 * normalized_mutual_info_score(labels[rightly_rejected], group[rightly_rejected])
    scores["h3_score"] = metrics.h3_score(scores)
    if pair.table and predictions.attributes is not None:
        _, true_classes = np.unique(labels, return_inverse=True)
        scores |= metrics.os_scores(truth, predicted, true_classes)
        gate = rejected if predictions.scores.unseen is None else predictions.scores.unseen.cpu().numpy()[scored]
        if pair.table.given:
            # Only the source's classes were given their attributes, so a class that answers brought is unseen here.
            gate = gate | (predicted >= len(pair.classes))
            attributes = predictions.attributes.cpu().numpy()[scored]
            scores |= _recovery(pair, labels, pair.truth[scored], gate, attributes)
    return {name: None if value is None else round(value, 4) for name, value in scores.items()}


def _recovery(
    pair: DomainPair, labels: np.ndarray, truth: np.ndarray, rejected: np.ndarray, attributes: np.ndarray
) -> dict[str, float | None]:
    assert pair.table is not None
    assert pair.source_attributes is not None
    classes, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    rows = {str(name): pair.table.row(str(name)) for name in classes}
    missing = [name for name, row in rows.items() if row is None]
    if missing:
        log.warning("%s has no row for %s, so recovery is not scored.", pair.table.path, some(missing))
        return {}
    # AwA's binary table is its continuous one thresholded at the mean. A binary table stays as it is.
    binary = pair.table.scaled(pair.classes)[np.array(list(rows.values()))] > pair.source_attributes.mean()
    is_seen = truth[first] != metrics.UNKNOWN
    return metrics.recovery_scores(numbers, rejected, attributes, binary.astype(float), is_seen)
