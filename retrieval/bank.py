"""The memory bank: one unit-length row per target image, for each run of a stack."""

import torch
from torch import Tensor
from torch.nn import functional

from .neighbourhoods import Neighbourhoods
from .search import Search


class MemoryBank:
    """`rows` is (runs, images, width). It stays a tensor, because FAISS's GPU indexes cannot update a row."""

    def __init__(self, features: Tensor) -> None:
        self.rows = functional.normalize(features.detach(), dim=-1)
        self.snapshots: dict[int, Neighbourhoods] = {}

    def write(self, images: Tensor, features: Tensor) -> None:
        """Overwrite the rows of (runs, batch) images, with no momentum."""
        runs = torch.arange(len(images), device=images.device)[:, None]
        self.rows[runs, images] = functional.normalize(features.detach(), dim=-1)

    def cosines(self, images: Tensor, features: Tensor) -> Tensor:
        """(runs, batch, images) cosines of live features with the bank. An image's own row counts as -1."""
        cosines = torch.bmm(functional.normalize(features, dim=-1), self.rows.mT)
        return cosines.scatter_(2, images[..., None], -1.0)

    def take_snapshot(self, run: int, search: Search, epsilon: float, cap: int, fixed: int) -> None:
        self.snapshots[run] = Neighbourhoods.find(self.rows[run], search, epsilon, cap, fixed)

    def confidence(self, images: Tensor) -> Tensor:
        """(runs, batch, images) Jaccard weights from the snapshots; 1 for a run that has none."""
        ones = self.rows.new_ones(()).expand(images.shape[1], self.rows.shape[1])
        weights = [
            self.snapshots[run].jaccard(rows) if run in self.snapshots else ones for run, rows in enumerate(images)
        ]
        return torch.stack(weights)

    def state(self) -> dict[str, Tensor]:
        state = {"rows": self.rows}
        for run, snapshot in self.snapshots.items():
            state |= {f"members.{run}": snapshot.members, f"starts.{run}": snapshot.starts}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.rows = state["rows"]
        runs = [run for run in range(len(self.rows)) if f"starts.{run}" in state]
        self.snapshots = {run: Neighbourhoods(state[f"members.{run}"], state[f"starts.{run}"]) for run in runs}
