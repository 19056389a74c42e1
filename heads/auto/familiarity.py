"""What the source itself says of a known image: how well it scores, and in which directions it lies."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.linear import balanced_weights, class_means, ridge

_LEAST_LEVEL = 0.1
_LEAST_SPREAD = 0.08
_WEAK = 0.1  # A quantile of the held-out scores.
_USUAL_LEVELS = 0.5, 0.25  # They stand in where each class has one image, so that none can be held out.
_FAMILIAR = 0.2  # The quantile of the target's novelty that stands for its known images.
_IMAGES_A_DIRECTION = 1.1, 1.5  # Between these, novelty comes to count in full.
_TINY = 1e-6


@dataclass(frozen=True)
class Familiarity:
    """`source` and `target` are the domains' second moments. A new class adds directions that only the target has.

    `levels` holds the `held_out_levels`, and the novelty of a familiar target image.
    """

    source: Tensor
    target: Tensor
    both_inverted: Tensor
    levels: Tensor

    @classmethod
    def fit(
        cls, source: Tensor, labels: Tensor, plain: Tensor, smoothed: Tensor, held_out: tuple[float, float]
    ) -> "Familiarity":
        """`plain` and `smoothed` are the target's images."""
        ours = source.T @ (source * balanced_weights(labels)[:, None]) / (labels.max() + 1)
        theirs = plain.T @ plain / len(plain)
        inverse = torch.linalg.inv((ours + theirs).double() + _TINY * torch.eye(len(ours), device=ours.device)).float()
        # With hardly more images than directions, each has one to itself, and its novelty would be noise.
        few, enough = _IMAGES_A_DIRECTION
        inverse *= min(1, max(0, ((len(source) + len(plain)) / len(ours) - few) / (enough - few)))
        familiar = _novelty(smoothed, theirs, inverse).quantile(_FAMILIAR)
        return cls(ours, theirs, inverse, ours.new_tensor([*held_out, float(familiar)]))

    def measure(self, images: Tensor, own_score: Tensor) -> Tensor:
        """(images, 5), for smoothed `images` and what each scores by itself. The gates' EVIDENCE names the columns."""
        held_out, spread, familiar = self.levels
        ours, theirs = (_along(images, moments).log() for moments in (self.source, self.target))
        novelty = _novelty(images, self.target, self.both_inverted) - familiar
        as_a_share = (own_score / held_out).clamp(-1, 2)
        in_spreads = ((own_score - held_out) / spread).clamp(-6, 3)
        return torch.stack([held_out.expand_as(ours), ours - theirs, as_a_share, in_spreads, novelty], 1)


def held_out_scores(source: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """Each row's score for its own class, from the ridge classifier that was fitted without it."""
    weights = balanced_weights(labels)
    inverse = ridge(source, weights, torch.eye(source.shape[1], device=source.device), penalty)
    classifier = class_means(source, labels, int(labels.max()) + 1) @ inverse
    leverage = weights * ((source @ inverse) * source).sum(1)
    fitted = (source * classifier[labels]).sum(1)
    return (fitted - leverage) / (1 - leverage) / classifier.norm(dim=1).clamp_min(_TINY)[labels]


def held_out_levels(source: Tensor, labels: Tensor, penalty: float) -> tuple[float, float]:
    """What a held-out image usually scores, and how far below that a weak one does."""
    scores = held_out_scores(source, labels, penalty)[balanced_weights(labels) < 1]
    if not len(scores):
        return _USUAL_LEVELS
    usual = max(_LEAST_LEVEL, float(scores.median()))
    return usual, max(_LEAST_SPREAD, usual - float(scores.quantile(_WEAK)))


def _along(rows: Tensor, moments: Tensor) -> Tensor:
    return ((rows @ moments) * rows).sum(1).clamp_min(_TINY)


def _novelty(rows: Tensor, target: Tensor, both_inverted: Tensor) -> Tensor:
    """From 0 to 1: if each row were made of both domains' images, the target's share in it."""
    solved = rows @ both_inverted
    return _along(solved, target) / (solved * rows).sum(1).clamp_min(_TINY)
