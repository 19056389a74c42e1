"""Self-adaptive neighbourhoods and their Jaccard weights (MLNet, eq. 7 and 8), as sparse lists or as bits."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import pad

from .search import Search

_SCANNED = 8192  # The rows among which a large neighbourhood is sampled, which bounds the cost.
MOST_ROWS = 250_000  # Their bits take 7.8 GB.
_BLOCK_VALUES = 1 << 24
_WORDS_AT_ONCE = {"cpu": 1 << 17, "cuda": 1 << 24}  # On a CPU, few enough to stay in its cache.


def adaptive_members(cosines: Tensor, epsilon: float) -> Tensor:
    """1.0 for the (..., rows) cosines that pass `epsilon` times the best, if that is positive (eq. 7)."""
    # A comparison into floats vectorises on the CPU, and one into booleans does not.
    return torch.gt(cosines, (epsilon * cosines.amax(-1, keepdim=True)).clamp_min(0), out=torch.empty_like(cosines))


def listed_members(cosines: Tensor, neighbours: Tensor) -> Tensor:
    """As `adaptive_members`, for each row's (rows, k) `neighbours`."""
    return torch.zeros_like(cosines).scatter_(1, neighbours, 1.0)


class Neighbourhoods:
    """Row j's neighbours are `members[starts[j] : starts[j + 1]]`.

    A neighbourhood that is too large is kept as a sample: its members among the first `covered[j]` of all rows, in
    one shuffled order. Two such samples estimate the Jaccard index of the whole sets, as in bottom-k MinHash.
    """

    def __init__(self, members: Tensor, starts: Tensor, covered: Tensor | None = None) -> None:
        self.members = members
        self.starts = starts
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
        cosines, neighbours = search.graph(rows, fixed or cap + (sample and adaptive))
        inside = (
            adaptive_members(cosines, epsilon).bool() if adaptive else torch.ones_like(neighbours, dtype=torch.bool)
        )
        covered = torch.ones(len(rows), device=rows.device)
        if sample and adaptive and inside.shape[1] > cap:
            large = inside[:, cap].nonzero()[:, 0]
            order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_SCANNED].to(rows.device)
            pool = rows[order]
            for part in large.split(512) if len(large) else ():
                passing = (rows[part] @ pool.T > epsilon * cosines[part, :1]) & (order != part[:, None])
                # The sample ends before the first member that it has no room for.
                places = torch.searchsorted(passing.cumsum(1, dtype=torch.int32), _counting(cap + 1, part))
                neighbours[part] = order[places.clamp_max(len(order) - 1)]
                inside[part] = places < places[:, -1:]
                covered[part] = places[:, -1] / len(rows)
        return cls(neighbours[inside], functional.pad(inside.sum(1).cumsum(0), (1, 0)), covered)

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


class PackedSets:
    """Bit k of row j of `bits` says whether k is j's neighbour. FAISS has no search by radius on the GPU."""

    sampled_share = 0.0

    def __init__(self, bits: Tensor) -> None:
        self.bits = bits
        self._at_once = max(1, _WORDS_AT_ONCE.get(bits.device.type, _WORDS_AT_ONCE["cpu"]) // bits.shape[1])
        self._sizes = torch.cat([_ones(part.clone()) for part in bits.split(self._at_once)])

    @classmethod
    def find(cls, rows: Tensor, epsilon: float, fixed: int = 0) -> "PackedSets":
        """Each unit-length row's self-adaptive neighbours, or else its `fixed` nearest rows."""
        count = len(rows)
        words = -(-len(rows) // 64)
        bits = rows.new_empty(count, 8 * words, dtype=torch.uint8)
        values = 2.0 ** torch.arange(8, device=rows.device)
        for part in torch.arange(count, device=rows.device).split(max(1, _BLOCK_VALUES // count)):
            cosines = (rows[part] @ rows.T).float().scatter_(1, part[:, None], -1.0)
            if fixed:
                members = listed_members(cosines, cosines.topk(min(fixed, count - 1)).indices)
            else:
                members = adaptive_members(cosines, epsilon)
            bits[part] = (pad(members, (0, 64 * words - count)).view(len(part), -1, 8) @ values).byte()
        return cls(bits.view(torch.long))

    def jaccard(self, rows: Tensor, wanted: Tensor) -> Tensor:
        """As `Neighbourhoods.jaccard`, but only where `wanted` is not zero. Finding those waits for the device."""
        weights = torch.zeros_like(wanted)
        for pairs in wanted.nonzero().split(self._at_once):
            first = rows[pairs[:, 0]]
            second = pairs[:, 1]
            shared = _ones(self.bits.index_select(0, first).bitwise_and_(self.bits.index_select(0, second)))
            weights[pairs[:, 0], second] = shared / (self._sizes[first] + self._sizes[second] - shared).clamp_min(1)
        return weights

    def state(self) -> dict[str, Tensor]:
        return {"bits": self.bits}


def _ones(words: Tensor) -> Tensor:
    """The number of set bits in each row. It may overwrite `words`."""
    if words.device.type == "cpu":
        return torch.from_numpy(np.bitwise_count(words.numpy().view(np.uint64))).float().sum(1)
    return _ones_by_fields(words)


def _ones_by_fields(words: Tensor) -> Tensor:
    """torch cannot count bits, so this adds ever wider fields."""
    words -= (words >> 1) & 0x5555555555555555
    words = (words & 0x3333333333333333).add_((words >> 2) & 0x3333333333333333)
    words = words.add_(words >> 4).bitwise_and_(0x0F0F0F0F0F0F0F0F)
    return words.mul_(0x0101010101010101).bitwise_right_shift_(56).sum(1).float()
