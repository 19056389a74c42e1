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

# Cells over the root of the rows, and how many are searched. A graph can do with few: its smoothing hides a miss.
_DENSITY = 2
_PROBES = 16
APPROXIMATE_ABOVE = 10_000  # Rows. docs/performance.md has the measurement.
INDEXED_ABOVE = 100_000  # Rows. With fewer, building an index costs more than it saves most users.
_MANY_PROBES = 24  # For very many rows, where nearly every neighbour is then found.
_FEW_PROBES = 8  # For very many queries. Twice as many would change a third fewer predictions, in twice the time.
FAISS_GPU_MAX_K = 2048  # Above this, FAISS aborts the process.
_FAISS_GPU_GENERATIONS = range(7, 10)  # Its wheel has no kernels for other compute capabilities, and aborts there.
_BLOCK_VALUES = 1 << 22


class Cells:
    """FAISS's inverted file over some rows, for about `k` neighbours. No query's answer depends on another."""

    def __init__(self, rows: Tensor, k: int, faiss: Any, probes: int = _PROBES) -> None:
        self.rows = rows
        data = rows.detach().float().cpu().contiguous().numpy()
        cells = max(1, min(round(_DENSITY * math.sqrt(len(data))), len(data) // max(16, k // 4)))
        self._centres = faiss.IndexFlatIP(data.shape[1])
        self._index = index = faiss.IndexIVFFlat(self._centres, data.shape[1], cells, faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid = 1
        index.cp.max_points_per_centroid = 64
        index.train(data)
        index.add(data)
        index.nprobe = probes
        # Near-duplicates all fall in one cell. A bound on the rows compared keeps the cost linear.
        index.max_codes = 4 * probes * len(data) // cells + k

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As `Search.nearest`, with -1 where the cells hold too few rows."""
        data = queries.detach().float().cpu().contiguous().numpy()
        values = torch.empty(len(data), k)
        neighbours = torch.empty(len(data), k, dtype=torch.long)
        # Queries from one cell read the same cells, which then stay in the processor's cache.
        for part in torch.from_numpy(self._centres.search(data, 1)[1][:, 0]).argsort(stable=True).split(16384):
            values[part], neighbours[part] = map(torch.from_numpy, self._index.search(data[part.numpy()], k))
        return values.to(queries.device), neighbours.to(queries.device)


class Search:
    """Chooses how to search, and records in `used` what really ran.

    `backend` is auto, faiss or torch; `mode` is auto, exact or approximate.
    """

    _cells: Cells | None = None

    def __init__(self, backend: str = "auto", mode: str = "auto", device: torch.device | str = "cpu") -> None:
        self.backend = backend
        self.mode = mode
        self.device = torch.device(device)
        self.used: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """The module and the index are not copied, and are made again when they are needed."""
        return {name: value for name, value in vars(self).items() if name not in ("faiss", "_cells")}

    @cached_property
    def faiss(self) -> Any:
        """The FAISS module, or None if torch is to do the work. Off Linux, their two OpenMP runtimes crash."""
        usable = sys.platform == "linux" and importlib.util.find_spec("faiss") is not None
        if self.backend == "torch" or (self.backend == "auto" and not usable):
            return None
        faiss = importlib.import_module("faiss")
        faiss.omp_set_num_threads(torch.get_num_threads())
        faiss.cvar.distance_compute_blas_threshold = 0  # One code path, and the quicker one, for few queries.
        if self.device.type == "cuda" and self.backend == "auto" and faiss.get_num_gpus() == 0:
            return None  # torch on the GPU is far quicker than FAISS on the CPU.
        if self.device.type == "cuda" and faiss.get_num_gpus():
            return faiss if torch.cuda.get_device_capability(self.device)[0] in _FAISS_GPU_GENERATIONS else None
        return faiss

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
        if not k or not len(queries) or self.faiss is None or (self.faiss_on_gpu and k > FAISS_GPU_MAX_K):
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
        large = self.mode == "auto" and len(rows) > APPROXIMATE_ABOVE and self.device.type == "cpu"
        if (large or self.mode == "approximate") and self.faiss is not None:
            self.used.add("faiss-ivf")
            values, neighbours = self._approximate(rows, Cells(rows, k + 1, self.faiss), k + 1)
        else:
            values, neighbours = self.nearest(rows, rows, k + 1)
        itself = neighbours == torch.arange(len(rows), device=rows.device)[:, None]
        itself[:, -1] |= ~itself.any(1)  # Among many equal rows, a row need not find itself.
        return values[~itself].view(len(rows), k), neighbours[~itself].view(len(rows), k)

    def among(self, queries: Tensor, rows: Tensor, k: int, in_all: int = 0) -> tuple[Tensor, Tensor]:
        """As `nearest`, for rows that are searched again and again. On a CPU it is approximate among very many rows,
        and among many if there will be very many queries `in_all`.
        """
        few = len(rows) <= (APPROXIMATE_ABOVE if in_all > INDEXED_ABOVE else INDEXED_ABOVE) or not k
        if self.mode == "exact" or few or self.device.type != "cpu" or self.faiss is None:
            return self.nearest(queries, rows, k)
        if self._cells is None or self._cells.rows is not rows:
            self._cells = Cells(rows, k, self.faiss, _MANY_PROBES if len(rows) > INDEXED_ABOVE else _FEW_PROBES)
        self.used.add("faiss-ivf")
        return self._approximate(queries, self._cells, k)

    def _approximate(self, queries: Tensor, cells: Cells, k: int) -> tuple[Tensor, Tensor]:
        values, neighbours = cells.nearest(queries, k)
        if (short := neighbours[:, -1] < 0).any():
            values[short], neighbours[short] = self.nearest(queries[short], cells.rows, k)
        return values, neighbours


@cache
def _gpu_resources(faiss: Any, card: int) -> Any:
    """One set for each card, since a set holds 512 MB and a sweep has dozens of searches."""
    importlib.import_module("faiss.contrib.torch_utils")  # Lets knn_gpu take tensors, on torch's stream.
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(256 << 20)
    return resources


def _nearest_by_torch(queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    budget = _BLOCK_VALUES * (32 if rows.is_cuda else 1)
    values = queries.new_empty(len(queries), k)
    neighbours = torch.empty(len(queries), k, dtype=torch.long, device=queries.device)
    step = max(16, min(512, len(rows) // 2) if not rows.is_cuda else 4096)
    step = max(16, min(step, budget // max(1, len(rows))))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        values[part], neighbours[part] = (queries[part] @ rows.T).topk(k)
    return values, neighbours
