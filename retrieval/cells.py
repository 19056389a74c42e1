"""Approximate search: the rows are split into cells, and only the cells nearest to a query are searched."""

import math
from typing import Any

import torch
from torch import Tensor

# Cells over the root of the rows, and how many are searched. A graph can do with few: its smoothing hides a miss.
_DENSITY, _PROBES = 2, 16


class Cells:
    """FAISS's inverted file over some rows, for about `k` neighbours. No query's answer depends on another."""

    def __init__(self, rows: Tensor, k: int, faiss: Any, probes: int = _PROBES) -> None:
        self.rows, data = rows, rows.detach().float().cpu().contiguous().numpy()
        cells = max(1, min(round(_DENSITY * math.sqrt(len(data))), len(data) // max(16, k // 4)))
        self._centres = faiss.IndexFlatIP(data.shape[1])
        self._index = index = faiss.IndexIVFFlat(self._centres, data.shape[1], cells, faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, 64
        index.train(data)
        index.add(data)
        index.nprobe = probes
        # Near-duplicates all fall in one cell. A bound on the rows compared keeps the cost linear.
        index.max_codes = 4 * probes * len(data) // cells + k

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As `Search.nearest`, with -1 where the cells hold too few rows."""
        data = queries.detach().float().cpu().contiguous().numpy()
        values, found = torch.empty(len(data), k), torch.empty(len(data), k, dtype=torch.long)
        # Queries from one cell read the same cells, which then stay in the processor's cache.
        for part in torch.from_numpy(self._centres.search(data, 1)[1][:, 0]).argsort(stable=True).split(16384):
            values[part], found[part] = map(torch.from_numpy, self._index.search(data[part.numpy()], k))
        return values.to(queries.device), found.to(queries.device)
