"""Self-adaptive neighbourhoods and their Jaccard weights (MLNet, eq. 7 and 8), as sparse lists or as bits."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .search import Search

MOST_ROWS = 250_000  # For `PackedSets`, whose bits then take 7.8 GB.
_SCANNED = 8192  # The rows among which a large neighbourhood is sampled, which bounds the cost.
_SAMPLED_AT_ONCE = 512  # Large neighbourhoods. Their cosines to the scanned rows take 16 MB.
_COSINES_AT_ONCE = 1 << 24  # They take 64 MB.
_WORDS_AT_ONCE = {"cpu": 1 << 17, "cuda": 1 << 24}  # Of 64 bits. On a CPU, few enough to stay in its cache.


def adaptive_members(cosines: Tensor, epsilon: float) -> Tensor:
    """1.0 for the (..., rows) cosines that pass `epsilon` times the best, if that is positive (eq. 7)."""
    least = (epsilon * cosines.amax(-1, keepdim=True)).clamp_min(0)
    # A comparison into floats vectorises on the CPU, and one into booleans does not.
    return torch.gt(cosines, least, out=torch.empty_like(cosines))


def listed_members(cosines: Tensor, neighbours: Tensor) -> Tensor:
    """1.0 for the (batch, rows) cosines whose row is among the (batch, k) `neighbours`."""
    return torch.zeros_like(cosines).scatter_(1, neighbours, 1.0)


class Neighbourhoods:
    """Row j's neighbours are `members[starts[j] : starts[j + 1]]`.

    A neighbourhood that is too large is kept as a sample: its members among the first `covered[j]` of all rows, in
    one shuffled order. Two such samples estimate the Jaccard index of the whole sets, as in bottom-k MinHash.
    """

    def __init__(self, members: Tensor, starts: Tensor, covered: Tensor | None = None) -> None:
        self.members = members
        self.starts = starts
        count = len(starts) - 1
        self.covered = torch.ones(count, device=starts.device) if covered is None else covered

        # Worked out here, once, so that `jaccard` never waits for the device.
        self.sampled_share = float((self.covered < 1).float().mean())
        lengths = starts.diff()
        longest = max(1, int(lengths.max()))
        self._sizes = lengths / self.covered
        self._slots = torch.arange(longest, device=starts.device)[:, None]
        self._padded_members = pad(members, (0, 1), value=count)

    @classmethod
    def find(
        cls, rows: Tensor, search: Search, epsilon: float, cap: int, fixed: int = 0, sample: bool = True
    ) -> "Neighbourhoods":
        """Each unit-length row's self-adaptive neighbours, or else its `fixed` nearest rows.

        Where there are more than `cap`, it keeps a `sample` of them, or else the nearest.
        """
        adaptive = not fixed and len(rows) > 1
        may_sample = sample and adaptive
        k = fixed or cap
        if may_sample:
            k += 1  # If this further neighbour is inside too, the neighbourhood is too large.
        cosines, neighbours = search.graph(rows, k)
        if adaptive:
            inside = adaptive_members(cosines, epsilon).bool()
        else:
            inside = torch.ones_like(neighbours, dtype=torch.bool)

        covered = torch.ones(len(rows), device=rows.device)
        if may_sample and inside.shape[1] > cap:
            large = inside[:, cap].nonzero()[:, 0]
            scanned = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_SCANNED].to(rows.device)
            scanned_rows = rows[scanned]
            for start in range(0, len(large), _SAMPLED_AT_ONCE):
                block = large[start : start + _SAMPLED_AT_ONCE]
                is_close = rows[block] @ scanned_rows.T > epsilon * cosines[block, :1]
                is_another = scanned != block[:, None]
                places = _first_places(is_close & is_another, cap + 1)
                end = places[:, -1]  # The sample ends before the first member that it has no room for.
                neighbours[block] = scanned[places.clamp_max(len(scanned) - 1)]
                inside[block] = places < end[:, None]
                covered[block] = end / len(rows)

        starts = pad(inside.sum(1).cumsum(0), (1, 0))
        return cls(neighbours[inside], starts, covered)

    def jaccard(self, rows: Tensor, wanted: Tensor | None = None) -> Tensor:
        """The Jaccard index of each given row's neighbourhood with every row's: (given, all rows) (eq. 8).

        All of them are worked out, whichever are `wanted`.
        """
        # Column i is 1 at the neighbours of rows[i]. The spare last row takes the padding.
        places = self.starts[rows] + self._slots
        places = torch.where(places < self.starts[rows + 1], places, -1)
        is_member = torch.zeros(len(self.starts), len(rows), device=rows.device)
        is_member.scatter_(0, self._padded_members[places], 1.0)

        shared = embedding_bag(self.members, is_member, self.starts, mode="sum", include_last_offset=True)
        if self.sampled_share:
            shared.div_(torch.minimum(self.covered[:, None], self.covered[rows]))
        union = (self._sizes[:, None] + self._sizes[rows]).sub_(shared).clamp_min_(1)
        return shared.div_(union).clamp_max_(1).T

    def state(self) -> dict[str, Tensor]:
        return {"members": self.members, "starts": self.starts, "covered": self.covered}


def _first_places(is_member: Tensor, count: int) -> Tensor:
    """(rows, count): the columns of each row's first true entries. Where a row has too few, its length fills up."""
    ranks = torch.arange(1, count + 1, dtype=torch.int32, device=is_member.device).repeat(len(is_member), 1)
    return torch.searchsorted(is_member.cumsum(1, dtype=torch.int32), ranks)


class PackedSets:
    """Bit k of row j of `bits` says whether k is j's neighbour. FAISS has no search by radius on the GPU."""

    sampled_share = 0.0

    def __init__(self, bits: Tensor) -> None:
        self.bits = bits
        words_at_once = _WORDS_AT_ONCE.get(bits.device.type, _WORDS_AT_ONCE["cpu"])
        self._rows_at_once = max(1, words_at_once // bits.shape[1])
        self._sizes = torch.cat([_count_bits(block.clone()) for block in bits.split(self._rows_at_once)])

    @classmethod
    def find(cls, rows: Tensor, epsilon: float, fixed: int = 0) -> "PackedSets":
        """Each unit-length row's self-adaptive neighbours, or else its `fixed` nearest rows."""
        count = len(rows)
        words = math.ceil(count / 64)
        packed = rows.new_empty(count, 8 * words, dtype=torch.uint8)
        bit_values = 2.0 ** torch.arange(8, device=rows.device)
        for block in torch.arange(count, device=rows.device).split(max(1, _COSINES_AT_ONCE // count)):
            cosines = (rows[block] @ rows.T).float().scatter_(1, block[:, None], -1.0)
            if fixed:
                members = listed_members(cosines, cosines.topk(min(fixed, count - 1)).indices)
            else:
                members = adaptive_members(cosines, epsilon)
            members = pad(members, (0, 64 * words - count))
            packed[block] = (members.view(len(block), -1, 8) @ bit_values).byte()
        return cls(packed.view(torch.long))

    def jaccard(self, rows: Tensor, wanted: Tensor) -> Tensor:
        """As `Neighbourhoods.jaccard`, but only where `wanted` is not zero. Finding those waits for the device."""
        weights = torch.zeros_like(wanted)
        for pairs in wanted.nonzero().split(self._rows_at_once):
            places, second = pairs.unbind(1)
            first = rows[places]
            in_both = self.bits.index_select(0, first).bitwise_and_(self.bits.index_select(0, second))
            shared = _count_bits(in_both)
            union = self._sizes[first] + self._sizes[second] - shared
            weights[places, second] = shared / union.clamp_min(1)
        return weights

    def state(self) -> dict[str, Tensor]:
        return {"bits": self.bits}


def _count_bits(words: Tensor) -> Tensor:
    """The number of set bits in each row. It may overwrite `words`."""
    if words.device.type != "cpu":
        return _count_bits_by_fields(words)
    counts = np.bitwise_count(words.numpy().view(np.uint64))
    return torch.from_numpy(counts).float().sum(1)


def _count_bits_by_fields(words: Tensor) -> Tensor:
    """torch cannot count bits, so this adds them up in fields of 2, 4 and 8, and then adds the bytes by a product."""
    words -= (words >> 1) & 0x5555555555555555
    words = (words & 0x3333333333333333).add_((words >> 2) & 0x3333333333333333)
    words = words.add_(words >> 4).bitwise_and_(0x0F0F0F0F0F0F0F0F)
    return words.mul_(0x0101010101010101).bitwise_right_shift_(56).sum(1).float()
