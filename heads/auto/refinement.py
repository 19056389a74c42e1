"""Carry a source classifier's classes over to where they lie in the target."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ..core.linear import best_two

_CLEAR = 0.95  # This quantile of the best scores is what a clear member of a class reaches.
_CORE = 4  # A class's core is its best-scoring images: one in this many of an equal share of the target.
_STRONGEST = 1.2  # Of the clear level. A stronger class is lowered no further.
_WEAKEST = 0.6  # Of the clear level. A weaker class may well be absent, so it is lifted no further.


def clear_level(best: Tensor) -> float:
    return max(1e-6, float(best.quantile(_CLEAR)))


def core_size(images: int, classes: int) -> int:
    return min(images, max(3, images // (_CORE * classes)))


def refine_in_target(weights: Tensor, target: Tensor) -> Tensor:
    """New (dimension, classes) weights for unit-length target rows, with the same clear level.

    Each class gains the direction of its core, as far as the core is convincing. Then classes whose cores score
    lower than others are lifted, the more so the wider the shift: some classes suffer more from it than others do.
    """
    size = core_size(len(target), weights.shape[1])
    clear = clear_level(best_two(target, weights)[0])
    levels, members = best_rows(weights, target, size)
    weights = weights + levels.clamp(0, clear) * normalize(embedding_bag(members, target), dim=1).T
    relative = best_rows(weights, target, size)[0] / clear_level(best_two(target, weights)[0])
    weights = weights / relative.clamp(_WEAKEST, _STRONGEST) ** (1 - clear)
    return weights * clear / clear_level(best_two(target, weights)[0])


def best_rows(weights: Tensor, target: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """For each class, its best-scoring rows' mean score (classes,), and those rows (classes, size)."""
    tops = [(part @ target.T).topk(size) for part in weights.T.split(32)]
    return torch.cat([top.values.mean(1) for top in tops]), torch.cat([top.indices for top in tops])
