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
class Smoothed:
    """Some images: by themselves, smoothed over the `near` graph and over the `wide` one, and how close these lie."""

    plain: Tensor
    near: Tensor
    wide: Tensor
    density: Tensor  # (images, 1): the mean cosine to the nearest neighbours.

    @property
    def blend(self) -> Tensor:
        """Both smoothings as one row of unit length."""
        return normalize(normalize(self.near, dim=1) + normalize(self.wide, dim=1), dim=1)

    def __getitem__(self, rows: Tensor | slice) -> "Smoothed":
        return Smoothed(self.plain[rows], self.near[rows], self.wide[rows], self.density[rows])


@dataclass(frozen=True)
class NeighbourGraph:
    """`reach` is each anchor's cosine to its farthest neighbour, and `self_weight` a typical nearest one's weight."""

    anchors: Smoothed
    reach: Tensor
    self_weight: Tensor

    @classmethod
    def fit(
        cls, rows: Tensor, cosines: Tensor, nearest: Tensor, settings: AutoSettings, share: float
    ) -> "NeighbourGraph":
        """From the rows' neighbour graph. `share` of each smoothed row comes from its neighbours."""
        k = neighbours(settings, len(rows), LEAST_NEIGHBOURS)
        links = cosines if cosines.shape[1] else pad(cosines, (0, 1))
        affinities = links.clamp_min(0.01) ** _SHARPNESS
        self_weight = affinities[:, 0].median()
        near = Graph(affinities[:, : nearest.shape[1]], nearest, float(self_weight)).smooth(rows, share)
        wide = Graph(cosines[:, :k], nearest[:, :k]).smooth(rows, share)
        return cls(Smoothed(rows, near, wide, links[:, : max(1, k)].mean(1, keepdim=True)), links[:, -1], self_weight)

    def smooth(self, rows: Tensor, cosines: Tensor, nearest: Tensor, settings: AutoSettings, share: float) -> Smoothed:
        """New images with their nearest anchors, each where it would be as one more row of the graphs."""
        anchors = self.anchors
        k = neighbours(settings, len(anchors.plain), LEAST_NEIGHBOURS)
        if not k:
            return Smoothed(rows, rows, rows, torch.zeros_like(rows[:, :1]))
        weights = cosines.clamp_min(0.01) ** _SHARPNESS * torch.where(cosines >= self.reach[nearest], 1, ONE_WAY)
        total = weights.sum(1, keepdim=True) + self.self_weight
        from_itself = share * self.self_weight / total
        near = torch.lerp(rows, _blend(anchors.near, nearest, weights / total), share) / (1 - from_itself)
        weights = normalize(cosines[:, :k].clamp_min(1e-6), p=1, dim=1)
        wide = torch.lerp(rows, _blend(anchors.wide, nearest[:, :k], weights), share)
        low, high = _SAME_IMAGE
        same = ((cosines[:, :1] - low) / (high - low)).clamp(0, 1)
        twin = anchors[nearest[:, 0]]
        density = cosines[:, :k].mean(1, keepdim=True)
        return Smoothed(rows, near.lerp(twin.near, same), wide.lerp(twin.wide, same), density.lerp(twin.density, same))


def _blend(values: Tensor, nearest: Tensor, weights: Tensor) -> Tensor:
    return embedding_bag(nearest, values, mode="sum", per_sample_weights=weights)
