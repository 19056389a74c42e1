"""The memory bank: one unit-length row per target image, for each run of a stack."""

import torch
from torch import Tensor
from torch.nn import functional

from .neighbourhoods import Neighbourhoods
from .search import Search


class MemoryBank:
    """`rows` is (runs, images, dimension). It stays a tensor, because FAISS's GPU indexes cannot update a row."""

    def __init__(self, features: Tensor) -> None:
        self.rows = functional.normalize(features.detach(), dim=-1)
        self.snapshots: dict[int, Neighbourhoods] = {}

    def write(self, images: Tensor, features: Tensor) -> None:
        """Overwrite the rows of (runs, batch) images, with no momentum."""
        runs = torch.arange(len(images), device=images.device)[:, None]
        self.rows[runs, images] = functional.normalize(features.detach(), dim=-1)

    def cosines(self, run: int, images: Tensor, features: Tensor) -> Tensor:
        """(batch, images) cosines of one run's live features with its bank. An image's own row counts as -1."""
        return (functional.normalize(features, dim=-1) @ self.rows[run].T).scatter_(1, images[:, None], -1.0)

    def take_snapshot(self, run: int, search: Search, epsilon: float, cap: int, fixed: int) -> None:
        self.snapshots[run] = Neighbourhoods.find(self.rows[run], search, epsilon, cap, fixed)

    def state(self) -> dict[str, Tensor]:
        state = {"rows": self.rows}
        for run, snapshot in self.snapshots.items():
            state |= {f"members.{run}": snapshot.members, f"starts.{run}": snapshot.starts}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.rows = state["rows"]
        runs = [run for run in range(len(self.rows)) if f"starts.{run}" in state]
        self.snapshots = {run: Neighbourhoods(state[f"members.{run}"], state[f"starts.{run}"]) for run in runs}
