"""Self-adaptive neighbourhoods of any size, exactly, with one bit for each pair of rows (MLNet, eq. 7 and 8)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .neighbourhoods import adaptive_members

MOST_ROWS = 250_000  # Their bits take 7.8 GB.
_BLOCK_VALUES = 1 << 24
_WORDS_AT_ONCE = {"cpu": 1 << 17, "cuda": 1 << 24}  # On a CPU, few enough to stay in its cache.


class PackedSets:
    """Bit k of row j of `bits` says whether k is j's neighbour. FAISS has no search by radius on the GPU."""

    sampled_share = 0.0

    def __init__(self, bits: Tensor) -> None:
        self.bits = bits
        self._at_once = max(1, _WORDS_AT_ONCE.get(bits.device.type, _WORDS_AT_ONCE["cpu"]) // bits.shape[1])
        self._sizes = torch.cat([_ones(part.clone()) for part in bits.split(self._at_once)])

    @classmethod
    def find(cls, rows: Tensor, epsilon: float) -> "PackedSets":
        count, words = len(rows), -(-len(rows) // 64)
        bits, values = rows.new_empty(count, 8 * words, dtype=torch.uint8), 2.0 ** torch.arange(8, device=rows.device)
        for part in torch.arange(count, device=rows.device).split(max(1, _BLOCK_VALUES // count)):
            members = adaptive_members((rows[part] @ rows.T).scatter_(1, part[:, None], -1.0), epsilon)
            bits[part] = (pad(members, (0, 64 * words - count)).view(len(part), -1, 8) @ values).byte()
        return cls(bits.view(torch.long))

    def jaccard(self, rows: Tensor, wanted: Tensor) -> Tensor:
        """As `Neighbourhoods.jaccard`, but only where `wanted` is not zero. Finding those waits for the device."""
        weights = torch.zeros_like(wanted)
        for pairs in wanted.nonzero().split(self._at_once):
            first, second = rows[pairs[:, 0]], pairs[:, 1]
            shared = _ones(self.bits[first].bitwise_and_(self.bits[second]))
            weights[pairs[:, 0], second] = shared / (self._sizes[first] + self._sizes[second] - shared).clamp_min(1)
        return weights

    def state(self) -> dict[str, Tensor]:
        return {"bits": self.bits}


def _ones(words: Tensor) -> Tensor:
    """The number of set bits in each row, by adding ever wider fields. It overwrites `words`."""
    words -= (words >> 1) & 0x5555555555555555
    words = (words & 0x3333333333333333).add_((words >> 2) & 0x3333333333333333)
    words = words.add_(words >> 4).bitwise_and_(0x0F0F0F0F0F0F0F0F)
    return words.mul_(0x0101010101010101).bitwise_right_shift_(56).sum(1).float()
