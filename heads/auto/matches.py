"""How well an image matches each class, measured against the target's own best matches."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ..core.linear import best_two
from .settings import AutoSettings

_CLEAR = 0.97  # The quantile of the best scores that a clear known image reaches, even where most are unknown.
_FLAT, _BIMODAL = 0.7, 0.85  # The shares of the variance that two modes explain in evenly spread and in split scores.
_USUAL_VALLEY = 0.4
_FENCE = 4  # Times the way from the median score down to the first decile. No known image lies further down.
_CORE = 4  # A class's core is its best-scoring images: one in this many of an equal share of the target.
_ROUNDS = 10  # Two means on a line settle within these.
_LEAST_LEVEL = 0.02  # No score is taken relative to less, which would only magnify noise.


@dataclass(frozen=True)
class Matches:
    """Weights are (dimension, classes). `plain` come from the source alone, and `adapted` from both domains.

    `cores` holds the mean plain score of each class's best matches. `levels` holds what a clear image scores with
    either weights, how far above its usual place the valley between two modes of the relative scores lies, and how
    widely those scores spread.
    """

    plain: Tensor
    adapted: Tensor
    cores: Tensor
    levels: Tensor

    @classmethod
    def fit(cls, plain: Tensor, target: Tensor, settings: AutoSettings) -> "Matches":
        """`target` is the smoothed images at unit length."""
        clear = _clear_level(target, plain)
        adapted = plain
        size = core_size(len(target), plain.shape[1])
        cores, members = best_rows(plain, target, size)
        cores = cores.clamp_min(0)
        if settings.anchoring:
            # A class's best matches show where the shift has taken it, as far as they match at all.
            adapted = plain + cores * normalize(embedding_bag(members, target), dim=1).T
        # Some classes suffer more from the shift than others. Lifting them all the way would lift absent ones too.
        reached = best_rows(adapted, target, size)[0] / _clear_level(target, adapted)
        adapted = adapted / reached.clamp_min(_LEAST_LEVEL) ** settings.lift
        adapted = adapted * clear / _clear_level(target, adapted)
        relative = best_two(target, adapted)[0] / clear
        levels = [float(clear), _valley(relative), float(relative.std(correction=0))]
        return cls(plain, adapted, cores, clear.new_tensor(levels))

    @property
    def clear_level(self) -> float:
        return float(self.levels[0])

    def measure(self, images: Tensor, by_name: Tensor | float = 0) -> tuple[Tensor, Tensor]:
        """The (images, classes) scores with what names add, and (images, 3): the first of the gates' EVIDENCE."""
        fits = images @ self.adapted
        (clear, valley) = self.levels[:2]
        closest = (fits + by_name).argmax(1)
        best = fits.gather(1, closest[:, None])[:, 0]
        plain = (images * self.plain.T[closest]).sum(1)
        return fits + by_name, torch.stack([best / clear - valley, plain, self.cores[closest]], 1)


def _valley(relative: Tensor) -> float:
    """Nought unless the scores clearly have two modes, or are nearly all so alike that a lone low one stands out."""
    middle, explained = two_modes(relative.clamp(0, 1.1), 0.5)
    valley = min(1, max(0, (explained - _FLAT) / (_BIMODAL - _FLAT))) * (middle - _USUAL_VALLEY)
    decile, median = relative.quantile(relative.new_tensor([0.1, 0.5])).tolist()
    fence = median - _FENCE * (median - decile) - _USUAL_VALLEY
    return max(valley, fence) if fence > 0 else valley


def _clear_level(target: Tensor, weights: Tensor) -> Tensor:
    return best_two(target, weights)[0].quantile(_CLEAR).clamp_min(_LEAST_LEVEL)


def core_size(images: int, classes: int) -> int:
    return min(images, max(3, images // (_CORE * classes)))


def best_rows(weights: Tensor, target: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """For each class, its best-scoring rows' mean score (classes,), and those rows (classes, size)."""
    tops = [(part @ target.T).topk(size) for part in weights.T.split(32)]
    return torch.cat([top.values.mean(1) for top in tops]), torch.cat([top.indices for top in tops])


def two_modes(best: Tensor, start: float) -> tuple[float, float]:
    """Two-means on the scores: the point midway between the means, and the share of the variance that they explain."""
    middle = start
    explained = 0.0
    for _ in range(_ROUNDS):
        low = best[best < middle]
        high = best[best >= middle]
        if len(low) < 3 or not len(high):
            break
        middle = float(low.mean() + high.mean()) / 2
        gap = float(high.mean() - low.mean())
        explained = len(low) * len(high) / len(best) ** 2 * gap**2 / float(best.var(correction=0))
    return middle, explained
