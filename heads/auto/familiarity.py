"""What the source itself says of a known image: how well it scores, and in which directions it lies."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.linear import balanced_weights, class_means, ridge


class HeldOut(NamedTuple):
    """What a source image usually scores when the classifier has not seen it, and how far below that a weak one is."""

    level: float
    spread: float


_LEAST_HELD_OUT = HeldOut(level=0.1, spread=0.08)  # Scores are divided by these, and less would magnify noise.
_USUAL_HELD_OUT = HeldOut(level=0.5, spread=0.25)  # For a source with one image a class, where none can be held out.
_WEAK_QUANTILE = 0.1  # Of the held-out scores.
_FAMILIAR_QUANTILE = 0.2  # Of the target's novelty. It is low, so that it falls among the known images.

# With hardly more images than directions, each has one to itself, and its novelty would be noise.
_FEW_IMAGES_PER_DIRECTION = 1.1  # Up to here, novelty does not count.
_ENOUGH_IMAGES_PER_DIRECTION = 1.5  # From here on, it counts in full.

_TINY = 1e-6


@dataclass(frozen=True)
class Familiarity:
    """Compares an image with the source's own. A new class adds directions that only the target has.

    `source` and `target` are the domains' (dimension, dimension) second moments, and `both_inverted` is the inverse
    of their sum. `levels` stores the three values that the properties name.
    """

    source: Tensor
    target: Tensor
    both_inverted: Tensor
    levels: Tensor

    @classmethod
    def fit(cls, source: Tensor, labels: Tensor, plain: Tensor, smoothed: Tensor, held_out: HeldOut) -> "Familiarity":
        """`plain` and `smoothed` are the target's images, before and after their neighbours are mixed in."""
        dimension = source.shape[1]
        source_moments = source.T @ (source * balanced_weights(labels)[:, None]) / (labels.max() + 1)
        target_moments = plain.T @ plain / len(plain)
        both = (source_moments + target_moments).double() + _TINY * torch.eye(dimension, device=source.device)
        both_inverted = torch.linalg.inv(both).float()
        both_inverted *= _trust_in_novelty(len(source) + len(plain), dimension)

        usual_novelty = _target_share(smoothed, target_moments, both_inverted).quantile(_FAMILIAR_QUANTILE)
        levels = source.new_tensor([held_out.level, held_out.spread, float(usual_novelty)])
        return cls(source_moments, target_moments, both_inverted, levels)

    @property
    def held_out_level(self) -> Tensor:
        return self.levels[0]

    @property
    def held_out_spread(self) -> Tensor:
        return self.levels[1]

    @property
    def usual_novelty(self) -> Tensor:
        """What a known image of the target has, before `novelty` takes it off."""
        return self.levels[2]

    def log_moment_ratio(self, images: Tensor) -> Tensor:
        """(images,): positive where the source extends further in an image's direction than the target does."""
        return _moment_along(images, self.source).log() - _moment_along(images, self.target).log()

    def novelty(self, images: Tensor) -> Tensor:
        """(images,): how much more than a known image each lies in directions that only the target has."""
        return _target_share(images, self.target, self.both_inverted) - self.usual_novelty

    def over_held_out(self, scores: Tensor) -> Tensor:
        """Scores as multiples of the held-out level, within bounds."""
        return (scores / self.held_out_level).clamp(-1, 2)

    def among_held_out(self, scores: Tensor) -> Tensor:
        """How many held-out spreads each score lies above the held-out level, within bounds."""
        return ((scores - self.held_out_level) / self.held_out_spread).clamp(-6, 3)


def held_out_scores(source: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """Each row's score for its own class, from the ridge classifier that was fitted without it.

    Nothing is fitted again: a ridge regression's leave-one-out prediction follows from the row's leverage.
    """
    weights = balanced_weights(labels)
    inverse = ridge(source, weights, torch.eye(source.shape[1], device=source.device), penalty)
    classifier = class_means(source, labels, int(labels.max()) + 1) @ inverse
    leverage = weights * ((source @ inverse) * source).sum(1)
    fitted = (source * classifier[labels]).sum(1)
    left_out = (fitted - leverage) / (1 - leverage)
    return left_out / classifier.norm(dim=1).clamp_min(_TINY)[labels]


def held_out_levels(source: Tensor, labels: Tensor, penalty: float) -> HeldOut:
    has_classmates = balanced_weights(labels) < 1
    scores = held_out_scores(source, labels, penalty)[has_classmates]
    if not len(scores):
        return _USUAL_HELD_OUT
    level = max(_LEAST_HELD_OUT.level, float(scores.median()))
    spread = max(_LEAST_HELD_OUT.spread, level - float(scores.quantile(_WEAK_QUANTILE)))
    return HeldOut(level, spread)


def _trust_in_novelty(images: int, directions: int) -> float:
    """From 0 to 1."""
    surplus = images / directions - _FEW_IMAGES_PER_DIRECTION
    return min(1, max(0, surplus / (_ENOUGH_IMAGES_PER_DIRECTION - _FEW_IMAGES_PER_DIRECTION)))


def _moment_along(rows: Tensor, moments: Tensor) -> Tensor:
    """xᵀ M x for each row x."""
    return ((rows @ moments) * rows).sum(1).clamp_min(_TINY)


def _target_share(rows: Tensor, target_moments: Tensor, both_inverted: Tensor) -> Tensor:
    """From 0 to 1: if each row were made of both domains' images, the target's share in it."""
    solved = rows @ both_inverted
    return _moment_along(solved, target_moments) / (solved * rows).sum(1).clamp_min(_TINY)
