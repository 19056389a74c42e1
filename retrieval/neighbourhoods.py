"""Self-adaptive neighbourhoods and their Jaccard weights, as sparse lists (MLNet, eq. 7 and 8)."""

import torch
from torch import Tensor
from torch.nn import functional

from .search import Search

_SCANNED = 8192  # The rows among which a large neighbourhood is sampled, which bounds the cost.


def adaptive_members(cosines: Tensor, epsilon: float) -> Tensor:
    """1.0 for the (..., rows) cosines that pass `epsilon` times the best, if that is positive (eq. 7)."""
    # A comparison into floats vectorises on the CPU, and one into booleans does not.
    return torch.gt(cosines, (epsilon * cosines.amax(-1, keepdim=True)).clamp_min(0), out=torch.empty_like(cosines))


class Neighbourhoods:
    """Row j's neighbours are `members[starts[j] : starts[j + 1]]`.

    A neighbourhood that is too large is kept as a sample: its members among the first `covered[j]` of all rows, in
    one shuffled order. Two such samples estimate the Jaccard index of the whole sets, as in bottom-k MinHash.
    """

    def __init__(self, members: Tensor, starts: Tensor, covered: Tensor | None = None) -> None:
        self.members, self.starts = members, starts
        self.covered = torch.ones(len(starts) - 1, device=starts.device) if covered is None else covered
        # Worked out here, once, so that `jaccard` never waits for the device.
        self.sampled_share = float((self.covered < 1).float().mean())
        self._sizes = starts.diff() / self.covered
        self._slots = torch.arange(max(1, int(starts.diff().max())), device=starts.device)[:, None]
        self._padded = functional.pad(members, (0, 1), value=len(starts) - 1)

    @classmethod
    def find(
        cls, rows: Tensor, search: Search, epsilon: float, cap: int, fixed: int = 0, sample: bool = True
    ) -> "Neighbourhoods":
        """Each unit-length row's self-adaptive neighbours, or else its `fixed` nearest rows.

        Where there are more than `cap`, it keeps a `sample` of them, or else the nearest.
        """
        adaptive = not fixed and len(rows) > 1
        cosines, found = search.graph(rows, fixed or cap + (sample and adaptive))
        inside = adaptive_members(cosines, epsilon).bool() if adaptive else torch.ones_like(found, dtype=torch.bool)
        covered = torch.ones(len(rows), device=rows.device)
        if sample and adaptive and inside.shape[1] > cap:
            large = inside[:, cap].nonzero()[:, 0]
            order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_SCANNED].to(rows.device)
            pool = rows[order]
            for part in large.split(512) if len(large) else ():
                passing = (rows[part] @ pool.T > epsilon * cosines[part, :1]) & (order != part[:, None])
                # The sample ends before the first member that it has no room for.
                places = torch.searchsorted(passing.cumsum(1, dtype=torch.int32), _counting(cap + 1, part))
                found[part], inside[part] = order[places.clamp_max(len(order) - 1)], places < places[:, -1:]
                covered[part] = places[:, -1] / len(rows)
        return cls(found[inside], functional.pad(inside.sum(1).cumsum(0), (1, 0)), covered)

    def jaccard(self, rows: Tensor, wanted: Tensor | None = None) -> Tensor:
        """The Jaccard index of each given row's neighbourhood with every row's: (given, all rows) (eq. 8)."""
        # Column i marks the neighbours of rows[i]. The spare last row takes the padding.
        places = self.starts[rows] + self._slots
        listed = self._padded[torch.where(places < self.starts[rows + 1], places, -1)]
        marks = torch.zeros(len(self.starts), len(rows), device=rows.device).scatter_(0, listed, 1.0)
        shared = functional.embedding_bag(self.members, marks, self.starts, mode="sum", include_last_offset=True)
        if self.sampled_share:
            shared.div_(torch.minimum(self.covered[:, None], self.covered[rows]))
        union = (self._sizes[:, None] + self._sizes[rows]).sub_(shared).clamp_min_(1)
        return shared.div_(union).clamp_max_(1).T

    def state(self) -> dict[str, Tensor]:
        return {"members": self.members, "starts": self.starts, "covered": self.covered}


def _counting(most: int, rows: Tensor) -> Tensor:
    """1 to `most`, for each row."""
    return torch.arange(1, most + 1, dtype=torch.int32, device=rows.device).repeat(len(rows), 1)
