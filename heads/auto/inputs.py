"""From one or more backbones' features to the rows that the default head compares."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from ..core.features import Parts
from .space import Sample


@dataclass(frozen=True)
class Inputs:
    """A piece is one backbone's final or middle features. Its row of `pieces` is its first column, the column after
    its last, whether to take roots, and its weight.

    `usual` is the target's mean row. It stands in where a new image has no middle features.
    """

    pieces: Tensor
    usual: Tensor

    @classmethod
    def fit(cls, sample: Sample, parts: Parts, middle: float) -> "Inputs":
        """Every backbone varies as much as another. Its middle features vary `middle` times as much as its final."""
        shares = [(final, 1 / (1 + middle**2) ** 0.5 if own else 1) for final, own in parts]
        shares += [(own, middle / (1 + middle**2) ** 0.5) for _, own in parts if own]
        spans = pairwise(accumulate((width for width, _ in shares), initial=0))
        pieces, usual = [], []
        for (start, stop), (_, share) in zip(spans, shares, strict=True):
            domains = sample.source[:, start:stop], sample.target[:, start:stop]
            # After a ReLU, a few large features would outweigh all the others.
            rooted = all(bool(rows.min() >= 0) for rows in domains)
            means = [_unit(rows, rooted).mean(0) for rows in domains]
            weight = share / max(1e-6, sum(1 - float(mean.square().sum()) for mean in means)) ** 0.5
            pieces.append([start, stop, rooted, weight])
            usual.append(weight * means[1])
        return cls(sample.source.new_tensor(pieces), torch.cat(usual))

    def __call__(self, features: Tensor) -> Tensor:
        pieces = [
            _unit(features[..., int(start) : int(stop)], rooted, weight)
            if stop <= features.shape[-1]
            else self.usual[int(start) : int(stop)].expand(*features.shape[:-1], -1)
            for start, stop, rooted, weight in self.pieces.tolist()
        ]
        return torch.cat(pieces, -1) if len(pieces) > 1 else pieces[0]


def _unit(rows: Tensor, rooted: bool, length: float = 1.0) -> Tensor:
    """In as few passes as can be, since every feature of a large target goes through here."""
    if not rooted:
        return rows * (length / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-12))
    rows = rows.clamp_min(0)
    return rows.mul_(length**2 / rows.sum(-1, keepdim=True).clamp_min(1e-24)).sqrt_()
