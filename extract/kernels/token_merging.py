"""Fewer tokens for a transformer's later blocks, by bipartite matching (Bolya et al., 2023)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_KEPT = 8  # The class token and any registers come first, and are never merged.


def merge_tokens(tokens: Tensor, sizes: Tensor, looks: Tensor, worth: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Merge away a `share` of (batch, tokens, dimension), and return the rest with the patches that each stands for.

    Pairs are ranked by Ward's criterion: the cosine distance of their `looks`, weighed by their `worth`.
    """
    batch, length = sizes.shape
    count = min(int(share * length), (length - _KEPT) // 2)
    if count <= 0:
        return tokens, sizes
    looks = normalize(looks - looks.mean(1, keepdim=True), dim=2)
    givers, takers = slice(_KEPT, None, 2), slice(_KEPT + 1, None, 2)
    distance = 1 - looks[:, givers] @ looks[:, takers].mT
    cost, partner = (distance / (1 / worth[:, givers, None] + 1 / worth[:, None, takers])).min(2)
    cheapest = cost.argsort(dim=1, stable=True)[:, :count]
    first = _KEPT + length * torch.arange(batch, device=tokens.device)[:, None]
    given, taken = (first + 2 * cheapest).flatten(), (first + 1 + 2 * partner.gather(1, cheapest)).flatten()
    tokens, sizes = tokens.flatten(0, 1), sizes.flatten()
    grown = sizes.index_add(0, taken, sizes[given])
    tokens = tokens.index_add(0, taken, (tokens[given] - tokens[taken]) * (sizes[given] / grown[taken])[:, None])
    kept = torch.ones_like(sizes).index_fill_(0, given, 0).nonzero()[:, 0]
    return tokens.index_select(0, kept).view(batch, length - count, -1), grown[kept].view(batch, -1)
