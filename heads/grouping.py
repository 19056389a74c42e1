"""Groups among the unknown images, and how many there are."""

import torch
from torch import Tensor

from ..retrieval.kmeans import kmeans, refine
from ..retrieval.search import Search
from .space import class_means

_SAMPLE = 3000
_ALIKE = 0.5  # Two sets of images are one group while their mean cosine is above this.
_STRAY = 0.3  # A set below this share of the typical image's set is strays, not a group.


def find_groups(embeddings: Tensor, count: int, search: Search, seed: int) -> Tensor:
    """The (groups, dimension) centres of unit-length rows, largest group first. A `count` of 0 is estimated.

    Average linkage on a sample gives the number and the starting centres. K-means on every row does the rest.
    """
    if len(embeddings) < 2:
        return embeddings.clone()
    if count:
        centres, group = kmeans(embeddings, count, search, seed)
    else:
        centres, group = refine(embeddings, _linked_centres(embeddings[:: -(-len(embeddings) // _SAMPLE)]), search)
    return centres[torch.bincount(group).argsort(descending=True, stable=True)]


def _linked_centres(sample: Tensor) -> Tensor:
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform((1 - sample @ sample.T).clamp_min(0).cpu().numpy(), checks=False)
    found = fcluster(linkage(distances, "average"), 1 - _ALIKE, "distance")
    group = torch.from_numpy(found).long().to(sample.device) - 1
    sizes = torch.bincount(group)
    kept = sizes >= max(3, _STRAY * float(sizes[group].float().mean()))
    return class_means(sample, group, len(sizes))[kept] if kept.any() else sample.mean(0, keepdim=True)
