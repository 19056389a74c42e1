"""Whether new images look like the target that a run was adapted to."""

from collections.abc import Sequence

import numpy as np

_QUANTILES = np.linspace(0.01, 0.99, 50)
# A new image outscores a target image half of the time if both are alike, and somewhat more as it was not adapted to.
_MUCH_HIGHER = 0.62
_CHANCE = 0.6  # Over the root of the count, this is two standard errors of a mean rank.


def score_quantiles(unknown_scores: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in np.quantile(unknown_scores, _QUANTILES)]


def drift_warning(quantiles: Sequence[float], unknown_scores: np.ndarray) -> str | None:
    ranks = sum(np.searchsorted(quantiles, unknown_scores, side) for side in ("left", "right")) / (2 * len(quantiles))
    if np.mean(ranks) <= _MUCH_HIGHER + _CHANCE / len(unknown_scores) ** 0.5:
        return None
    return (
        f"These images are much stranger than the run's target: their median unknown score is "
        f"{np.median(unknown_scores):.2f}, and the target's was {np.median(quantiles):.2f}. If they come from another "
        "domain, adapt to that one. The run's accuracy and precision do not hold for them."
    )
