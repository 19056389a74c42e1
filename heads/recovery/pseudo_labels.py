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


def by_confidence(prototypes: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Each unit-length target row's nearest prototype, and whether it is at least averagely confident (eq. 1, 2)."""
    best = [(part @ normalize(prototypes, dim=1).T).softmax(1).max(1) for part in target.split(16384)]
    confidence = torch.cat([part.values for part in best])
    return torch.cat([part.indices for part in best]), confidence >= confidence.mean().minimum(confidence.max())


def settle_labels(
    prototypes: Tensor,
    target: Tensor,
    closest: Tensor,
    high: Tensor,
    settings: RecoverySettings,
    search: Search,
    lengths: Tensor | None = None,
) -> Tensor:
    """Pseudo-labels: a seen class, or the number of classes plus a cluster of the low set.

    K-means sees the unit-length `target` at these (rows, 1) `lengths`.
    """
    classes = len(prototypes)
    count = settings.groups
    labels = torch.where(high, closest, classes)
    for _ in range(settings.rounds):
        matched = torch.bincount(labels[high], minlength=classes)[:, None] > 0
        moved = torch.lerp(prototypes, class_means(target[high], labels[high], classes), settings.prototype_step)
        prototypes = torch.where(matched, moved, prototypes)  # eq. 3
        low = target[~high]
        estimating = not (count and len(low))
        if estimating:  # The number of unseen classes is estimated once, and then kept.
            centres = find_groups(low, replace(settings, group_reach=0.0), search)
            count = len(centres)
        if count and (lengths is not None or not estimating):
            centres = kmeans(low if lengths is None else low * lengths[~high], count, search, settings.seed)[0]
        labels = assign(target, normalize(torch.cat([prototypes, centres]), dim=1))[1]
        high = labels < classes
    return labels
