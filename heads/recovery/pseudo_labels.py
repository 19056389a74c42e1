"""Step 1: pseudo-labels from prototypes of the seen classes and K-means centres for the unseen ones (eq. 1 to 3)."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.kmeans import assign, kmeans
from ...retrieval.search import Search
from ..core.linear import class_means
from ..model.grouping import find_groups
from .settings import RecoverySettings

_BLOCK_ROWS = 16384  # Images compared with the prototypes at once, which bounds the memory.


def by_confidence(prototypes: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Each unit-length target row's nearest prototype, and whether it is at least averagely confident (eq. 1, 2)."""
    directions = normalize(prototypes, dim=1).T
    best = [(block @ directions).softmax(1).max(1) for block in target.split(_BLOCK_ROWS)]
    confidence = torch.cat([block.values for block in best])
    closest = torch.cat([block.indices for block in best])
    threshold = confidence.mean().minimum(confidence.max())  # The mean of equal values can round to above them.
    return closest, confidence >= threshold


def settle_labels(
    prototypes: Tensor,
    target: Tensor,
    closest: Tensor,
    high: Tensor,
    settings: RecoverySettings,
    search: Search,
    lengths: Tensor | None = None,
) -> Tensor:
    """Each target image's pseudo-label: a seen class, or the number of classes plus a cluster of the low set.

    `closest` and `high` are the first guess. K-means sees the unit-length `target` at these (rows, 1) `lengths`.
    """
    classes = len(prototypes)
    clusters = settings.groups
    labels = torch.where(high, closest, classes)
    for _ in range(settings.rounds):
        prototypes = _moved_prototypes(prototypes, target[high], labels[high], settings.prototype_step)

        low = target[~high]
        must_estimate = clusters == 0 or len(low) == 0
        if must_estimate:  # The number of unseen classes is estimated once, and then kept.
            centres = find_groups(low, replace(settings, group_reach=0.0), search)
            clusters = len(centres)
        # An estimate's centres serve as they are, unless the lengths are to count.
        needs_kmeans = not must_estimate or lengths is not None
        if needs_kmeans and clusters > 0:
            points = low if lengths is None else low * lengths[~high]
            centres, _ = kmeans(points, clusters, search, settings.seed)

        _, labels = assign(target, normalize(torch.cat([prototypes, centres]), dim=1))
        high = labels < classes
    return labels


def _moved_prototypes(prototypes: Tensor, high_set: Tensor, labels: Tensor, alpha: float) -> Tensor:
    """Move each prototype towards the mean of its images in the high set, if it has any (eq. 3)."""
    classes = len(prototypes)
    has_images = torch.bincount(labels, minlength=classes) > 0
    moved = torch.lerp(prototypes, class_means(high_set, labels, classes), alpha)
    return torch.where(has_images[:, None], moved, prototypes)
