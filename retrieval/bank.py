"""The memory bank: one unit-length row per target image, for each run of a stack."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .neighbourhoods import Neighbourhoods, PackedSets
from .search import Search


class MemoryBank:
    """`rows` is (runs, images, dimension). It stays a tensor, because FAISS's GPU indexes cannot update a row.

    `snapshots` holds each run's neighbourhoods, as they were when `take_snapshot` was last called for it.
    """

    def __init__(self, features: Tensor, dtype: torch.dtype = torch.float32) -> None:
        self.rows = torch.stack([normalize(of_a_run, dim=-1).to(dtype) for of_a_run in features.detach()])
        self.snapshots: dict[int, Neighbourhoods | PackedSets] = {}

    def write(self, images: Tensor, features: Tensor) -> None:
        """Overwrite the rows of (runs, batch) images, with no momentum."""
        runs, count, dimension = self.rows.shape
        places = images + count * torch.arange(runs, device=images.device)[:, None]
        written = normalize(features.detach().float(), dim=-1).to(self.rows.dtype)
        self.rows.view(-1, dimension).index_copy_(0, places.flatten(), written.flatten(0, 1))

    def cosines(self, run: int, images: Tensor, features: Tensor) -> Tensor:
        """(batch, images) cosines of one run's live features with its bank. An image's own row counts as -1."""
        queries = normalize(features.float(), dim=-1).to(self.rows.dtype)
        cosines = (queries @ self.rows[run].T).float()
        return cosines.scatter_(1, images[:, None], -1.0)

    def nearest(self, run: int, images: Tensor, cosines: Tensor, k: int, search: Search) -> Tensor:
        """The k nearest other rows of images that were just written. Without a GPU, their `cosines` are quicker."""
        k = min(k, cosines.shape[1] - 1)
        if not search.faiss_on_gpu:
            return cosines.topk(k).indices
        rows = self.rows[run]
        values, neighbours = search.nearest(rows[images], rows, k + 1)
        of_others = values.masked_fill(neighbours == images[:, None], -torch.inf)
        return neighbours.gather(1, of_others.topk(k).indices)

    def take_snapshot(self, run: int, search: Search, epsilon: float, cap: int, fixed: int, sample: bool) -> None:
        """Find one run's neighbourhoods anew, as `Neighbourhoods.find` does. A `cap` of 0 keeps every neighbour."""
        self.snapshots.pop(run, None)  # Its memory is freed before the next one's is taken.
        rows = self.rows[run]
        suits_faiss = fixed and rows.dtype == torch.float32  # FAISS has no quicker type.
        if cap or suits_faiss:
            self.snapshots[run] = Neighbourhoods.find(rows.float(), search, epsilon, cap, fixed, sample)
        else:
            search.used.add("torch")
            self.snapshots[run] = PackedSets.find(rows, epsilon, fixed)

    def state(self) -> dict[str, Tensor]:
        state = {"rows": self.rows}
        for run, snapshot in self.snapshots.items():
            state |= {f"{name}.{run}": part for name, part in snapshot.state().items()}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.rows = state["rows"]
        self.snapshots = {}
        for run in range(len(self.rows)):
            suffix = f".{run}"
            saved = {name.removesuffix(suffix): part for name, part in state.items() if name.endswith(suffix)}
            if "bits" in saved:
                self.snapshots[run] = PackedSets(**saved)
            elif saved:
                self.snapshots[run] = Neighbourhoods(**saved)
