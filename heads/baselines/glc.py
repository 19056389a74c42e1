"""GLC: Qu et al., "Upcycling Models under Domain and Category Shift", CVPR 2023.

It departs from the authors' code in these ways:

- It trains the source model and adapts it in one run, and both domains pass through the backbone in both phases.
- It counts steps where the authors count epochs, so a set larger than Office-31 needs more `steps` and `epoch_steps`.
- The classifier has no weight normalisation, and the momentum carries into the second phase.
- K-means sees at most 10,000 images.
- An image's neighbours leave out its own row of the bank, where the authors leave out the nearest row.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from ...retrieval.kmeans import lloyd
from ...retrieval.search import Search
from ..core.linear import thinned
from ..core.settings import setting
from .source_free import SourceFree, SourceFreeSettings, target_prototypes

# The target may have this many classes for each of the source's. These are the authors' candidates.
_MULTIPLES = (0.25, 0.5, 1, 2, 3)
_KMEANS_SAMPLE = 10_000  # K-means runs once for every class in every epoch, so it sees at most so many images.


@dataclass(frozen=True, kw_only=True)
class GLCSettings(SourceFreeSettings):
    rho: float = setting(0.75, "ρ: the least weight of a class that the target seems to lack.", most=1)


def pseudo_labels(features: Tensor, probabilities: Tensor, clusters: int, rho: float, search: Search) -> Tensor:
    """One-vs-all global clustering: (images, classes) rows that are one-hot, or uniform for unknown.

    A class's likeliest images give its positive prototype, and K-means on the rest gives its negative ones. An image
    takes the class of its nearest positive prototype if that, weighed down by how unsure the class is, beats every
    negative one.
    """
    images, classes = probabilities.shape
    per_class = max(1, images // clusters)
    likeliest = probabilities.T.topk(per_class)
    class_weights = rho + (1 - rho) * likeliest.values.mean(1)

    cosine, nearest = (features @ target_prototypes(features, likeliest.indices).T).max(1)
    to_positive = cosine * class_weights[nearest]

    to_negative = torch.full_like(cosine, -1)
    if per_class < images:
        for label in nearest.unique().tolist():
            negatives = _negative_prototypes(features, likeliest.indices[label], clusters, search)
            members = nearest == label
            to_negative[members] = (features[members] @ negatives.T).amax(1)

    is_known = to_positive >= to_negative
    return torch.where(is_known[:, None], one_hot(nearest, classes), 1 / classes)


def _negative_prototypes(features: Tensor, likeliest: Tensor, clusters: int, search: Search) -> Tensor:
    """The unit-length K-means centres of all images but one class's `likeliest`."""
    is_other = torch.ones(len(features), dtype=torch.bool, device=features.device).index_fill_(0, likeliest, False)
    other_rows = is_other.nonzero()[:, 0]
    others = features[thinned(other_rows, _KMEANS_SAMPLE)]

    stride = max(1, len(others) // clusters)
    first_centres = others[::stride][:clusters]
    centres, _ = lloyd(others, first_centres, search)
    return normalize(centres, dim=1)


class GLC(SourceFree[GLCSettings]):
    """`memory` also holds each target image's pseudo-`labels`, and the number of `clusters`."""

    name = "glc"
    Settings = GLCSettings
    paper_protocol = "glc"
    terms = ("global",)

    def renew_pseudo_labels(self, epoch: int) -> None:
        if epoch == 0:
            self.count_clusters(_MULTIPLES)
        memory = self.memory
        clusters = int(memory["clusters"])
        rho = self.settings.rho
        memory["labels"] = pseudo_labels(memory["features"], memory["probabilities"], clusters, rho, self.search)

    def pseudo_label_losses(self, features: Tensor, logits: Tensor, rows: Tensor) -> dict[str, Tensor]:
        labels = self.memory["labels"][rows]
        return {"global": self.settings.global_weight * cross_entropy(logits, labels)}
