"""Self-adaptive neighbourhoods and their Jaccard weights, as sparse lists (MLNet, eq. 7 and 8)."""

import torch
from torch import Tensor
from torch.nn import functional

from .search import Search


def adaptive_members(cosines: Tensor, epsilon: float) -> Tensor:
    """1.0 for the (..., rows) cosines that pass `epsilon` times the best, if that is positive (eq. 7)."""
    # A comparison into floats vectorises on the CPU, and one into booleans does not.
    return torch.gt(cosines, (epsilon * cosines.amax(-1, keepdim=True)).clamp_min(0), out=torch.empty_like(cosines))


class Neighbourhoods:
    """Row j's neighbours are `members[starts[j] : starts[j + 1]]`."""

    def __init__(self, members: Tensor, starts: Tensor) -> None:
        self.members, self.starts = members, starts
        # Worked out here, once, so that `jaccard` never waits for the device.
        self._sizes = starts.diff().float()
        self._slots = torch.arange(max(1, int(self._sizes.max())), device=starts.device)[:, None]
        self._padded = functional.pad(members, (0, 1), value=len(starts) - 1)

    @classmethod
    def find(cls, rows: Tensor, search: Search, epsilon: float, cap: int, fixed: int = 0) -> "Neighbourhoods":
        """Each unit-length row's `cap` nearest self-adaptive neighbours, or else its `fixed` nearest rows."""
        cosines, found = search.graph(rows, fixed or cap)
        adaptive = not fixed and len(rows) > 1
        inside = adaptive_members(cosines, epsilon).bool() if adaptive else torch.ones_like(found, dtype=torch.bool)
        return cls(found[inside], functional.pad(inside.sum(1).cumsum(0), (1, 0)))

    def jaccard(self, rows: Tensor) -> Tensor:
        """The Jaccard index of each given row's neighbourhood with every row's: (given, all rows) (eq. 8)."""
        # Column i marks the neighbours of rows[i]. The spare last row takes the padding.
        places = self.starts[rows] + self._slots
        listed = self._padded[torch.where(places < self.starts[rows + 1], places, -1)]
        marks = torch.zeros(len(self.starts), len(rows), device=rows.device).scatter_(0, listed, 1.0)
        shared = functional.embedding_bag(self.members, marks, self.starts, mode="sum", include_last_offset=True)
        union = (self._sizes[:, None] + self._sizes[rows]).sub_(shared).clamp_min_(1)
        return shared.div_(union).T
