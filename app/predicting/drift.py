"""Noticing that new images are much stranger to a run than its own target was."""

from collections.abc import Sequence

import numpy as np

from ..extract.errors import log
from ..extract.images import digest_array
from ..heads.core.features import Features
from ..heads.model.model import Model, Predictions
from ..runs.predictions import score_quantiles
from ..runs.stored import StoredRun
from ..tasks.features import features_of

# A new image outscores a target image half of the time if both are alike, and somewhat more as it was not adapted to.
_HIGHEST_USUAL_RANK = 0.62
_TWO_DEVIATIONS = 0.6  # Of a rank that is uniform from 0 to 1, whose standard deviation is 0.29.
_MOST_COMPARED = 1000  # Images. The mean rank of so many has a standard error under 0.01.


def warn_of_drift(run: StoredRun, model: Model, features: Features, predictions: Predictions) -> None:
    """Warn if the images with these features and predictions have much higher unknown scores than the run's target."""
    if model.corrector:
        # Answers make the run's own images look less strange than any new ones. So the head alone judges both.
        remembered = _remembered_target(run, model)
        quantiles = score_quantiles(_scores_by_the_head(model, remembered)) if remembered else []
        scores = _scores_by_the_head(model, features)
    else:
        quantiles = run.score_quantiles()
        scores = predictions.scores.unknown_score.cpu().numpy()

    if quantiles and _are_much_higher(scores, quantiles):
        log.warning(
            "These images are much stranger than the run's target: their median unknown score is %.2f, and the "
            "target's was %.2f. If they come from another domain, adapt to that one. The run's accuracy and precision "
            "do not hold for them.",
            np.median(scores),
            np.median(quantiles),
        )


def _are_much_higher(scores: np.ndarray, quantiles: Sequence[float]) -> bool:
    """Whether the scores' mean rank among the target's quantiles is above the usual by two standard errors."""
    below = np.searchsorted(quantiles, scores, "left")
    below_or_equal = np.searchsorted(quantiles, scores, "right")
    ranks = (below + below_or_equal) / (2 * len(quantiles))
    return bool(np.mean(ranks) > _HIGHEST_USUAL_RANK + _TWO_DEVIATIONS / len(scores) ** 0.5)


def _remembered_target(run: StoredRun, model: Model) -> Features | None:
    """The whole of the run's target, or else the fair sample of it that is remembered beside the answered images."""
    memory = run.remembered()
    if not memory:
        return None
    answered = memory.past.among(digest_array(run.answers.by_digest))
    unanswered = memory.latest & ~answered
    is_a_sample = memory.latest.sum() < run.record.target.images
    kept = unanswered if is_a_sample and unanswered.any() else memory.latest
    images = memory.past.only(np.flatnonzero(kept))
    return features_of(images, 1, model.head.device, model.reads_middle)


def _scores_by_the_head(model: Model, features: Features) -> np.ndarray:
    sample = features.only(features.spread(_MOST_COMPARED))
    return model.score_all(sample).unknown_score.cpu().numpy()
