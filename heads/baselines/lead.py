"""LEAD: Qu et al., "LEAD: Learning Decomposition for Source-free Universal Domain Adaptation", CVPR 2024.

A unit-length feature has a known part, in the span of the classifier's weights, and an unknown part outside it. Images
of new classes have the longer unknown parts.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import cross_entropy, normalize, one_hot

from ..core.settings import setting
from .source_free import SourceFree, SourceFreeSettings

_SHARES = (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3)  # The target may have this many classes for each of the source's.
_COUNT_EVERY = 10  # Epochs.
_FREEDOM = 1e-4  # α, of the Student's t distribution behind the certainty.


@dataclass(frozen=True, kw_only=True)
class LEADSettings(SourceFreeSettings):
    width: int = setting(48, "Principal directions kept, and at least two per class; 0 uses raw features.", most=65536)
    decomposition_weight: float = setting(1.0, "Draws each feature towards the known or the unknown space.")

    def directions(self, classes: int) -> int:
        """The classifier spans one for each class, and must leave an unknown space."""
        return super().directions(2 * classes)


def part_lengths(features: Tensor, known_space: Tensor) -> Tensor:
    """(images, 2): the lengths of the known and the unknown part. `known_space` has orthonormal rows."""
    known = features @ known_space.T
    return torch.stack([vector_norm(known, dim=1), vector_norm(features - known @ known_space, dim=1)], dim=1)


def upper_mode(lengths: Tensor) -> float:
    """The higher mean of a mixture of two Gaussians: the unknown part that is usual for new classes."""
    from sklearn.mixture import GaussianMixture

    if len(lengths.unique()) < 2:
        return float(lengths[0])
    return float(GaussianMixture(2, random_state=0).fit(lengths.cpu().double()[:, None].numpy()).means_.max())


def pseudo_labels(
    features: Tensor, probabilities: Tensor, weights: Tensor, unknown_part: Tensor, clusters: int
) -> dict[str, Tensor]:
    """Each image's `closest` class, whether it is `unknown`, and the `certainty` of that.

    Its boundary lies between the unknown part that is usual for its class and the one that is usual for new classes,
    and the nearer to the latter, the more the image resembles the class's target prototype and its source `weights`.
    """
    likeliest = probabilities.T.topk(max(1, len(features) // clusters)).indices
    prototypes = normalize(torch.stack([features[rows].mean(0) for rows in likeliest]), dim=1)
    to_target = (features @ prototypes.T).clamp_min(0)
    to_source = (features @ normalize(weights, dim=1).T).clamp_min(0)
    common_score, closest = ((1 - (-to_target).exp()) * (to_source - 1).exp()).sqrt().max(1)
    usual = unknown_part[likeliest].mean(1)[closest]
    boundary = usual + common_score * (upper_mode(unknown_part) - usual).clamp_min(0)
    certainty = 1 - (1 + (unknown_part - boundary).square() / _FREEDOM) ** (-(_FREEDOM + 1) / 2)
    return {"closest": closest, "unknown": unknown_part >= boundary, "certainty": certainty}


class LEAD(SourceFree[LEADSettings]):
    """`memory` also holds the `pseudo_labels`, the number of `clusters` and the `known_space`."""

    name = "lead"
    Settings = LEADSettings
    paper_protocol = "lead"
    terms = ("global", "decomposition")

    def renew_pseudo_labels(self, epoch: int) -> None:
        memory = self.memory
        weights = self.network.classes.weight.detach()
        if epoch % _COUNT_EVERY == 0:
            self.count_clusters(_SHARES)
        memory["known_space"] = torch.linalg.qr(weights.T).Q.T.contiguous()
        unknown_part = part_lengths(memory["features"], memory["known_space"])[:, 1]
        clusters = int(memory["clusters"])
        memory |= pseudo_labels(memory["features"], memory["probabilities"], weights, unknown_part, clusters)

    def pseudo_label_losses(self, features: Tensor, logits: Tensor, rows: Tensor) -> dict[str, Tensor]:
        memory = self.memory
        classes = logits.shape[1]
        unknown = memory["unknown"][rows]
        certainty = memory["certainty"][rows]
        labels = torch.where(unknown[:, None], 1 / classes, one_hot(memory["closest"][rows], classes))
        lengths = part_lengths(normalize(features, dim=1), memory["known_space"])
        of_labels = certainty * cross_entropy(logits, labels, reduction="none")
        of_lengths = certainty * cross_entropy(lengths, unknown.long(), reduction="none")
        return {
            "global": self.settings.global_weight * of_labels.mean(),
            "decomposition": self.settings.decomposition_weight * of_lengths.mean(),
        }
