"""A ridge classifier whose source is moved towards the target, along the offset between matched classes."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.linear import best_two, class_directions, class_means

_SURE = 0.995  # An image matches its class if its score beats this quantile of the second-best scores.
_DOUBT = 0.5  # Classes' worth of evidence for no offset, so that one chance match cannot move the source onto itself.


def fit_classifier(
    source: Tensor, labels: Tensor, target: Tensor, smoothed: Tensor, penalty: float, rounds: int
) -> tuple[Tensor, Tensor]:
    """Unit-length class weights (dimension, classes), and the offset (dimension,) that was added to the source."""
    classes = int(labels.max()) + 1
    means, offset = class_means(source, labels, classes), torch.zeros_like(source[0])

    def classifier() -> Tensor:
        return class_directions(normalize(source + offset, dim=1), labels, penalty)

    for _ in range(rounds):
        best, second, closest = best_two(smoothed, classifier())
        sure = best > second.quantile(_SURE)
        counts = torch.bincount(closest[sure], minlength=classes).float()
        # The domains' plain means differ by their private classes too, so only matched classes are compared.
        trust = (counts * (counts > 0).sum() / counts.sum().clamp_min(1)).clamp_max(1)
        offset = trust @ (class_means(target[sure], closest[sure], classes) - means) / (trust.sum() + _DOUBT)
    return classifier(), offset
