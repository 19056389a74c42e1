"""Smoothing values over a sparse nearest-neighbour graph."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

ONE_WAY = 0.25  # The weight of a link that only one of its ends would choose. Such links often cross classes.
_ROUNDS = 10


class Graph:
    """The symmetrised graph of the nearest neighbours that `Search.graph` found. Each row's weights sum to one.

    `affinities` weigh the (rows, k) links, and `self_weight` is the weight of a link from each row to itself.
    """

    def __init__(self, affinities: Tensor, neighbours: Tensor, self_weight: float = 0) -> None:
        numbers = torch.arange(len(neighbours), device=neighbours.device)
        parts = zip(neighbours.split(16384), numbers.split(16384), strict=True)
        mutual = torch.cat([(neighbours[part] == rows[:, None, None]).any(2) for part, rows in parts])
        # Every link is listed in both directions, so a mutual one is listed twice in each.
        weights = (affinities.clamp_min(1e-6) * torch.where(mutual, 0.5, ONE_WAY)).flatten().repeat(2)
        choosers = numbers.repeat_interleave(neighbours.shape[1])
        chosen = neighbours.flatten()
        loops = numbers if self_weight else numbers[:0]
        ends, order = torch.cat([choosers, chosen, loops]).sort(stable=True)
        self._members = torch.cat([chosen, choosers, loops])[order]
        weights = pad(weights, (0, len(loops)), value=self_weight)[order]
        self._starts = pad(torch.bincount(ends, minlength=len(neighbours)).cumsum(0), (1, 0))
        self._weights = weights / self._sum(weights.new_ones(len(neighbours), 1), weights)[ends, 0]

    def _sum(self, values: Tensor, weights: Tensor) -> Tensor:
        return embedding_bag(
            self._members, values, self._starts, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def smooth(self, values: Tensor, share: float) -> Tensor:
        """Iterate z ← share · P z + (1 - share) · values, on (rows, dimension) values."""
        smoothed = values
        for _ in range(_ROUNDS if share and len(self._members) else 0):
            smoothed = self._sum(smoothed, self._weights).lerp_(values, 1 - share)
        return smoothed
