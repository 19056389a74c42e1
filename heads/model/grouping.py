"""Groups among the unknown images, and how many there are.

An outlier is an unknown image in no group. There are only outliers where the setting `group_reach` asks for them.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.kmeans import assign, kmeans, lloyd
from ...retrieval.search import Search
from ..core.linear import class_means, distinct, thinned
from ..core.settings import Settings

NO_GROUP = -1
_SAMPLE = 3000  # Images for the linkage, which holds the distances of all their pairs.
_LEAST_GROUP = 3  # Images. A pair may be alike by chance.

# These hold where every image gets a group. With outliers, `group_reach` replaces the first, and the second is halved.
_ALIKE = 0.5  # Two sets of images are one group while their mean cosine is above this.
_SMALL = 0.3  # A set below this share of the typical image's set is too small to start a group.


def find_groups(embeddings: Tensor, settings: Settings, search: Search) -> Tensor:
    """The (groups, dimension) centres of unit-length rows, largest group first.

    Average linkage on a sample gives the number and the starting centres. K-means on the rows does the rest.
    """
    with_outliers = _allows_outliers(settings)
    first_frames, _ = distinct(embeddings)  # Copies and the frames of a burst count once.
    embeddings = embeddings[first_frames]
    if len(embeddings) < 2:
        return embeddings[:0] if with_outliers else embeddings.clone()
    if settings.groups:
        centres, group = kmeans(embeddings, settings.groups, search, settings.seed)
        return centres[torch.bincount(group).argsort(descending=True, stable=True)]

    centres = _starting_centres(thinned(embeddings, _SAMPLE), settings)
    if not len(centres):
        return centres
    in_a_group = group_of(embeddings, centres, settings) != NO_GROUP
    centres, _ = lloyd(embeddings[in_a_group], centres, search)

    group = group_of(embeddings, centres, settings)
    sizes = torch.bincount(group + 1, minlength=len(centres) + 1)[1:]  # Without the count of NO_GROUP.
    order = sizes.argsort(descending=True, stable=True)
    if with_outliers:
        order = order[sizes[order] >= _LEAST_GROUP]
    return centres[order]


def group_of(embeddings: Tensor, centres: Tensor, settings: Settings) -> Tensor:
    """Each row's nearest centre, or NO_GROUP for an outlier. With neither outliers nor centres, all are one group."""
    with_outliers = _allows_outliers(settings)
    if not len(centres):
        return embeddings.new_full((len(embeddings),), NO_GROUP if with_outliers else 0, dtype=torch.long)
    _, group = assign(embeddings, centres)
    if not with_outliers:
        return group
    return group.masked_fill(cosines_to_centres(embeddings, centres, group) < settings.group_reach, NO_GROUP)


def cosines_to_centres(embeddings: Tensor, centres: Tensor, group: Tensor) -> Tensor:
    """Each unit-length row's cosine to the centre of its group."""
    return (embeddings * normalize(centres, dim=1)[group]).sum(1)


def _allows_outliers(settings: Settings) -> bool:
    return settings.group_reach > 0 and not settings.groups


def _starting_centres(sample: Tensor, settings: Settings) -> Tensor:
    """There is at least one, unless all images may be outliers."""
    if _allows_outliers(settings):
        return _linked_centres(sample, settings.group_reach, _SMALL / 2)
    centres = _linked_centres(sample, _ALIKE, _SMALL)
    return centres if len(centres) else sample.mean(0, keepdim=True)


def _linked_centres(sample: Tensor, alike: float, small: float) -> Tensor:
    """The means of the clusters that average linkage finds down to the cosine `alike`, without the `small` ones."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = (1 - sample @ sample.T).clamp_min(0).cpu().numpy()
    distances = squareform(distances, checks=False)
    clusters = fcluster(linkage(distances, "average"), 1 - alike, "distance")
    group = torch.from_numpy(clusters - 1).long().to(sample.device)  # SciPy counts from 1.

    sizes = torch.bincount(group)
    typical_size = float(sizes[group].float().mean())
    least_size = max(_LEAST_GROUP, small * typical_size)
    return class_means(sample, group, len(sizes))[sizes >= least_size]
