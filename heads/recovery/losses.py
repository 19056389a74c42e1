"""The four losses of semantic recovery. A mask is 1.0 for the rows that count, so that no step waits for the device."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from .propagation import squared_distances


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp_min(1)


def joint(embeddings: Tensor, attributes: Tensor) -> Tensor:
    """f = z ⊕ a, each half at unit length (eq. 8 and 9)."""
    return torch.cat([normalize(embeddings, dim=-1), normalize(attributes, dim=-1)], dim=-1)


def attribute_loss(predicted: Tensor, wanted: Tensor, mask: Tensor) -> Tensor:
    """Binary cross-entropy of (images, attributes) probabilities (eq. 5 to 7)."""
    predicted = predicted.clamp(1e-6, 1 - 1e-6)
    log_likelihood = wanted * predicted.log() + (1 - wanted) * (1 - predicted).log()
    return -masked_mean(log_likelihood.mean(1), mask)


def source_class_loss(given: Tensor, predicted: Tensor, labels: Tensor, each: float = 0.5) -> Tensor:
    """Cross-entropy of the logits of both joint features: with true, and with predicted attributes (eq. 10).

    `each` weighs them: 1 as in the paper, or a half for their mean.
    """
    return each * (cross_entropy(given, labels) + cross_entropy(predicted, labels))


def target_class_loss(given: Tensor, predicted: Tensor, labels: Tensor, high: Tensor, each: float = 0.5) -> Tensor:
    """The high set's mean for both joint features, plus the low set's for its one (eq. 11 for C, eq. 13 for D)."""
    with_given = cross_entropy(given, labels, reduction="none")
    with_predicted = cross_entropy(predicted, labels, reduction="none")
    on_high_set = masked_mean(each * (with_given + with_predicted), high)
    on_low_set = masked_mean(with_predicted, 1 - high)
    return on_high_set + on_low_set


def structure_loss(embeddings: Tensor, labels: Tensor, prototypes: Tensor, present: Tensor, push: float) -> Tensor:
    """The distance to an image's own prototype, less `push` times its mean distance to the others (eq. 14 to 16).

    `present` masks the pseudo-labels that some target image has. Only those have a prototype.
    """
    distances = squared_distances(embeddings, prototypes).clamp_min(1e-12).sqrt()
    to_its_prototype = distances.gather(1, labels[:, None])[:, 0]
    to_the_others = (distances @ present - to_its_prototype) / (present.sum() - 1).clamp_min(1)
    return masked_mean(to_its_prototype - push * to_the_others, present[labels])
