"""How well an image matches each class, measured against the target's own best matches.

The clear level is what a clearly known image of this target scores. A relative score is a score over that level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ..core.linear import best_two
from .settings import AutoSettings

_CLEAR_QUANTILE = 0.97  # Of the best scores. It is so high that it falls among known images even if most are unknown.
_LEAST_LEVEL = 0.02  # No score is taken relative to less, which would only magnify noise.

# A class's core is its best-scoring images.
_CORE_ONE_IN = 4  # Of the images that a class would have if all had equally many.
_LEAST_CORE = 3  # Images, so that no single one sets a class's direction.
_CLASSES_AT_ONCE = 32  # Their scores for the whole target are held together.

# The valley lies between the relative scores of the unknown images and those of the known ones.
_USUAL_VALLEY = 0.4
_FLAT = 0.7  # Two means explain about this share of the variance even of scores that are evenly spread,
_BIMODAL = 0.85  # and this share of scores that are clearly split.
_FENCE = 4  # Times the way from the median score down to the first decile. No known image lies further down.
_ROUNDS = 10  # Two means on a line settle within these.


class Match(NamedTuple):
    """How some images match. All but `class_scores` are (images,), and are about each image's `closest` class."""

    class_scores: Tensor  # (images, classes), with what the classes' names add.
    closest: Tensor
    relative_score: Tensor  # Less the shift of the valley.
    plain_score: Tensor  # By the source's classifier alone.
    core_score: Tensor  # What that classifier gives the class's core.


@dataclass(frozen=True)
class Matches:
    """Two linear classifiers of (dimension, classes): `plain` from the source alone, and `adapted` from both domains.

    `cores` is (classes,): the mean plain score of each core. `levels` stores the values that the properties name.
    """

    plain: Tensor
    adapted: Tensor
    cores: Tensor
    levels: Tensor

    @classmethod
    def fit(cls, plain: Tensor, target: Tensor, settings: AutoSettings) -> "Matches":
        """`target` is the smoothed images at unit length."""
        clear = _clear_level(target, plain)
        size = core_size(len(target), plain.shape[1])
        cores, members = best_rows(plain, target, size)
        cores = cores.clamp_min(0)

        adapted = plain
        if settings.anchoring:
            # A class's best matches show where the shift has taken it, as far as they match at all.
            core_directions = normalize(embedding_bag(members, target), dim=1).T
            adapted = plain + cores * core_directions

        # Some classes suffer more from the shift than others. Lifting them all the way would lift absent ones too.
        adapted_cores, _ = best_rows(adapted, target, size)
        relative_cores = adapted_cores / _clear_level(target, adapted)
        adapted = adapted / relative_cores.clamp_min(_LEAST_LEVEL) ** settings.lift
        adapted = adapted * clear / _clear_level(target, adapted)

        best, _, _ = best_two(target, adapted)
        relative = best / clear
        levels = clear.new_tensor([float(clear), _valley_shift(relative), float(relative.std(correction=0))])
        return cls(plain, adapted, cores, levels)

    @property
    def clear(self) -> Tensor:
        """The clear level, which is the same with either classifier."""
        return self.levels[0]

    @property
    def valley_shift(self) -> Tensor:
        """How far above its usual place the valley lies."""
        return self.levels[1]

    @property
    def spread(self) -> Tensor:
        """The standard deviation of the relative scores."""
        return self.levels[2]

    @property
    def clear_level(self) -> float:
        return float(self.clear)

    def measure(self, images: Tensor, from_names: Tensor | float = 0) -> Match:
        """Match (images, dimension) rows. The scores `from_names` help to choose a class, but not to accept it."""
        adapted_scores = images @ self.adapted
        class_scores = adapted_scores + from_names
        closest = class_scores.argmax(1)
        best = adapted_scores.gather(1, closest[:, None])[:, 0]
        return Match(
            class_scores=class_scores,
            closest=closest,
            relative_score=best / self.clear - self.valley_shift,
            plain_score=self.plain_score(images, closest),
            core_score=self.cores[closest],
        )

    def plain_score(self, images: Tensor, classes: Tensor) -> Tensor:
        """Each image's score for one class, by the source's classifier."""
        return (images * self.plain.T[classes]).sum(1)


def core_size(images: int, classes: int) -> int:
    return min(images, max(_LEAST_CORE, images // (_CORE_ONE_IN * classes)))


def best_rows(weights: Tensor, target: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """For each class, its best-scoring rows' mean score (classes,), and those rows (classes, size)."""
    tops = [(block @ target.T).topk(size) for block in weights.T.split(_CLASSES_AT_ONCE)]
    return torch.cat([top.values.mean(1) for top in tops]), torch.cat([top.indices for top in tops])


def two_modes(scores: Tensor, start: float) -> tuple[float, float]:
    """Two-means on the scores: the point midway between the means, and the share of the variance that they explain."""
    middle = start
    explained = 0.0
    for _ in range(_ROUNDS):
        low = scores[scores < middle]
        high = scores[scores >= middle]
        if len(low) < 3 or not len(high):  # One or two low scores are no mode.
            break
        middle = float(low.mean() + high.mean()) / 2
        gap = float(high.mean() - low.mean())
        variance_between = len(low) * len(high) / len(scores) ** 2 * gap**2
        explained = variance_between / float(scores.var(correction=0))
    return middle, explained


def _clear_level(target: Tensor, weights: Tensor) -> Tensor:
    best, _, _ = best_two(target, weights)
    return best.quantile(_CLEAR_QUANTILE).clamp_min(_LEAST_LEVEL)


def _valley_shift(relative: Tensor) -> float:
    """Zero unless the scores clearly have two modes, or are nearly all so alike that a lone low one stands out."""
    middle, explained = two_modes(relative.clamp(0, 1.1), start=0.5)
    bimodality = min(1, max(0, (explained - _FLAT) / (_BIMODAL - _FLAT)))
    to_the_middle = bimodality * (middle - _USUAL_VALLEY)

    decile, median = relative.quantile(relative.new_tensor([0.1, 0.5])).tolist()
    to_the_fence = median - _FENCE * (median - decile) - _USUAL_VALLEY
    return max(to_the_middle, to_the_fence) if to_the_fence > 0 else to_the_middle
