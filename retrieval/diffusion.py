"""Smoothing values over a sparse nearest-neighbour graph."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

ONE_WAY = 0.25  # The weight of a link that only one of its ends would choose. Such links often cross classes.
_ROUNDS = 10  # Values spread over so many links. Each round costs one pass over the graph.
_BLOCK = 16384  # Rows whose links are compared at once, which bounds the memory.


class Graph:
    """The symmetrised graph of the nearest neighbours that `Search.graph` found. Each row's weights sum to one.

    `affinities` weigh the (rows, k) links, and `self_weight` is the weight of a link from each row to itself.
    """

    def __init__(self, affinities: Tensor, neighbours: Tensor, self_weight: float = 0) -> None:
        count, k = neighbours.shape
        numbers = torch.arange(count, device=neighbours.device)
        choosers = numbers.repeat_interleave(k)
        chosen = neighbours.flatten()
        loops = numbers if self_weight else numbers[:0]

        # Every link is listed in both directions, so a mutual one is listed twice in each, at half its weight.
        link_weights = affinities.clamp_min(1e-6) * torch.where(_is_mutual(neighbours, numbers), 0.5, ONE_WAY)
        weights = pad(link_weights.flatten().repeat(2), (0, len(loops)), value=self_weight)
        rows = torch.cat([choosers, chosen, loops])
        columns = torch.cat([chosen, choosers, loops])

        # Compressed sparse rows: row j is linked to `_columns[_starts[j] : _starts[j + 1]]`.
        rows, order = rows.sort(stable=True)
        weights = weights[order]
        self._columns = columns[order]
        self._starts = pad(torch.bincount(rows, minlength=count).cumsum(0), (1, 0))
        degrees = self._sum_over_links(weights.new_ones(count, 1), weights)
        self._weights = weights / degrees[rows, 0]

    def smooth(self, values: Tensor, share: float) -> Tensor:
        """Iterate z ← share · P z + (1 - share) · values, on (rows, dimension) values."""
        if not share or not len(self._columns):
            return values
        smoothed = values
        for _ in range(_ROUNDS):
            smoothed = self._sum_over_links(smoothed, self._weights).lerp_(values, 1 - share)
        return smoothed

    def _sum_over_links(self, values: Tensor, weights: Tensor) -> Tensor:
        return embedding_bag(
            self._columns, values, self._starts, mode="sum", per_sample_weights=weights, include_last_offset=True
        )


def _is_mutual(neighbours: Tensor, numbers: Tensor) -> Tensor:
    """(rows, k): whether each row is also among the neighbours of its neighbour. `numbers` counts the rows."""
    blocks = zip(neighbours.split(_BLOCK), numbers.split(_BLOCK), strict=True)
    return torch.cat([(neighbours[chosen] == choosers[:, None, None]).any(2) for chosen, choosers in blocks])
