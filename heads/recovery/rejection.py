"""The guide's threshold between known and unknown, from the target's scores alone."""

import math

from torch import Tensor

from ..auto.matches import two_modes
from .alignment import clear_level

_RUNNER_UP = 0.7  # The quantile of the runner-up scores that counts as a wrong class's level. Higher ones are noisy.
_LEAST_RUNNER_UP = 0.35  # Of the clear level. Where classes are few or far apart, unknowns outscore the runner-up.
_RISE = 1.7  # The threshold reaches its full height once about a third of the images seem unknown.
_LEAST_CLEAR = 0.4  # Below this even the best matches are likely to be chance.
_FLAT, _BIMODAL = 0.75, 0.8  # Two means explain 3/4 of a flat distribution's variance, and more of a bimodal one's.


def runner_up_share(best: Tensor, second: Tensor) -> float:
    """The share of images that score no better than a wrong class does: a low estimate of the share of unknowns.

    The second-best score is what the best would be if the image's class were missing from the source.
    """
    runner_up = max(float(second.quantile(_RUNNER_UP)), _LEAST_RUNNER_UP * clear_level(best))
    return min(1.0, float((best <= runner_up).float().mean()) / _RUNNER_UP)


def least_known_score(best: Tensor, second: Tensor, strictness: float) -> float:
    """The threshold rises from zero with the evidence for unknowns, up to `strictness` times the clear level.

    Bimodal scores move that level, so that a strictness of a half falls between the modes.
    """
    rise = min(1.0, _RISE * math.sqrt(runner_up_share(best, second)))
    level = clear_level(best)
    if level < _LEAST_CLEAR:
        return strictness * _LEAST_CLEAR
    middle, explained = two_modes(best, level / 2)
    level += min(1.0, max(0.0, (explained - _FLAT) / (_BIMODAL - _FLAT))) * (2 * middle - level)
    return strictness * level * rise
