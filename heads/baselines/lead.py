"""LEAD: Qu et al., "LEAD: Learning Decomposition for Source-free Universal Domain Adaptation", CVPR 2024.

A unit-length feature has a known part, in the span of the classifier's weights, and an unknown part outside it. Images
of new classes have the longer unknown parts.

It has the departures from the authors' code that `glc.py` lists, and two more:

- Their code means to give the clearest cases a certainty of 1, but that line has no effect, so it is left out.
- On cached features it keeps at least two directions for each class, since the classifier must not span the space.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import cross_entropy, normalize, one_hot

from ..core.settings import setting
from .source_free import SourceFree, SourceFreeSettings, target_prototypes

# These are the values of the authors' code.
_MULTIPLES = (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3)  # The target may have this many classes for each of the source's.
_EPOCHS_BETWEEN_COUNTS = 10  # How often that number is estimated again.
_ALPHA = 1e-4  # α: the degrees of freedom of the Student's t distribution behind the certainty.


@dataclass(frozen=True, kw_only=True)
class LEADSettings(SourceFreeSettings):
    width: int = setting(48, "Principal directions kept, and at least two per class; 0 uses raw features.", most=65536)
    decomposition_weight: float = setting(1.0, "Draws each feature towards the known or the unknown space.")

    def directions(self, classes: int) -> int:
        """The classifier spans one for each class, and must leave an unknown space."""
        return super().directions(2 * classes)


def part_lengths(features: Tensor, known_space: Tensor) -> Tensor:
    """The lengths of each image's known and unknown part, as (images, 2). `known_space` has orthonormal rows."""
    coordinates = features @ known_space.T
    known_length = vector_norm(coordinates, dim=1)
    unknown_length = vector_norm(features - coordinates @ known_space, dim=1)
    return torch.stack([known_length, unknown_length], dim=1)


def upper_mode(lengths: Tensor) -> float:
    """The higher mean of a mixture of two Gaussians: the unknown part that is usual for new classes."""
    from sklearn.mixture import GaussianMixture

    if len(lengths.unique()) < 2:
        return float(lengths[0])
    column = lengths.cpu().double()[:, None].numpy()
    mixture = GaussianMixture(2, random_state=0).fit(column)
    return float(mixture.means_.max())


def pseudo_labels(
    features: Tensor, probabilities: Tensor, weights: Tensor, unknown_part: Tensor, clusters: int
) -> dict[str, Tensor]:
    """Each image's `closest` class, whether it is `unknown`, and the `certainty` of that.

    Its boundary lies between the unknown part that is usual for its class and the one that is usual for new classes,
    and the nearer to the latter, the more the image resembles the class's target prototype and its source `weights`.
    """
    per_class = max(1, len(features) // clusters)
    likeliest = probabilities.T.topk(per_class).indices
    to_target = (features @ target_prototypes(features, likeliest).T).clamp_min(0)
    to_source = (features @ normalize(weights, dim=1).T).clamp_min(0)
    target_score = 1 - (-to_target).exp()
    source_score = (to_source - 1).exp()
    common_score, closest = (target_score * source_score).sqrt().max(1)

    usual_for_its_class = unknown_part[likeliest].mean(1)[closest]
    gap_to_new_classes = (upper_mode(unknown_part) - usual_for_its_class).clamp_min(0)
    boundary = usual_for_its_class + common_score * gap_to_new_classes

    squared_distance = (unknown_part - boundary).square()
    certainty = 1 - (1 + squared_distance / _ALPHA) ** (-(_ALPHA + 1) / 2)
    return {"closest": closest, "unknown": unknown_part >= boundary, "certainty": certainty}


class LEAD(SourceFree[LEADSettings]):
    """`memory` also holds the `pseudo_labels`, the number of `clusters` and the `known_space`."""

    name = "lead"
    Settings = LEADSettings
    paper_protocol = "lead"
    terms = ("global", "decomposition")

    def renew_pseudo_labels(self, epoch: int) -> None:
        if epoch % _EPOCHS_BETWEEN_COUNTS == 0:
            self.count_clusters(_MULTIPLES)
        memory = self.memory
        weights = self.network.classes.weight.detach()
        memory["known_space"] = torch.linalg.qr(weights.T).Q.T.contiguous()
        _, unknown_part = part_lengths(memory["features"], memory["known_space"]).unbind(1)
        clusters = int(memory["clusters"])
        memory |= pseudo_labels(memory["features"], memory["probabilities"], weights, unknown_part, clusters)

    def pseudo_label_losses(self, features: Tensor, logits: Tensor, rows: Tensor) -> dict[str, Tensor]:
        memory = self.memory
        classes = logits.shape[1]
        unknown = memory["unknown"][rows]
        certainty = memory["certainty"][rows]
        labels = torch.where(unknown[:, None], 1 / classes, one_hot(memory["closest"][rows], classes))
        lengths = part_lengths(normalize(features, dim=1), memory["known_space"])

        label_losses = certainty * cross_entropy(logits, labels, reduction="none")
        # The two lengths serve as the logits of known and unknown.
        decomposition_losses = certainty * cross_entropy(lengths, unknown.long(), reduction="none")
        return {
            "global": self.settings.global_weight * label_losses.mean(),
            "decomposition": self.settings.decomposition_weight * decomposition_losses.mean(),
        }
