"""From a backbone's features to the rows that the default rule compares."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .space import Sample


@dataclass(frozen=True)
class Inputs:
    """`sizes` holds the number of final features, whether to take roots, and the weight of the middle features.

    `usual_middle` is the target's mean, and is empty without middle features. It stands in where a new image has none.
    """

    sizes: Tensor
    usual_middle: Tensor

    @classmethod
    def fit(cls, sample: Sample, middle: int, weight: float) -> "Inputs":
        """The middle features are scaled to vary `weight` times as much as the final ones."""
        domains, dimension = (sample.source, sample.target), sample.source.shape[1] - middle
        # After a ReLU, a few large features would outweigh all the others.
        rooted = all(bool(rows.min() >= 0) for rows in domains)
        if not middle:
            return cls(sample.source.new_tensor([dimension, rooted, 0]), sample.source.new_empty(0))
        final, earlier = (
            [_unit(rows[:, columns], rooted) for rows in domains]
            for columns in (slice(dimension), slice(dimension, None))
        )
        weight *= (_variance(final) / _variance(earlier)) ** 0.5
        return cls(sample.source.new_tensor([dimension, rooted, weight]), weight * earlier[1].mean(0))

    def __call__(self, features: Tensor) -> Tensor:
        dimension, rooted, weight = self.sizes.tolist()
        final, middle = _unit(features[..., : int(dimension)], rooted), features[..., int(dimension) :]
        if not len(self.usual_middle):
            return final
        if not middle.shape[-1]:
            return torch.cat([final, self.usual_middle.expand(*final.shape[:-1], -1)], -1)
        return torch.cat([final, _unit(middle, rooted).mul_(weight)], -1)


def _unit(rows: Tensor, rooted: bool) -> Tensor:
    return normalize(rows.clamp_min(0).sqrt_() if rooted else rows, dim=-1)


def _variance(domains: list[Tensor]) -> float:
    """Of unit-length rows, summed over the domains."""
    return max(1e-6, sum(1 - float(rows.mean(0).square().sum()) for rows in domains))
