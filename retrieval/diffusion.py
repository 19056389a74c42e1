"""Smoothing values over a sparse nearest-neighbour graph."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .search import Search

ONE_WAY = 0.25  # The weight of a link that only one of its ends would choose. Such links often cross classes.
_ROUNDS = 10


class Graph:
    """The symmetrised graph of unit-length rows' `k` nearest neighbours, weighted by cosine; each row sums to one."""

    def __init__(self, rows: Tensor, k: int, search: Search) -> None:
        cosines, found = search.graph(rows, k)
        numbers = torch.arange(len(rows), device=rows.device)
        parts = zip(found.split(16384), numbers.split(16384), strict=True)
        mutual = torch.cat([(found[part] == own[:, None, None]).any(2) for part, own in parts])
        # Every link is listed in both directions, so a mutual one is listed twice in each.
        weights = (cosines.clamp_min(1e-6) * torch.where(mutual, 0.5, ONE_WAY)).flatten().repeat(2)
        choosers, chosen = numbers.repeat_interleave(found.shape[1]), found.flatten()
        ends, order = torch.cat([choosers, chosen]).sort(stable=True)
        self._members, weights = torch.cat([chosen, choosers])[order], weights[order]
        self._starts = pad(torch.bincount(ends, minlength=len(rows)).cumsum(0), (1, 0))
        self._weights = weights / self._sum(rows.new_ones(len(rows), 1), weights)[ends, 0]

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
