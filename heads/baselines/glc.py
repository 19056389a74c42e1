"""GLC: Qu et al., "Upcycling Models under Domain and Category Shift", CVPR 2023."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from ...retrieval.kmeans import lloyd
from ...retrieval.search import Search
from ..core.linear import thinned
from ..core.settings import setting
from .source_free import SourceFree, SourceFreeSettings

_SHARES = (0.25, 0.5, 1, 2, 3)  # The target may have this many classes for each of the source's.
_KMEANS_SAMPLE = 10_000


@dataclass(frozen=True, kw_only=True)
class GLCSettings(SourceFreeSettings):
    rho: float = setting(0.75, "ρ: the least weight of a class that the target seems to lack.", most=1)


def pseudo_labels(features: Tensor, probabilities: Tensor, clusters: int, rho: float, search: Search) -> Tensor:
    """One-vs-all global clustering: (images, classes) rows that are one-hot, or uniform for unknown.

    A class's likeliest images give its prototype, and K-means on the rest gives its rivals. An image takes the class of
    its nearest prototype if that, weighed down by how unsure the class is, beats every rival.
    """
    count = max(1, len(features) // clusters)
    classes = probabilities.shape[1]
    likeliest = probabilities.T.topk(count)
    prototypes = normalize(torch.stack([features[rows].mean(0) for rows in likeliest.indices]), dim=1)
    cosine, nearest = (features @ prototypes.T).max(1)
    cosine = cosine * (rho + (1 - rho) * likeliest.values.mean(1))[nearest]
    rivals = torch.full_like(cosine, -1)
    if count < len(features):
        for label in nearest.unique().tolist():
            unlikely = torch.ones_like(nearest, dtype=torch.bool).index_fill_(0, likeliest.indices[label], False)
            rest = unlikely.nonzero()[:, 0]
            others = features[thinned(rest, _KMEANS_SAMPLE)]
            centres = lloyd(others, others[:: max(1, len(others) // clusters)][:clusters], search)[0]
            rivals[nearest == label] = (features[nearest == label] @ normalize(centres, dim=1).T).amax(1)
    return torch.where((cosine >= rivals)[:, None], one_hot(nearest, classes), 1 / classes)


class GLC(SourceFree[GLCSettings]):
    """`memory` also holds each target image's pseudo-`labels`, and the number of `clusters`."""

    name = "glc"
    Settings = GLCSettings
    paper_protocol = "glc"
    terms = ("global",)

    def renew_pseudo_labels(self, epoch: int) -> None:
        if epoch == 0:
            self.count_clusters(_SHARES)
        features, probabilities, clusters = (self.memory[name] for name in ("features", "probabilities", "clusters"))
        self.memory["labels"] = pseudo_labels(features, probabilities, int(clusters), self.settings.rho, self.search)

    def pseudo_label_losses(self, features: Tensor, logits: Tensor, rows: Tensor) -> dict[str, Tensor]:
        return {"global": self.settings.global_weight * cross_entropy(logits, self.memory["labels"][rows])}
