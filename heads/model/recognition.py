"""Knowing a checked image again by its features, where there is no file to take a digest of."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import UNCHECKED

_SAME_PIXELS = 1e-6  # A cosine distance that only rounding explains.
_BLOCK = 1024  # Checked images whose distances to all the others are held at once.


@dataclass(frozen=True)
class Recogniser:
    """`directions` is (dimension, checked images). An image is one of those if their cosine is above its `least`."""

    directions: Tensor
    labels: Tensor
    least: Tensor

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, tolerances: Tensor) -> "Recogniser":
        """From some images, of which those that are UNCHECKED only show how near another image can come.

        A checked image reaches as far as its tolerance, which is a share of its median cosine distance to the others,
        but at most half of the way to the nearest of them.
        """
        rows = normalize(features, dim=1)
        checked = labels != UNCHECKED
        reach = []
        for block in checked.nonzero()[:, 0].split(_BLOCK):
            distances = 1 - rows[block] @ rows.T
            same = distances <= _SAME_PIXELS
            usual = distances.masked_fill(same, torch.nan).nanmedian(1).values.nan_to_num(1)
            nearest = distances.masked_fill(same, torch.inf).amin(1)
            halfway = nearest / 4  # A cosine distance grows with the square of the way.
            reach.append(torch.minimum(tolerances[block] * usual, halfway))
        least = 1 - torch.cat(reach).clamp_min(_SAME_PIXELS)
        return cls(rows[checked].T.contiguous(), labels[checked], least)

    def __call__(self, features: Tensor) -> Tensor:
        """Each image's label, or UNCHECKED. Middle features, which come last, play no part."""
        rows = normalize(features[:, : len(self.directions)], dim=1)
        cosine, nearest = (rows @ self.directions).max(1)
        return torch.where(cosine > self.least[nearest], self.labels[nearest], UNCHECKED)
