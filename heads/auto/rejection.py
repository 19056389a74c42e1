"""Where to cut between known and unknown, from the target's scores alone."""

import math

import torch
from torch import Tensor

_CLEAR = 0.95  # This quantile of the best scores is what a clear member of a class reaches.
_DECOY = 0.7
_LEAST_DECOY = 0.35  # Of the clear level. Where classes are few or far apart, unknowns outscore the runner-up.
_RISE = 1.7
_LEAST_CLEAR = 0.4  # Below this even the best matches are likely to be chance.
_PRESENT = 0.5


def clear_level(best: Tensor) -> float:
    return max(1e-6, float(best.quantile(_CLEAR)))


def decoy_share(best: Tensor, second: Tensor) -> float:
    """The share of images that score no better than a wrong class does: a low estimate of the share of unknowns.

    The second-best score is what the best would be if the image's class were missing from the source.
    """
    decoy = max(float(second.quantile(_DECOY)), _LEAST_DECOY * clear_level(best))
    return min(1.0, float((best <= decoy).float().mean()) / _DECOY)


def least_known_score(best: Tensor, second: Tensor, strictness: float) -> float:
    """The cut rises from zero with the evidence for unknowns, up to `strictness` times the clear level."""
    rise = min(1.0, _RISE * math.sqrt(decoy_share(best, second)))
    clear = clear_level(best)
    return strictness * (clear * rise if clear >= _LEAST_CLEAR else _LEAST_CLEAR)


def absent_classes(best: Tensor, closest: Tensor, classes: int) -> list[int]:
    """The classes with next to no clear members. Stray images grow with the target, so the allowance does too."""
    clear = best > _PRESENT * clear_level(best)
    return (torch.bincount(closest[clear], minlength=classes) <= 0.05 * clear.sum() / classes).nonzero()[:, 0].tolist()
