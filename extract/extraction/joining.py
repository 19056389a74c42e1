"""One row of features from those of several backbones, or of an image and its negative."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..stores.provenance import Provenance

Widths = tuple[int, int]  # How many final and middle features one backbone gives.


def join(provenance: Provenance, features: Sequence[Tensor], dimensions: Sequence[int]) -> Tensor:
    """From each part's (..., final + middle) features, and how many are final, to all the final and all the middle.

    A backbone's views of an image and of its negative are summed, so that neither colour nor polarity decides. Each
    piece then has unit length, so that no backbone outweighs another.
    """
    if not provenance.parts:
        return features[0]
    pieces = defaultdict(list)
    for part, rows, dimension in zip(provenance.parts, features, dimensions, strict=True):
        pieces["final", part.weights].append(rows[..., :dimension])
        if rows.shape[-1] > dimension:
            pieces["middle", part.weights].append(rows[..., dimension:])
    finals_first = sorted(pieces, key=lambda key: key[0])
    return torch.cat([normalize(torch.stack(pieces[key]).sum(0), dim=-1) for key in finals_first], -1)
