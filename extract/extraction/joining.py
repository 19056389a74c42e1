"""One row of features from those of several backbones, or of an image and its negative."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..stores.provenance import Provenance


class Widths(NamedTuple):
    """How many features of each kind one backbone gives."""

    final: int
    middle: int


def join(provenance: Provenance, features: Sequence[Tensor], dimensions: Sequence[int]) -> Tensor:
    """Join each part's (..., final + middle) features, of which the first `dimensions` are the final ones.

    The result has the final features of every backbone, and then the middle ones. A backbone's features of an image
    and of its negative are summed, so that neither colour nor polarity decides. Each sum then gets unit length, so
    that no backbone outweighs another.
    """
    if not provenance.parts:
        return features[0]
    finals = defaultdict(list)  # Both are keyed by the digest of a backbone's weights.
    middles = defaultdict(list)
    for part, rows, dimension in zip(provenance.parts, features, dimensions, strict=True):
        finals[part.weights].append(rows[..., :dimension])
        if rows.shape[-1] > dimension:
            middles[part.weights].append(rows[..., dimension:])

    pieces = []
    for terms in (*finals.values(), *middles.values()):
        summed = torch.stack(terms).sum(0)
        pieces.append(normalize(summed, dim=-1))
    return torch.cat(pieces, -1)
