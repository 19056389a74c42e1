"""Each target image as its neighbours see it, at two scales."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from ...retrieval.diffusion import ONE_WAY, Graph
from .settings import AutoSettings
from .space import neighbours

LEAST_NEIGHBOURS = 2
_SHARPNESS = 4  # The power of the cosine in the near graph, so that a lone image keeps to itself.
_SAME_IMAGE = 0.98, 0.995  # Between these cosines, an image passes into its anchor. Rounding then changes nothing.


@dataclass(frozen=True)
class Placed:
    """Some images: by themselves, smoothed over the `near` graph and over the `wide` one, and how close these lie."""

    own: Tensor
    near: Tensor
    wide: Tensor
    density: Tensor  # (images, 1): the mean cosine to the nearest neighbours.

    @property
    def blend(self) -> Tensor:
        """Both smoothings as one row of unit length."""
        return normalize(normalize(self.near, dim=1) + normalize(self.wide, dim=1), dim=1)

    def __getitem__(self, rows: Tensor | slice) -> "Placed":
        return Placed(self.own[rows], self.near[rows], self.wide[rows], self.density[rows])


@dataclass(frozen=True)
class Surroundings:
    """`reach` is each anchor's cosine to its farthest neighbour, and `own_weight` that of a typical nearest one."""

    anchors: Placed
    reach: Tensor
    own_weight: Tensor

    @classmethod
    def fit(cls, rows: Tensor, cosines: Tensor, found: Tensor, settings: AutoSettings, share: float) -> "Surroundings":
        """From the rows' neighbour graph. `share` of each smoothed row comes from its neighbours."""
        k, links = neighbours(settings, len(rows), LEAST_NEIGHBOURS), pad(cosines, (0, int(not cosines.shape[1])))
        affinities = links.clamp_min(0.01) ** _SHARPNESS
        own_weight = affinities[:, 0].median()
        near = Graph(affinities[:, : found.shape[1]], found, float(own_weight)).smooth(rows, share)
        wide = Graph(cosines[:, :k], found[:, :k]).smooth(rows, share)
        return cls(Placed(rows, near, wide, links[:, : max(1, k)].mean(1, keepdim=True)), links[:, -1], own_weight)

    def place(self, rows: Tensor, cosines: Tensor, found: Tensor, settings: AutoSettings, share: float) -> Placed:
        """New images with their nearest anchors, each where it would be as one more row of the graphs."""
        anchors = self.anchors
        k = neighbours(settings, len(anchors.own), LEAST_NEIGHBOURS)
        if not k:
            return Placed(rows, rows, rows, torch.zeros_like(rows[:, :1]))
        weights = cosines.clamp_min(0.01) ** _SHARPNESS * torch.where(cosines >= self.reach[found], 1, ONE_WAY)
        total = weights.sum(1, keepdim=True) + self.own_weight
        near = torch.lerp(rows, _blend(anchors.near, found, weights / total), share) / (
            1 - share * self.own_weight / total
        )
        weights = normalize(cosines[:, :k].clamp_min(1e-6), p=1, dim=1)
        wide = torch.lerp(rows, _blend(anchors.wide, found[:, :k], weights), share)
        low, high = _SAME_IMAGE
        same, twin = ((cosines[:, :1] - low) / (high - low)).clamp(0, 1), anchors[found[:, 0]]
        density = cosines[:, :k].mean(1, keepdim=True)
        return Placed(rows, near.lerp(twin.near, same), wide.lerp(twin.wide, same), density.lerp(twin.density, same))


def _blend(values: Tensor, found: Tensor, weights: Tensor) -> Tensor:
    return embedding_bag(found, values, mode="sum", per_sample_weights=weights)
