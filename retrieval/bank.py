"""The memory bank: one unit-length row per target image, for each run of a stack."""

import torch
from torch import Tensor
from torch.nn import functional

from .neighbourhoods import Neighbourhoods, PackedSets
from .search import Search


class MemoryBank:
    """`rows` is (runs, images, dimension). It stays a tensor, because FAISS's GPU indexes cannot update a row."""

    def __init__(self, features: Tensor, dtype: torch.dtype = torch.float32) -> None:
        self.rows = torch.stack([functional.normalize(of_a_run, dim=-1).to(dtype) for of_a_run in features.detach()])
        self.snapshots: dict[int, Neighbourhoods | PackedSets] = {}

    def write(self, images: Tensor, features: Tensor) -> None:
        """Overwrite the rows of (runs, batch) images, with no momentum."""
        runs, count, dimension = self.rows.shape
        places = images + count * torch.arange(runs, device=images.device)[:, None]
        written = functional.normalize(features.detach().float(), dim=-1).to(self.rows.dtype)
        self.rows.view(-1, dimension).index_copy_(0, places.flatten(), written.flatten(0, 1))

    def cosines(self, run: int, images: Tensor, features: Tensor) -> Tensor:
        """(batch, images) cosines of one run's live features with its bank. An image's own row counts as -1."""
        queries = functional.normalize(features.float(), dim=-1).to(self.rows.dtype)
        return (queries @ self.rows[run].T).float().scatter_(1, images[:, None], -1.0)

    def nearest(self, run: int, images: Tensor, cosines: Tensor, k: int, search: Search) -> Tensor:
        """The k nearest other rows of images that were just written. Without a GPU, their `cosines` are quicker."""
        k = min(k, cosines.shape[1] - 1)
        rows = self.rows[run]
        if not search.faiss_on_gpu:
            return cosines.topk(k).indices
        values, neighbours = search.nearest(rows[images], rows, k + 1)
        return neighbours.gather(1, values.masked_fill(neighbours == images[:, None], -torch.inf).topk(k).indices)

    def take_snapshot(self, run: int, search: Search, epsilon: float, cap: int, fixed: int, sample: bool) -> None:
        """A `cap` of 0 keeps every neighbour."""
        self.snapshots.pop(run, None)
        if cap or (fixed and self.rows.dtype == torch.float32):  # FAISS has no quicker type.
            self.snapshots[run] = Neighbourhoods.find(self.rows[run].float(), search, epsilon, cap, fixed, sample)
        else:
            search.used.add("torch")
            self.snapshots[run] = PackedSets.find(self.rows[run], epsilon, fixed)

    def state(self) -> dict[str, Tensor]:
        parts = {f"{name}.{run}": part for run, sets in self.snapshots.items() for name, part in sets.state().items()}
        return {"rows": self.rows} | parts

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.rows = state["rows"]
        self.snapshots = {}
        for run in range(len(self.rows)):
            if saved := {name.split(".")[0]: part for name, part in state.items() if name.endswith(f".{run}")}:
                self.snapshots[run] = (PackedSets if "bits" in saved else Neighbourhoods)(**saved)
