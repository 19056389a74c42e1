"""Approximate search for many queries at once: each cell meets all the queries that are near it in one product.

FAISS's inverted file compares one query with one row at a time, and so cannot use a matrix product.
"""

import math
from typing import Any

import torch
from torch import Tensor

_DENSITY, _PROBES = 3, 64  # Cells over the root of the rows, and how many of them a query searches.
_FIRST = 4  # These are searched before the others, few of which then hold anything nearer.
_LARGEST = 16  # Of a mean cell. Near-duplicates all fall in one, so a bound on its rows keeps the cost linear.
_QUERIES, _BLOCK = 1 << 16, 2048


class CellScan:
    """Some rows on the CPU, in cells that FAISS's K-means finds. No query's answer depends on another."""

    def __init__(self, rows: Tensor, faiss: Any) -> None:
        self.rows, count = rows, max(1, min(round(_DENSITY * math.sqrt(len(rows))), len(rows) // 16))
        sizes = {"min_points_per_centroid": 1, "max_points_per_centroid": 40}
        clustering = faiss.Kmeans(rows.shape[1], count, niter=10, spherical=True, **sizes)
        clustering.train(rows.contiguous().numpy())
        self._centres = torch.from_numpy(clustering.centroids)
        self._members = [own[: _LARGEST * len(rows) // count] for own in _by_cell(self._near(rows, 1), count)]

    def _near(self, queries: Tensor, count: int) -> Tensor:
        count = min(count, len(self._centres))
        return torch.cat([(part @ self._centres.T).topk(count).indices for part in queries.split(_BLOCK)])

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As `Search.nearest`, with -1 where the cells hold too few rows."""
        values, found = queries.new_full((len(queries), k), -torch.inf), torch.full((len(queries), k), -1)
        for part, best, places in zip(*(table.split(_QUERIES) for table in (queries, values, found)), strict=True):
            for probed in self._near(part, _PROBES).tensor_split([_FIRST], dim=1):
                for members, asking in zip(self._members, _by_cell(probed, len(self._members)), strict=True):
                    for some in asking.split(_BLOCK) if len(members) and len(asking) else ():
                        self._improve(part, best, places, some, members)
        return values, found

    def _improve(self, queries: Tensor, values: Tensor, found: Tensor, asking: Tensor, members: Tensor) -> None:
        products = queries.index_select(0, asking) @ self.rows.index_select(0, members).T
        gaining = (products.amax(1) > values[:, -1].index_select(0, asking)).nonzero()[:, 0]
        if not len(gaining):
            return
        asking, k = asking[gaining], values.shape[1]
        best, places = torch.cat([values.index_select(0, asking), products.index_select(0, gaining)], 1).topk(k)
        earlier = found.index_select(0, asking).gather(1, places.clamp_max(k - 1))
        values.index_copy_(0, asking, best)
        found.index_copy_(0, asking, torch.where(places < k, earlier, members[(places - k).clamp_min(0)]))


def _by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each cell, the rows of the table `cells` that name it."""
    rows = cells.flatten().int().argsort(stable=True) // max(1, cells.shape[1])
    return rows.split(torch.bincount(cells.flatten(), minlength=count).tolist())
