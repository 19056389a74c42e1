"""Groups among the unknown images, and how many there are."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.kmeans import assign, kmeans, lloyd
from ...retrieval.search import Search
from ..core.linear import class_means, distinct, thinned
from ..core.settings import Settings

NO_GROUP = -1
_SAMPLE = 3000
_ALIKE = 0.5  # Two sets of images are one group while their mean cosine is above this, or above `group_reach`.
_SMALL = 0.3  # A set below this share of the typical image's set is too small to start a group.
_LEAST_GROUP = 3


def find_groups(embeddings: Tensor, settings: Settings, search: Search) -> Tensor:
    """The (groups, dimension) centres of unit-length rows, largest group first.

    Average linkage on a sample gives the number and the starting centres. K-means on the rows does the rest.
    """
    strays = _allows_strays(settings)
    embeddings = embeddings[distinct(embeddings)[0]]  # Copies and the frames of a burst count once.
    if len(embeddings) < 2:
        return embeddings[:0] if strays else embeddings.clone()
    if settings.groups:
        centres, group = kmeans(embeddings, settings.groups, search, settings.seed)
        return centres[torch.bincount(group).argsort(descending=True, stable=True)]
    sample = thinned(embeddings, _SAMPLE)
    centres = _linked_centres(sample, *((settings.group_reach, _SMALL / 2) if strays else (_ALIKE, _SMALL)))
    if strays and not len(centres):
        return centres
    centres = centres if len(centres) else sample.mean(0, keepdim=True)
    centres = lloyd(embeddings[group_of(embeddings, centres, settings) != NO_GROUP], centres, search)[0]
    sizes = torch.bincount(group_of(embeddings, centres, settings) + 1, minlength=len(centres) + 1)[1:]
    order = sizes.argsort(descending=True, stable=True)
    return centres[order[sizes[order] >= _LEAST_GROUP] if strays else order]


def group_of(embeddings: Tensor, centres: Tensor, settings: Settings) -> Tensor:
    """Each row's nearest centre, or NO_GROUP for a stray. Without strays and without centres, all are one group."""
    strays = _allows_strays(settings)
    if not len(centres):
        return embeddings.new_full((len(embeddings),), NO_GROUP if strays else 0, dtype=torch.long)
    group = assign(embeddings, centres)[1]
    if not strays:
        return group
    return group.masked_fill((embeddings * normalize(centres, dim=1)[group]).sum(1) < settings.group_reach, NO_GROUP)


def _allows_strays(settings: Settings) -> bool:
    return settings.group_reach > 0 and not settings.groups


def _linked_centres(sample: Tensor, alike: float, small: float) -> Tensor:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform((1 - sample @ sample.T).clamp_min(0).cpu().numpy(), checks=False)
    clusters = fcluster(linkage(distances, "average"), 1 - alike, "distance")
    group = torch.from_numpy(clusters - 1).long().to(sample.device)
    sizes = torch.bincount(group)
    least_size = max(_LEAST_GROUP, small * float(sizes[group].float().mean()))
    return class_means(sample, group, len(sizes))[sizes >= least_size]
