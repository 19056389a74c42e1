"""The guide's ridge classifier: its source is moved towards the target, and its classes towards their best matches."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ..auto.matches import best_rows, core_size
from ..core.linear import best_two, class_directions, class_means

_SURE = 0.995  # An image matches its class if its score beats this quantile of the second-best scores.
_ROUNDS = 2  # Times that the source is moved towards its matches.
_CLEAR = 0.95  # This quantile of the best scores is what a clear member of a class reaches.
_STRONGEST = 1.2  # Of the clear level. A stronger class is lowered no further.
_WEAKEST = 0.6  # Of the clear level. A weaker class may well be absent, so it is lifted no further.
_DOUBT = 0.5  # Classes' worth of evidence for no offset, so that one chance match cannot move the source onto itself.


def fit_classifier(
    source: Tensor, labels: Tensor, target: Tensor, smoothed: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """Unit-length class weights (dimension, classes), and the offset (dimension,) that was added to the source."""
    classes = int(labels.max()) + 1
    means, offset = class_means(source, labels, classes), torch.zeros_like(source[0])

    def classifier() -> Tensor:
        return class_directions(normalize(source + offset, dim=1), labels, penalty)

    for _ in range(_ROUNDS):
        best, second, closest = best_two(smoothed, classifier())
        sure = best > second.quantile(_SURE)
        counts = torch.bincount(closest[sure], minlength=classes).float()
        # The domains' plain means differ by their private classes too, so only matched classes are compared.
        trust = (counts * (counts > 0).sum() / counts.sum().clamp_min(1)).clamp_max(1)
        offset = trust @ (class_means(target[sure], closest[sure], classes) - means) / (trust.sum() + _DOUBT)
    return classifier(), offset


def clear_level(best: Tensor) -> float:
    return max(1e-6, float(best.quantile(_CLEAR)))


def anchor_in_target(weights: Tensor, target: Tensor) -> Tensor:
    """New (dimension, classes) weights for unit-length target rows, with the same clear level.

    Each class gains the direction of its core, as far as the core is convincing. Then classes whose cores score
    lower than others are lifted, the more so the wider the shift: some classes suffer more from it than others do.
    """
    size = core_size(len(target), weights.shape[1])
    clear = clear_level(best_two(target, weights)[0])
    levels, members = best_rows(weights, target, size)
    weights = weights + levels.clamp(0, clear) * normalize(embedding_bag(members, target), dim=1).T
    relative = best_rows(weights, target, size)[0] / clear_level(best_two(target, weights)[0])
    weights = weights / relative.clamp(_WEAKEST, _STRONGEST) ** (1 - clear)
    return weights * clear / clear_level(best_two(target, weights)[0])
