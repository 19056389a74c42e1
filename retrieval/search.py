"""Nearest rows by inner product, from FAISS or from torch. Nothing here is queries × rows in size."""

import importlib
import importlib.util
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

# From so many rows on, a search on a CPU is approximate. `scripts/benchmark.py search` measures where it pays.
APPROXIMATE_ABOVE = 10_000  # For a graph, or for very many queries.
INDEXED_ABOVE = 100_000  # For any queries. With fewer rows, building an index costs more than it saves most users.

# An inverted file sorts the rows into cells, and compares a query with the rows of a few cells, which it probes.
_CELLS_PER_ROOT = 2  # With about the root of the rows as cells, choosing cells costs as much as reading them.
_LEAST_CELL = 16  # Rows in an average cell.
_TRAINING_ROWS_PER_CELL = 64  # A quarter of FAISS's default, for a quicker start.
_GRAPH_PROBES = 16  # A graph can do with few: its smoothing hides a miss.
_MANY_PROBES = 24  # For very many rows, where nearly every neighbour is then found.
_FEW_PROBES = 8  # For very many queries. Twice as many would change a third fewer predictions, in twice the time.
_QUERIES_AT_ONCE = 16384  # FAISS takes a copy of these.

FAISS_GPU_MAX_K = 2048  # Above this, FAISS aborts the process.
_FAISS_GPU_GENERATIONS = range(7, 10)  # Its wheel has no kernels for other compute capabilities, and aborts there.

# The inner products that torch holds at once take 16 MB on a CPU, and 512 MB on a GPU.
_CPU_PRODUCTS = 1 << 22
_GPU_PRODUCTS = 1 << 27


class InvertedFile:
    """FAISS's approximate index over some rows, for about `k` neighbours. No query's answer depends on another."""

    def __init__(self, rows: Tensor, k: int, faiss: Any, probes: int) -> None:
        self.rows = rows
        data = rows.detach().float().cpu().contiguous().numpy()
        count, dimension = data.shape
        most_cells = count // max(_LEAST_CELL, k // 4)  # So that a few cells hold k rows.
        cells = max(1, min(round(_CELLS_PER_ROOT * math.sqrt(count)), most_cells))

        self._centres = faiss.IndexFlatIP(dimension)
        index = faiss.IndexIVFFlat(self._centres, dimension, cells, faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid = 1
        index.cp.max_points_per_centroid = _TRAINING_ROWS_PER_CELL
        index.train(data)
        index.add(data)
        index.nprobe = probes
        # Near-duplicates all fall in one cell. A bound on the rows compared keeps the cost linear.
        index.max_codes = 4 * probes * count // cells + k
        self._index = index

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As `Search.nearest`, with -1 where the probed cells hold too few rows."""
        data = queries.detach().float().cpu().contiguous().numpy()
        values = torch.empty(len(data), k)
        neighbours = torch.empty(len(data), k, dtype=torch.long)
        # Queries from one cell read the same cells, which then stay in the processor's cache.
        _, own_cell = self._centres.search(data, 1)
        by_cell = torch.from_numpy(own_cell[:, 0]).argsort(stable=True)
        for block in by_cell.split(_QUERIES_AT_ONCE):
            found_values, found_rows = self._index.search(data[block.numpy()], k)
            values[block] = torch.from_numpy(found_values)
            neighbours[block] = torch.from_numpy(found_rows)
        return values.to(queries.device), neighbours.to(queries.device)


class Search:
    """Chooses how to search, and records in `used` what really ran.

    `backend` is auto, faiss or torch; `mode` is auto, exact or approximate.
    """

    _index: InvertedFile | None = None  # Of the rows that `among` last searched.

    def __init__(self, backend: str = "auto", mode: str = "auto", device: torch.device | str = "cpu") -> None:
        self.backend = backend
        self.mode = mode
        self.device = torch.device(device)
        self.used: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """The module and the index are not copied, and are made again when they are needed."""
        return {name: value for name, value in vars(self).items() if name not in ("faiss", "_index")}

    @cached_property
    def faiss(self) -> Any:
        """The FAISS module, or None if torch is to do the work. Off Linux, their two OpenMP runtimes crash."""
        usable = sys.platform == "linux" and importlib.util.find_spec("faiss") is not None
        if self.backend == "torch" or (self.backend == "auto" and not usable):
            return None
        faiss = importlib.import_module("faiss")
        faiss.omp_set_num_threads(torch.get_num_threads())
        faiss.cvar.distance_compute_blas_threshold = 0  # One code path, and the quicker one, for few queries.
        if self.device.type != "cuda":
            return faiss
        if not faiss.get_num_gpus():
            return None if self.backend == "auto" else faiss  # torch on the GPU is far quicker than FAISS on the CPU.
        generation, _ = torch.cuda.get_device_capability(self.device)
        return faiss if generation in _FAISS_GPU_GENERATIONS else None

    @property
    def faiss_on_gpu(self) -> bool:
        return self.faiss is not None and self.device.type == "cuda" and self.faiss.get_num_gpus() > 0

    @contextmanager
    def on_card(self) -> Iterator[tuple[Any, int]]:
        """FAISS's resources and the card's number. FAISS takes the stream of torch's current card, so that is set."""
        card = torch.cuda.current_device() if self.device.index is None else self.device.index
        self.used.add("faiss-gpu")
        with torch.cuda.device(card):
            try:
                yield _gpu_resources(self.faiss, card), card
            except RuntimeError as error:  # FAISS has no type for it.
                if "alloc fail" in str(error) or "out of memory" in str(error):
                    raise torch.OutOfMemoryError(str(error)) from None
                raise

    def nearest(self, queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Exact search: (queries, min(k, rows)) inner products, largest first, and their row numbers."""
        k = min(k, len(rows))  # FAISS would pad with -1.
        queries = queries.detach().float().contiguous()
        rows = rows.detach().float().contiguous()
        is_empty = not k or not len(queries)
        if is_empty or self.faiss is None or (self.faiss_on_gpu and k > FAISS_GPU_MAX_K):
            self.used.add("torch")
            return _nearest_by_torch(queries, rows, k)

        metric = self.faiss.METRIC_INNER_PRODUCT
        if self.faiss_on_gpu:
            with self.on_card() as (resources, card):
                return self.faiss.knn_gpu(resources, queries, rows, k, metric=metric, device=card)
        self.used.add("faiss-cpu")
        values, neighbours = self.faiss.knn(queries.cpu().numpy(), rows.cpu().numpy(), k, metric=metric)
        return torch.from_numpy(values).to(rows.device), torch.from_numpy(neighbours).to(rows.device)

    def graph(self, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Each row's min(k, rows - 1) nearest other rows, as from `nearest`. Approximate for many rows on a CPU."""
        k = min(k, len(rows) - 1)
        is_large = len(rows) > APPROXIMATE_ABOVE and self.device.type == "cpu"
        approximate = self.mode == "approximate" or (self.mode == "auto" and is_large)
        if approximate and self.faiss is not None:
            index = InvertedFile(rows, k + 1, self.faiss, _GRAPH_PROBES)
            values, neighbours = self._approximate(rows, index, k + 1)
        else:
            values, neighbours = self.nearest(rows, rows, k + 1)

        dropped = neighbours == torch.arange(len(rows), device=rows.device)[:, None]
        dropped[:, -1] |= ~dropped.any(1)  # Among many equal rows, a row need not find itself. Its last one goes then.
        return values[~dropped].view(len(rows), k), neighbours[~dropped].view(len(rows), k)

    def among(self, queries: Tensor, rows: Tensor, k: int, in_all: int = 0) -> tuple[Tensor, Tensor]:
        """As `nearest`, for rows that are searched again and again, by so many queries `in_all`.

        On a CPU it is approximate among very many rows, and among many if there will be very many queries.
        """
        most_exact = APPROXIMATE_ABOVE if in_all > INDEXED_ABOVE else INDEXED_ABOVE
        worth_an_index = len(rows) > most_exact and k > 0 and self.device.type == "cpu"
        if self.mode == "exact" or not worth_an_index or self.faiss is None:
            return self.nearest(queries, rows, k)
        if self._index is None or self._index.rows is not rows:
            probes = _MANY_PROBES if len(rows) > INDEXED_ABOVE else _FEW_PROBES
            self._index = InvertedFile(rows, k, self.faiss, probes)
        return self._approximate(queries, self._index, k)

    def _approximate(self, queries: Tensor, index: InvertedFile, k: int) -> tuple[Tensor, Tensor]:
        """Search the index. A query for which it finds fewer than k rows is searched exactly."""
        self.used.add("faiss-ivf")
        values, neighbours = index.nearest(queries, k)
        too_few = neighbours[:, -1] < 0
        if too_few.any():
            values[too_few], neighbours[too_few] = self.nearest(queries[too_few], index.rows, k)
        return values, neighbours


@cache
def _gpu_resources(faiss: Any, card: int) -> Any:
    """One set for each card, since a set holds 512 MB and a sweep has dozens of searches."""
    importlib.import_module("faiss.contrib.torch_utils")  # Lets knn_gpu take tensors, on torch's stream.
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(256 << 20)
    return resources


def _nearest_by_torch(queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values = queries.new_empty(len(queries), k)
    neighbours = torch.empty(len(queries), k, dtype=torch.long, device=queries.device)
    step = _queries_per_product(rows)
    for start in range(0, len(queries), step):
        block = slice(start, start + step)
        values[block], neighbours[block] = (queries[block] @ rows.T).topk(k)
    return values, neighbours


def _queries_per_product(rows: Tensor) -> int:
    """How many queries torch compares with these rows at once: as many as fit, but enough for a matrix product."""
    count = max(1, len(rows))
    if rows.is_cuda:
        return max(16, min(4096, _GPU_PRODUCTS // count))
    return max(16, min(512, count // 2, _CPU_PRODUCTS // count))
